"""What this package offers the registry, and when."""

from registry import Implementation, Problem, hookimpl
from registry.ops.eigh import offer_solver
from registry.records import lazily, no_objection

_LARGEST = 32768


def _can_run(problem: Problem) -> str | None:
    if problem.hardware.kind != "cuda":
        return f"needs an NVIDIA GPU; the tensor is on {problem.hardware}"
    if problem.shape[-1] > _LARGEST:
        return f"cuSOLVER takes n up to {_LARGEST}"
    return None


@hookimpl
def kernel_implementations() -> list[Implementation]:
    load = lazily("eigh_cusolver.solver", "solve")
    return offer_solver("eigh-cusolver", load, _can_run, no_objection)
