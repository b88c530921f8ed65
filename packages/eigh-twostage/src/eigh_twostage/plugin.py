"""What this package offers the registry, and when."""

import math

from eigh_jacobi.tuning import LARGEST
from eigh_twostage.tuning import BAND, LARGEST_DIRECT, Tuning
from qr_householder.plugin import needs_products
from registry import Implementation, Problem, hookimpl
from registry.conditions import slow_when_interpreted
from registry.ops.eigh import offer_solver
from registry.records import lazily


def _can_run(problem: Problem) -> str | None:
    if reason := needs_products(problem._replace(dtype=problem.dtype.to_real())):
        return reason
    if problem.dtype.is_complex and problem.shape[-1] > (most := LARGEST_DIRECT[problem.dtype]):
        return f"holds a complex matrix in registers, so n must be at most {most}"
    largest = BAND * Tuning(problem.hardware, problem.dtype.to_real()).resident_positions
    if problem.shape[-1] > largest:
        return f"holds the band in registers, so on this GPU n must be at most {largest}"
    return None


def _should_run(problem: Problem) -> str | None:
    *batch, _, n = problem.shape
    is_few = math.prod(batch) < 4 * problem.hardware.multiprocessors
    if not problem.dtype.is_complex and n <= (LARGEST if is_few else LARGEST // 2):
        return "eigh-jacobi needs one launch, which is faster for so little work"
    return slow_when_interpreted(problem)


@hookimpl
def kernel_implementations() -> list[Implementation]:
    load = lazily("eigh_twostage.solver", "solve")
    return offer_solver("eigh-twostage", load, _can_run, _should_run, priority=3)
