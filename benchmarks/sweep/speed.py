"""Checks and times one problem, in each way that a user can reach our kernels."""

import contextlib
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

import registry
from benchmarks.sweep.calls import Function, compiled, keywords, ours, theirs
from benchmarks.sweep.checks import check, tensors_of
from benchmarks.sweep.inputs import build, default_device
from benchmarks.sweep.problems import EIGH, FACTORISATIONS, Problem
from benchmarks.sweep.timings import Timing, brief_ms, time_slice, time_torch
from benchmarks.sweep.workers import describe_error
from eigh_cusolver.peer import bare_cusolver

WAYS = ("get", "override", "compile")
_BRIEF_MS = 0.5
_TURNS = 3


class Race(NamedTuple):
    """One way of calling, beside its peers."""

    ms: float
    peers: dict[str, Timing]

    @property
    def fastest(self) -> str:
        return min(self.peers, key=lambda name: self.peers[name].ms)

    @property
    def speed_up(self) -> float:
        return self.peers[self.fastest].ms / self.ms

    def __str__(self) -> str:
        peers = "".join(f" {name} {timing}" for name, timing in self.peers.items())
        return f"{self.ms:.4g}{peers}" + (f" ({self.speed_up:.2f}x)" if self.peers else "")


@dataclass
class Outcome:
    implementation: str
    races: dict[str, Race] = field(default_factory=dict)
    wrong: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        races = [f"{way} {race}" for way, race in self.races.items()]
        wrong = [f"WRONG {reason}" for reason in self.wrong]
        return " | ".join([self.implementation, *races, *wrong, *self.notes])


def measure(problem: Problem, ways: Sequence[str], always_lapack: bool = False) -> Outcome:
    inputs = build(problem, default_device())
    tensors = inputs.arguments
    outcome = Outcome(registry.explain(problem.op, *tensors, **keywords(problem)).winner)
    peers = _time_peers(problem, tensors, outcome.notes)
    checked: tuple[Tensor, ...] = ()
    for way in ways:
        if way == "override" and problem.op == "eigh_ex":  # torch has no such function.
            continue
        if problem.op.endswith("_"):
            tensors[0].copy_(inputs.source)
        function = _function(problem, way)
        with _context(way):
            results = tensors_of(function(*tensors))
            ms = brief_ms(function, *tensors)
        # The accuracy rule is slow, and would say the same of the same bits.
        if not (checked and all(map(torch.equal, results, checked))):
            try:
                check(problem, inputs, results, always_lapack=always_lapack)
            except AssertionError as error:
                outcome.wrong.append(f"through {way}: {describe_error(error)}")
            checked = results if problem.op in FACTORISATIONS else ()
        rivals = _compiled(problem, tensors, peers, outcome.notes) if way == "compile" else peers
        race = Race(ms, rivals)
        is_brief_loss = "torch" in rivals and rivals["torch"].ms < ms < _BRIEF_MS
        if is_brief_loss and way != "compile" and not rivals["torch"].sliced_to:
            race = _rematch(problem, way, tensors, rivals)
        outcome.races[way] = race
    return outcome


def compile_ahead(problem: Problem, ways: Sequence[str]) -> None:
    """Makes the calls that fill Triton's and Inductor's caches on disk."""
    tensors = build(problem, default_device()).arguments
    ours(problem)(*tensors)
    if "compile" in ways:
        compiled(ours(problem))(*tensors)
        # Inductor generates nothing for torch's factorisations, and they may run for seconds.
        if problem.op not in FACTORISATIONS:
            compiled(theirs(problem))(*tensors)


def _function(problem: Problem, way: str) -> Function:
    if way == "override":
        return theirs(problem)
    return compiled(ours(problem)) if way == "compile" else ours(problem)


def _context(way: str) -> contextlib.AbstractContextManager[None]:
    return registry.override() if way == "override" else contextlib.nullcontext()


def _rematch(
    problem: Problem, way: str, tensors: tuple[Tensor, ...], peers: dict[str, Timing]
) -> Race:
    """The host's speed drifts by more than the margin, so here the two sides take turns."""
    own, torchs = [], []
    for _ in range(_TURNS):
        with _context(way):
            own.append(brief_ms(_function(problem, way), *tensors))
        torchs.append(brief_ms(theirs(problem), *tensors))
    return Race(statistics.median(own), peers | {"torch": Timing(statistics.median(torchs))})


def _time_peers(
    problem: Problem, tensors: tuple[Tensor, ...], notes: list[str]
) -> dict[str, Timing]:
    peers = {}
    with _noting_failure("torch", notes):
        peers["torch"] = time_torch(problem, tensors)
    if problem.op in EIGH and tensors[0].is_cuda:
        with _noting_failure("cusolver", notes):
            vectors = problem.op != "eigvalsh"
            peers["cusolver"] = Timing(brief_ms(lambda A: bare_cusolver(A, vectors), *tensors))
    return peers


def _compiled(
    problem: Problem, tensors: tuple[Tensor, ...], peers: dict[str, Timing], notes: list[str]
) -> dict[str, Timing]:
    """The peers, with compiled torch in place of eager torch."""
    rivals = dict(peers)
    if eager := rivals.pop("torch", None):
        count = eager.sliced_to if problem.op in FACTORISATIONS else None
        with _noting_failure("compiled torch", notes):
            rivals["torch"] = time_slice(problem, tensors, count or problem.shape[0], compiled)
    return rivals


@contextlib.contextmanager
def _noting_failure(peer: str, notes: list[str]) -> Iterator[None]:
    """The libraries refuse some sizes, and fail to converge on some hard matrices."""
    try:
        yield
    except RuntimeError as error:
        notes.append(f"{peer} failed: {describe_error(error)}")
