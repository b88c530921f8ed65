"""The records that plugins and the registry exchange."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any, NamedTuple

import torch

from registry.hardware import Hardware

Options = tuple[tuple[str, Any], ...]
"""Hashable (name, value) pairs."""


class Problem(NamedTuple):
    """All that selection may depend on. It holds no tensor values."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    hardware: Hardware
    options: Options = ()
    needs_gradient: bool = False

    def __str__(self) -> str:
        dtype = str(self.dtype).removeprefix("torch.")
        options = "".join(f", {name}={value!r}" for name, value in self.options)
        gradient = ", with a gradient" if self.needs_gradient else ""
        return f"{dtype} {'x'.join(map(str, self.shape))} on {self.hardware}{options}{gradient}"


Condition = Callable[[Problem], str | None]
"""Returns the reason against running a problem, or None if there is none."""


def no_objection(problem: Problem) -> None:
    return None


class Forward(NamedTuple):
    """What a backward pass knows about the call that it differentiates."""

    op: str
    shape: torch.Size
    """The input's."""
    options: dict[str, Any]
    saved: tuple[torch.Tensor, ...]
    """The input if `saves_input`, then the results if `saves_results`."""
    get: Callable[[str], Callable[..., Any]]
    """As `registry.get`, but keeps to the implementation that ran the call wherever that can."""


@dataclass(frozen=True)
class Derivative:
    """How to differentiate an op with respect to the tensor that its `bind` returns."""

    backward: Callable[..., torch.Tensor]
    """`backward(forward, *gradients)` returns the input's gradient. It gets one gradient for each
    result, None for an unused one. It must consist of differentiable torch and registry ops, which
    is what makes higher orders right."""
    saves_input: bool = False
    saves_results: bool = False
    can_run: Condition = no_objection
    """Objects to the problems that `backward` does not cover. They go to torch."""


@dataclass(frozen=True)
class Op:
    """An op's contract, which all its implementations share."""

    name: str
    bind: Callable[..., tuple[torch.Tensor, Options]]
    """Has the op's signature. Checks the arguments, then returns the tensor whose shape, dtype and
    device decide the selection, and the options that do. It may be given a meta tensor."""
    fallback: Callable[..., Any]
    """The op in plain torch."""
    derivative: Derivative | None = None
    """Without one, a call that needs a gradient goes to torch. If it is forced onto a plugin, its
    backward pass raises. Where torch has none either, use `autograd.NOT_DIFFERENTIABLE`."""
    takes_options: bool = False
    """The options say all there is to say about a call. Implementations and `fallback` then get the
    tensor and the options' values, in order, and need not parse the caller's arguments again."""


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


def lazily(module: str, function: str) -> Callable[[], Callable[..., Any]]:
    """For `Implementation.load`: imports a function when it is first needed."""
    return lambda: getattr(import_module(module), function)
