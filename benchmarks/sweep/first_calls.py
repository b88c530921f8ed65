"""Times the first call with an empty Triton cache, and what further sizes add."""

import os
import tempfile
import time
from collections.abc import Sequence

import torch

from benchmarks.sweep.calls import ours
from benchmarks.sweep.inputs import build, default_device
from benchmarks.sweep.problems import Problem
from benchmarks.sweep.verdicts import Verdict

ALLOWED_SECONDS = {
    **dict.fromkeys(["geqrf", "qr"], 20),
    **dict.fromkeys(["eigh", "eigvalsh", "eigh_ex"], 45),
}
FIRST_SHAPE = (48, 768, 768)
FURTHER_SIZES = 50
_FURTHER_FACTOR = 3


def time_first_calls(problems: Sequence[Problem], deadline: float) -> list[float]:
    """Seconds for each, until `time.time()` passes the deadline. It needs a new process."""
    device, seconds = default_device(), []
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TRITON_CACHE_DIR"] = cache
        for problem in problems:
            tensors = build(problem, device).arguments
            _wait(device)
            started = time.perf_counter()
            ours(problem)(*tensors)
            _wait(device)
            seconds.append(time.perf_counter() - started)
            print(f"{problem} | {seconds[-1]:.2f} s", flush=True)
            if time.time() > deadline:
                break
    return seconds


def _wait(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def first_call_verdicts(problems: Sequence[Problem], seconds: Sequence[float]) -> list[Verdict]:
    op, (first, *further) = problems[0].op, seconds
    allowed, added = ALLOWED_SECONDS[op], sum(further)
    within = added <= _FURTHER_FACTOR * allowed
    slowest = sorted(zip(further, map(str, problems[1:]), strict=False), reverse=True)[:5]
    return [
        Verdict(f"the first {op} takes at most {allowed} s: {first:.1f} s", first <= allowed),
        Verdict(
            f"{len(problems) - 1} further sizes add at most {_FURTHER_FACTOR * allowed} s: "
            f"{len(further)} added {added:.1f} s",
            None if within and len(seconds) < len(problems) else within,
            [f"{problem} | {time:.2f} s" for time, problem in slowest],
        ),
    ]
