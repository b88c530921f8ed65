"""The measured winners, and which of them speaks for a problem."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from registry.hardware import Hardware
from registry.records import Problem

_REACH = 2
"""A measurement covers sizes up to this factor from its own."""


@dataclass(frozen=True)
class Measurement:
    op: str
    hardware: Hardware
    dtype: str
    shape: tuple[int, ...]
    options: str
    winner: str
    milliseconds: dict[str, float]
    """Of each accurate implementation."""
    rejected: dict[str, str]
    """Why each other one was not timed."""

    def __str__(self) -> str:
        return f"{self.op} of {self.dtype} {'x'.join(map(str, self.shape))}"


@dataclass(frozen=True)
class Table:
    measurements: Sequence[Measurement] = ()
    path: Path | None = None

    def nearest(self, op: str, problem: Problem) -> Measurement | None:
        """The closest measurement of the same kind of call, if one is close enough."""
        kind = op, problem.hardware, *dtype_and_options(problem)
        distances = [
            (_distance(each.shape, problem.shape), each)
            for each in self.measurements
            if (each.op, each.hardware, each.dtype, each.options) == kind
        ]
        near = [(sum(steps), each) for steps, each in distances if max(steps) <= math.log2(_REACH)]
        return min(near, key=lambda pair: pair[0])[1] if near else None


def dtype_and_options(problem: Problem) -> tuple[str, str]:
    """As a `Measurement` holds them."""
    options = ", ".join(f"{name}={value!r}" for name, value in problem.options)
    return str(problem.dtype).removeprefix("torch."), options


def _distance(measured: Sequence[int], shape: Sequence[int]) -> list[float]:
    """In doublings, along each of the measured dimensions. Further leading ones join the first."""
    last = max(len(measured) - 1, 0)
    front = len(shape) - last
    if front < 0 or 0 in shape:
        return [math.inf]
    sizes = math.prod(shape[:front]), *shape[front:]
    return [abs(math.log2(a / b)) for a, b in zip(sizes, measured or (1,), strict=True)]
