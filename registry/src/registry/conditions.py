"""Objections that most Triton plugins share."""

from importlib.util import find_spec

from registry.records import Problem

OLDEST_CAPABILITY = 80


def needs_triton(problem: Problem) -> str | None:
    """For `can_run`: Triton is installed, and has a recent NVIDIA GPU or the interpreter."""
    hardware = problem.hardware
    on_recent_gpu = hardware.kind == "cuda" and hardware.capability >= OLDEST_CAPABILITY
    if not on_recent_gpu and not (hardware.kind == "cpu" and hardware.interpreted):
        return f"needs an NVIDIA GPU, sm_{OLDEST_CAPABILITY} or later; the tensor is on {hardware}"
    if find_spec("triton") is None:
        return "needs Triton: pip install triton"
    return None


def slow_when_interpreted(problem: Problem) -> str | None:
    """For `should_run`: the interpreter runs a kernel only when it is forced."""
    return "Triton's interpreter is slower than torch" if problem.hardware.interpreted else None
