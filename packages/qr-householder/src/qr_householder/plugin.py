"""What this package offers the registry, and when."""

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


@hookimpl
def kernel_implementations() -> list[Implementation]:
    return [Implementation("geqrf", "qr-householder", _load_geqrf, _can_run, slow_when_interpreted)]
