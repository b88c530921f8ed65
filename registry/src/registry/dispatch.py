"""The public calls: `get`, `explain` and `implementations`."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from registry.autograd import NOT_DIFFERENTIABLE, attach
from registry.hardware import describe
from registry.plugins import FALLBACK, installed
from registry.records import Forward, Implementation, Options, Problem
from registry.selection import Explanation, cannot_run, find, select

_CACHED_PROBLEMS = 4096
_has_storage = torch._C._has_storage
_transforms_active = torch._C._are_functorch_transforms_active

_Route = tuple[Callable[..., Any], tuple[Any, ...], Forward | None]
"""The function to call, the options' values, and what a backward pass needs if there can be one."""


def get(op: str, *, impl: str | None = None) -> Callable[..., Any]:
    """A function that computes `op`, choosing an implementation on each call.

    `impl` forces one by name. If that one is missing, this raises `LookupError`; if it cannot run
    a call, the call raises `RuntimeError`.
    """
    return _dispatcher(op, impl)


def explain(op: str, *args: Any, **kwargs: Any) -> Explanation:
    """What `get(op)(*args, **kwargs)` would run, and why."""
    contract = installed().op(op)
    x, options = contract.bind(*args, **kwargs)
    needs_gradient = x.requires_grad and torch.is_grad_enabled()
    problem = Problem(tuple(x.shape), x.dtype, describe(x.device), options, needs_gradient)
    unreadable = _unreadable(x)
    if not contract.takes_options:
        unreadable = unreadable or _unreadable_beside(x, args, kwargs)
    return select(installed(), op, problem, unreadable)


def implementations(op: str | None = None) -> list[Implementation]:
    """What is installed for one op or for all, most preferred first."""
    ops = sorted(installed().ops) if op is None else [op]
    return [offer for name in ops for offer in installed().offers(name)]


def _unreadable(x: Tensor) -> str | None:
    """Kernels read raw memory, which a tensor may not have, and which holds no derivatives."""
    if _transforms_active() or forward_ad._current_level >= 0:
        return "does not run under torch.func or forward-mode differentiation"
    if not _has_storage(x):
        return "needs a dense tensor with memory of its own"
    if type(x) is not Tensor and type(x).__torch_dispatch__ is not Tensor.__torch_dispatch__:
        return f"needs a plain tensor, not {type(x).__name__}"
    return None


def _unreadable_beside(x: Tensor, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str | None:
    """The same for a call's other tensors."""
    for other in (*args, *kwargs.values()):
        if other is not x and isinstance(other, Tensor):
            if other.requires_grad and torch.is_grad_enabled():
                return "differentiates only with respect to its first tensor"
            if reason := _unreadable(other):
                return reason
    return None


@functools.cache
def _dispatcher(op: str, impl: str | None, preferred: str | None = None) -> Callable[..., Any]:
    """`impl` must run each call. `preferred` runs those that it can."""
    contract = installed().op(op)
    bind, takes_options = contract.bind, contract.takes_options
    forced = None if impl is None else find(installed(), op, impl)

    def offer_for(problem: Problem, unreadable: str | None) -> Implementation:
        if forced:
            if reason := cannot_run(installed(), forced, problem, unreadable):
                raise RuntimeError(f"{forced.name} cannot run {op} of {problem}: {reason}")
            return forced
        for offer in installed().offers(op):
            if offer.name == preferred and not cannot_run(installed(), offer, problem, unreadable):
                return offer
        return find(installed(), op, select(installed(), op, problem, unreadable).winner)

    @functools.lru_cache(_CACHED_PROBLEMS)
    def choose(
        shape: torch.Size,
        dtype: torch.dtype,
        device: torch.device,
        options: Options,
        needs_gradient: bool,
        unreadable: str | None,
    ) -> _Route:
        problem = Problem(tuple(shape), dtype, describe(device), options, needs_gradient)
        offer = offer_for(problem, unreadable)
        forward = None
        if needs_gradient and offer.name != FALLBACK:
            get_alike = functools.partial(_dispatcher, impl=None, preferred=offer.name)
            forward = Forward(op, shape, dict(options), (), get_alike)
        return offer.load(), tuple(value for _, value in options), forward

    @functools.lru_cache(_CACHED_PROBLEMS)
    def choose_for_tensor(
        shape: torch.Size, strides: tuple[int, ...], dtype: torch.dtype, device: torch.device
    ) -> _Route:
        """A call with nothing but a tensor need not repeat its argument checks either."""
        _, options = bind(torch.empty_strided(shape, strides, dtype=dtype, device="meta"))
        return choose(shape, dtype, device, options, False, None)

    def call(*args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and not kwargs and type(x := args[0]) is Tensor:
            if not (x.requires_grad or _unreadable(x)):
                function, values, _ = choose_for_tensor(x.shape, x.stride(), x.dtype, x.device)
                return function(x, *values) if takes_options else function(x)
        x, options = bind(*args, **kwargs)
        unreadable = _unreadable(x)
        if not takes_options:
            unreadable = unreadable or _unreadable_beside(x, args, kwargs)
        needs_gradient = x.requires_grad and torch.is_grad_enabled()
        function, values, forward = choose(
            x.shape, x.dtype, x.device, options, needs_gradient, unreadable
        )
        if forward is None:
            return function(x, *values) if takes_options else function(*args, **kwargs)
        with torch.no_grad():
            results = function(x, *values) if takes_options else function(*args, **kwargs)
        return attach(contract.derivative or NOT_DIFFERENTIABLE, forward, x, results)

    call.__name__ = call.__qualname__ = op
    call.__wrapped__ = bind if takes_options else contract.fallback  # type: ignore[attr-defined]
    return call
