"""What this package offers the registry, and when."""

import torch

from eigh_twostage.tuning import BAND, resident_positions
from registry import Implementation, Problem, hookimpl
from registry.conditions import needs_triton, slow_when_interpreted
from registry.ops.eigh import offer_solver
from registry.records import lazily


def _can_run(problem: Problem) -> str | None:
    if problem.dtype != torch.float32:
        return "supports only float32"
    if reason := needs_triton(problem):
        return reason
    largest = BAND * resident_positions(problem.hardware)
    if problem.shape[-1] > largest:
        return f"holds the band in registers, so on this GPU n must be at most {largest}"
    return None


@hookimpl
def kernel_implementations() -> list[Implementation]:
    load = lazily("eigh_twostage.solver", "solve")
    return offer_solver("eigh-twostage", load, _can_run, slow_when_interpreted, priority=1)
