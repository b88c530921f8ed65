"""Objections that most Triton plugins share."""

from collections.abc import Collection
from importlib.util import find_spec

import torch

from registry.records import Problem

OLDEST_CAPABILITY = 80
FLOATS = frozenset({torch.float16, torch.bfloat16, torch.float32, torch.float64})
INTEGERS = frozenset({torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64})


def needs_triton(problem: Problem) -> str | None:
    """For `can_run`: Triton is installed, and has a recent NVIDIA GPU or the interpreter."""
    hardware = problem.hardware
    on_recent_gpu = hardware.kind == "cuda" and hardware.capability >= OLDEST_CAPABILITY
    if not on_recent_gpu and not (hardware.kind == "cpu" and hardware.interpreted):
        return f"needs an NVIDIA GPU, sm_{OLDEST_CAPABILITY} or later; the tensor is on {hardware}"
    if find_spec("triton") is None:
        return "needs Triton: pip install triton"
    return None


def needs_dtype(problem: Problem, dtypes: Collection[torch.dtype]) -> str | None:
    """For `can_run`: `needs_triton`, and the tensor has one of these dtypes."""
    if problem.dtype not in dtypes:
        return f"has no kernel for {str(problem.dtype).removeprefix('torch.')}"
    return needs_triton(problem)


def slow_when_interpreted(problem: Problem) -> str | None:
    """For `should_run`: the interpreter runs a kernel only when it is forced."""
    return "Triton's interpreter is slower than torch" if problem.hardware.interpreted else None
