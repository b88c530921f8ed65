"""What this package offers the registry, and when."""

import math
from collections.abc import Callable
from typing import Any

import torch

from registry import Implementation, Problem, hookimpl
from registry.conditions import needs_triton, slow_when_interpreted


def _load_geqrf() -> Callable[..., Any]:
    from qr_householder.geqrf import geqrf

    return geqrf


def _can_run(problem: Problem) -> str | None:
    if problem.dtype != torch.float32:
        return f"supports only float32, not {str(problem.dtype).removeprefix('torch.')}"
    return needs_triton(problem)


def _should_run(problem: Problem) -> str | None:
    *batch, m, n = problem.shape
    if math.prod(batch) == 1 and n <= 3 and 2**13 < m < 2**17:
        return "torch needs fewer launches for one matrix this thin"
    return slow_when_interpreted(problem)


@hookimpl
def kernel_implementations() -> list[Implementation]:
    return [Implementation("geqrf", "qr-householder", _load_geqrf, _can_run, _should_run)]
