"""What this package offers the registry, and when."""

from eigh_jacobi.tuning import LARGEST
from registry import Implementation, Problem, hookimpl
from registry.conditions import needs_triton, slow_when_interpreted
from registry.ops.eigh import offer_solver
from registry.records import lazily


def _can_run(problem: Problem) -> str | None:
    if problem.shape[-1] > LARGEST:
        return f"holds a matrix in registers, so n must be at most {LARGEST}"
    return needs_triton(problem)


@hookimpl
def kernel_implementations() -> list[Implementation]:
    load = lazily("eigh_jacobi.solver", "solve")
    return offer_solver("eigh-jacobi", load, _can_run, slow_when_interpreted, priority=2)
