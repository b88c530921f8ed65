"""Times the installed implementations against each other, and stores the winners."""

import functools
import sys
from collections.abc import Sequence
from dataclasses import replace

import torch
from tqdm import tqdm

from registry.dispatch import explain, forget, get
from registry.hardware import describe
from registry.plugins import installed
from registry.records import Trial
from registry.selection import cannot_run, select
from registry.testing import median_ms
from registry.tuning.storage import (
    PATH_VARIABLE,
    check_writable,
    load,
    save,
    tuning_path,
)
from registry.tuning.table import Measurement, Table, dtype_and_options

_NOISE = 1.05
"""The built-in choice stands unless another is faster by more than this factor."""


def tune(ops: Sequence[str], device: torch.device) -> None:
    """Replaces what is stored about these ops, or all, on this kind of device."""
    path = tuning_path()
    if path is None:
        raise RuntimeError(f"tuning is switched off, because {PATH_VARIABLE} is empty")
    check_writable(path)
    ops = list(dict.fromkeys(ops)) or [op.name for op in installed().served if op.trials]
    hardware = describe(device)
    trials = [(op, trial) for op in ops for trial in _trials(op, device)]
    measured = []
    with tqdm(trials, unit="trial") as progress:
        for op, trial in progress:
            progress.set_description(op, refresh=False)
            if measurement := _measure(op, trial):
                measured.append(measurement)
    if not measured:
        print(f"Nothing to choose between on {hardware}, so {path} is left as it was.")
        return
    # Read only now: another process may have tuned another GPU meanwhile.
    earlier = load(path, installed().names).measurements
    kept = [each for each in earlier if each.op not in ops or each.hardware != hardware]
    save(path, kept + measured, installed().names)
    forget()
    print(f"Stored {len(measured)} winners for {hardware} in {path}.")


def _trials(op: str, device: torch.device) -> list[Trial]:
    if trials := installed().op(op).trials:
        return list(trials(op, device))
    raise LookupError(f"{op} is not selected by speed, so it cannot be tuned")


def _measure(op: str, trial: Trial) -> Measurement | None:
    """None if there is no choice to make."""
    arguments, untuned = trial.arguments(), replace(installed(), tuned=Table())
    problem = explain(op, *arguments).problem
    able = [
        each.name for each in untuned.offers(op) if not cannot_run(untuned, each, problem, None)
    ]
    if len(able) < 2:
        return None
    times, rejected = {}, {}
    for name in able:
        function = get(op, impl=name)
        try:
            trial.check(function)
            times[name] = float(f"{median_ms(functools.partial(function, *arguments)):.4g}")
        except Exception as error:
            rejected[name] = " ".join([f"{type(error).__name__}:", *str(error).splitlines()[:2]])
    usual, title = select(untuned, op, problem, None).winner, f"{op} of {problem}"
    if usual in rejected:
        tqdm.write(f"{title}: rejected {usual}: {rejected[usual]}", sys.stdout)
    if not times:
        return None
    winner = min(times, key=lambda name: times[name] * (1 if name == usual else _NOISE))
    if winner != usual:
        tqdm.write(f"{title}: {winner} replaces {usual}; ms: {times}", sys.stdout)
    dtype, options = dtype_and_options(problem)
    return Measurement(op, problem.hardware, dtype, problem.shape, options, winner, times, rejected)
