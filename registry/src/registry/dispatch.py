"""The public calls: `get`, `explain` and `implementations`."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from registry.autograd import without_derivative
from registry.hardware import describe
from registry.plugins import FALLBACK, installed
from registry.records import Implementation, Problem
from registry.selection import Explanation, cannot_run, find, select

_CACHED_PROBLEMS = 4096


def get(op: str, *, impl: str | None = None) -> Callable[..., Any]:
    """A function that computes `op`, choosing an implementation on each call.

    `impl` forces one by name. If that one is missing, this raises `LookupError`; if it cannot run
    a call, the call raises `RuntimeError`.
    """
    return _dispatcher(op, impl)


def explain(op: str, *args: Any, **kwargs: Any) -> Explanation:
    """What `get(op)(*args, **kwargs)` would run, and why."""
    tensor, options = installed().op(op).bind(*args, **kwargs)
    problem = Problem(tuple(tensor.shape), tensor.dtype, describe(tensor.device), options)
    return select(installed(), op, problem, _unreadable(type(tensor), tensor.layout))


def implementations(op: str | None = None) -> list[Implementation]:
    """What is installed for one op or for all, most preferred first."""
    ops = sorted(installed().ops) if op is None else [op]
    return [offer for name in ops for offer in installed().offers(name)]


def _unreadable(kind: type, layout: torch.layout) -> str | None:
    """Kernels read raw memory, which these tensors may not have."""
    if layout != torch.strided:
        return f"needs a dense tensor, not {layout}"
    if kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:  # type: ignore[attr-defined]
        return f"needs a plain tensor, not {kind.__name__}"
    return None


@functools.cache
def _dispatcher(op: str, impl: str | None) -> Callable[..., Any]:
    bind = installed().op(op).bind
    forced = None if impl is None else find(installed(), op, impl)

    @functools.lru_cache(_CACHED_PROBLEMS)
    def choose(
        shape: torch.Size,
        dtype: torch.dtype,
        device: torch.device,
        options: tuple[tuple[str, Any], ...],
        kind: type,
        layout: torch.layout,
    ) -> tuple[Callable[..., Any], bool]:
        problem = Problem(tuple(shape), dtype, describe(device), options)
        unreadable = _unreadable(kind, layout)
        if forced and (reason := cannot_run(forced, problem, unreadable)):
            raise RuntimeError(f"{forced.name} cannot run {op} of {problem}: {reason}")
        offer = forced or find(installed(), op, select(installed(), op, problem, unreadable).winner)
        return offer.load(), offer.name == FALLBACK

    def call(*args: Any, **kwargs: Any) -> Any:
        x, options = bind(*args, **kwargs)
        function, is_torch = choose(x.shape, x.dtype, x.device, options, type(x), x.layout)
        if x.requires_grad and not is_torch and torch.is_grad_enabled():
            return without_derivative(op, x, lambda: function(*args, **kwargs))
        return function(*args, **kwargs)

    call.__name__ = call.__qualname__ = op
    call.__wrapped__ = installed().op(op).fallback  # type: ignore[attr-defined]
    return call
