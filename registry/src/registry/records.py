"""The records that plugins and the registry exchange."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from registry.hardware import Hardware


class Problem(NamedTuple):
    """All that selection may depend on. It holds no tensor values."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    hardware: Hardware
    options: tuple[tuple[str, Any], ...] = ()

    def __str__(self) -> str:
        dtype = str(self.dtype).removeprefix("torch.")
        options = "".join(f", {name}={value!r}" for name, value in self.options)
        return f"{dtype} {'x'.join(map(str, self.shape))} on {self.hardware}{options}"


Condition = Callable[[Problem], str | None]
"""Returns the reason against running a problem, or None if there is none."""


def no_objection(problem: Problem) -> None:
    return None


@dataclass(frozen=True)
class Op:
    """An op's contract, which all its implementations share."""

    name: str
    bind: Callable[..., tuple[torch.Tensor, tuple[tuple[str, Any], ...]]]
    """Has the op's signature. Checks the arguments, then returns the tensor whose shape, dtype and
    device decide the selection, and the options that do, as hashable (name, value) pairs."""
    fallback: Callable[..., Any]
    """The op in plain torch."""


@dataclass(frozen=True)
class Implementation:
    """One way to compute an op, and when to use it."""

    op: str
    name: str
    """The name of the distribution that provides it."""
    load: Callable[[], Callable[..., Any]]
    """Imports and returns the function. It is called on first use."""
    can_run: Condition = no_objection
    """Objects where the function would fail or be wrong."""
    should_run: Condition = no_objection
    """Objects where the function works but is a poor choice. `impl=` overrides this."""
    priority: int = 0
    """The highest wins among those with no objection. Ties break by name."""
