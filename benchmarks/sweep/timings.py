"""Times a call briefly, and a slow peer on a slice of the batch."""

import functools
import statistics
from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from benchmarks.sweep.calls import Function, theirs
from benchmarks.sweep.costs import longest_torch_batch
from benchmarks.sweep.problems import FACTORISATIONS, RESIZES, Problem
from registry.testing.timing import Stopwatch

_BUDGET_MS = 10
_MOST_ROUNDS = 60

_stopwatch = functools.cache(Stopwatch)


class Timing(NamedTuple):
    ms: float
    sliced_to: int | None = None
    """The batch that was timed, if `ms` is scaled up from it."""

    def __str__(self) -> str:
        return f"{'~' if self.sliced_to else ''}{self.ms:.4g}"


def brief_ms(function: Function, *tensors: Tensor) -> float:
    """The median of a few calls, after one that is not timed."""
    call = functools.partial(function, *tensors)
    call()
    times: list[float] = []
    while sum(times) < _BUDGET_MS and len(times) < _MOST_ROUNDS:
        times.append(1000 * _stopwatch().seconds(call))
    return statistics.median(times)


def time_slice(
    problem: Problem, tensors: tuple[Tensor, ...], count: int, wrap: Callable[[Function], Function]
) -> Timing:
    """`wrap` of torch's function, on the first `count` of the batch."""
    batch = problem.shape[0]
    if count == batch:
        return Timing(brief_ms(wrap(theirs(problem)), *tensors))
    ms = brief_ms(wrap(theirs(problem.with_batch(count))), *(x[:count] for x in tensors))
    return Timing(ms * batch / count, count)


def time_torch(problem: Problem, tensors: tuple[Tensor, ...]) -> Timing:
    """Where torch may loop over the batch, the slice grows until it is whole or slow."""
    batch = problem.shape[0]
    longest = min(batch, longest_torch_batch(problem))
    count = 1 if problem.op in FACTORISATIONS + RESIZES else batch
    while True:
        timing = time_slice(problem, tensors, count, lambda function: function)
        affordable = int(batch * _BUDGET_MS / timing.ms)
        # Scaling overstates a peer that had not filled the GPU, so the whole is worth some more.
        following = longest if longest <= 3 * affordable else affordable
        if count == longest or following < min(2 * count, longest):
            return timing
        count = following
