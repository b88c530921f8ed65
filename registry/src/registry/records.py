"""The records that plugins and the registry exchange."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any, NamedTuple, NoReturn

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
    """The inputs if `saves_input`, then the results if `saves_results`."""
    get: Callable[[str], Callable[..., Any]]
    """As `registry.get`, but keeps to the implementation that ran the call wherever that can."""
    arguments: dict[str, Any]
    """The call's arguments by name, defaults included, with None for each tensor."""


@dataclass(frozen=True)
class Derivative:
    """How to differentiate an op with respect to the tensor that its `bind` returns."""

    backward: Callable[..., Any]
    """`backward(forward, *gradients)` returns the input's gradient. It gets one gradient for each
    result, None for an unused one. It must consist of differentiable torch and registry ops: higher
    orders differentiate it, and forward mode transposes it."""
    saves_input: bool | Callable[[dict[str, Any]], bool] = False
    """A function decides this for each call, from `Forward.arguments`."""
    saves_results: bool = False
    can_run: Condition = no_objection
    """Objects to the problems that `backward` does not cover. They go to torch."""
    every_tensor: bool = False
    """`backward` returns a tuple, with the gradients of the op's other tensors after the first."""


def _refuse(forward: Forward, *gradients: torch.Tensor | None) -> NoReturn:
    raise NotImplementedError(f"the derivative for {forward.op!r} is not implemented")


NOT_DIFFERENTIABLE = Derivative(_refuse)
"""For an op that torch does not differentiate either: plugins run, and a backward pass raises."""


@dataclass(frozen=True)
class Batching:
    """Which dimensions of an op's tensors only count independent problems.

    With it, `vmap` and `foreach` make one call out of many, and a DTensor is solved where it lies.
    """

    dimensions: Callable[[int, dict[str, Any]], int | None]
    """`dimensions(rank, options)`: how many leading ones all tensors and results share. None if
    this call cannot be batched."""
    arguments: Callable[[dict[str, Any], int, tuple[int, ...]], dict[str, Any]] | None = None
    """`arguments(options, count, batch)`: the keywords of the same call, once the sizes `batch`
    replace the `count` leading ones. Without it, the caller's own arguments serve."""
    fixed_rank: bool = False
    """The op takes no further dimension, so a new one is merged into the first."""
    shared_results: Callable[[dict[str, Any]], Collection[int]] = lambda options: ()
    """The positions of the results that lack the batch dimensions."""
    cost: Callable[[Sequence[int]], float] | None = None
    """The work for a tensor of this shape, in any unit. None if the op is bound by memory."""


class AtenOperator(NamedTuple):
    """An operator of torch's dispatcher that `override` replaces."""

    name: str
    """Such as "var.correction"."""
    out: str | None
    """The overload that writes to the caller's tensors, such as "correction_out"."""
    kernel: Callable[..., Any]
    """`kernel(run, *args, **kwargs)` has aten's arguments and results, and computes by
    `run(op, *args, **kwargs)`. It may raise `LeftToTorch`, as `run` does."""
    only_translates: bool = False
    """`kernel` passes on its tensor and plain data to an op, and returns the result untouched.
    It then runs only once for each layout and set of arguments."""
    around: Callable[..., Any] | None = None
    """`around(translated, *args, **kwargs)` then does what each call needs besides."""


class LeftToTorch(Exception):
    """Hands a call that `override` took back to torch's own kernel."""


class Trial(NamedTuple):
    """A call that `tune` times."""

    arguments: Callable[[], tuple[Any, ...]]
    """Builds them."""
    check: Callable[[Callable[..., Any]], None]
    """Runs an implementation on inputs like these, and raises if it is inaccurate."""


@dataclass(frozen=True)
class Op:
    """An op's contract, which all its implementations share."""

    name: str
    bind: Callable[..., tuple[torch.Tensor, Options]]
    """Has the op's signature. Checks the arguments, then returns the tensor whose shape, dtype and
    device decide the selection, and the options that do. It must not read the tensor's values, and
    under `torch.compile` the sizes may be symbolic."""
    fallback: Callable[..., Any]
    """The op in plain torch."""
    derivative: Derivative | None = None
    """Without one, a call that needs a gradient goes to torch. If it is forced onto a plugin, its
    backward pass raises. Where torch has none either, use `NOT_DIFFERENTIABLE`."""
    takes_options: bool = False
    """The options say all there is to say about a call. Implementations and `fallback` then get the
    tensor and the options' values, in order, and need not parse the caller's arguments again."""
    checks_strides: bool = True
    """If `bind` never looks at them, a repeated call can be recognised a little sooner. It then
    gains nothing from `ByLayout`."""
    batching: Batching | None = None
    empty_results: Callable[..., Any] | None = None
    """The shape rule, for `torch.compile`: as `fallback`, but its results are uninitialised.
    Without one, `fallback` itself runs on fake tensors."""
    traces_fallback: bool = False
    """Where it selects torch for fixed sizes, `torch.compile` traces and may fuse `fallback`."""
    waits: bool = False
    """The op waits for the GPU, so `torch.compile` keeps it out of CUDA graphs."""
    sizes_depend_on_values: bool = False
    """Then `empty_results` must return contiguous tensors."""
    out_of_place: str | None = None
    """For an op that overwrites its tensor: the op that returns the same values instead."""
    replaces: tuple[AtenOperator, ...] = ()
    trials: Callable[[str, torch.device], Iterable[Trial]] | None = None
    """`trials(name, device)`. Give it only where speed alone may decide for `fallback`."""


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


@dataclass(frozen=True)
class ByLayout:
    """An implementation in two steps, for an op that `takes_options`.

    `prepare(x, *options)` returns a function of any tensor with x's shape, strides, dtype and
    device. The registry keeps that, which shows in the time of a small call.
    """

    prepare: Callable[..., Callable[[torch.Tensor], Any]]

    def __call__(self, x: torch.Tensor, *options: Any) -> Any:
        return self.prepare(x, *options)(x)


def trials_in(module: str, function: str) -> Callable[[str, torch.device], Iterable[Trial]]:
    """For `Op.trials`: imports them only when `tune` runs."""
    return lambda op, device: lazily(module, function)()(op, device)


def lazily(module: str, function: str) -> Callable[[], Callable[..., Any]]:
    """For `Implementation.load`: imports a function when it is first needed."""
    return lambda: getattr(import_module(module), function)
