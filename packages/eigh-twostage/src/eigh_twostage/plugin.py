"""What this package offers the registry, and when."""

import math
from dataclasses import replace

import torch

from eigh_jacobi.tuning import LARGEST
from eigh_twostage.tuning import BAND, Tuning
from qr_householder.plugin import needs_products
from registry import Implementation, Problem, hookimpl
from registry.conditions import slow_when_interpreted
from registry.ops.eigh import offer_solver
from registry.records import lazily

_LARGEST_COMPLEX = 16384


def _can_run(problem: Problem) -> str | None:
    if reason := needs_products(problem._replace(dtype=problem.dtype.to_real())):
        return reason
    if problem.dtype.is_complex:
        largest, why = _LARGEST_COMPLEX, "passes over a complex matrix once for each column, so"
    else:
        largest = BAND * Tuning(problem.hardware, problem.dtype).resident_positions
        why = "holds the band in registers, so on this GPU"
    return f"{why} n must be at most {largest}" if problem.shape[-1] > largest else None


def _should_run(problem: Problem) -> str | None:
    *batch, _, n = problem.shape
    is_few = math.prod(batch) < 4 * problem.hardware.multiprocessors
    if n <= (LARGEST if is_few else LARGEST // 2):
        return "eigh-jacobi needs one launch, which is faster for so little work"
    return slow_when_interpreted(problem)


def _should_run_if_it_may_wait(problem: Problem) -> str | None:
    if problem.dtype == torch.complex128 and problem.shape[-1] > 5120:
        return "cuSOLVER is faster on a complex128 matrix of this size"
    return _should_run(problem)


@hookimpl
def kernel_implementations() -> list[Implementation]:
    load = lazily("eigh_twostage.solver", "solve")
    offers = offer_solver("eigh-twostage", load, _can_run, _should_run_if_it_may_wait, priority=3)
    return [replace(x, should_run=_should_run) if x.op == "eigh_ex" else x for x in offers]
