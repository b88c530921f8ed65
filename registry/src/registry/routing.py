"""Takes a call to its implementation, and remembers the way. This layer knows no autograd."""

import functools
import threading
from collections.abc import Callable
from dataclasses import dataclass
from marshal import dumps
from typing import Any, TypeVar

import torch
from torch import Tensor

from registry.hardware import describe
from registry.plugins import FALLBACK, installed
from registry.records import ByLayout, Implementation, Options, Problem
from registry.selection import cannot_run, find, select

CACHED_ROUTES = 4096
# Later versions of the format depend on reference counts, so equal arguments could differ.
PLAIN_FORMAT = 2
_Value = TypeVar("_Value")


class _Bypass(threading.local):
    """While it is active, a thread reaches torch's own kernels in spite of `override`."""

    active = False


bypass = _Bypass()


def _bypassing_override(function: Callable[..., Any]) -> Callable[..., Any]:
    def bypassing(*args: Any, **kwargs: Any) -> Any:
        before, bypass.active = bypass.active, True
        try:
            return function(*args, **kwargs)
        finally:
            bypass.active = before

    return bypassing


@dataclass(slots=True)
class Route:
    function: Callable[..., Any]
    values: tuple[Any, ...] | None
    """What the function takes after the tensor, or None if it takes the caller's arguments."""
    name: str

    def run(self, x: Tensor, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.values is None:
            return self.function(*args, **kwargs)
        return self.function(x, *self.values)

    def for_layout(self, x: Tensor) -> "Route":
        """For tensors with x's shape, strides, dtype and device."""
        if self.values is None or not isinstance(self.function, ByLayout):
            return self
        return Route(self.function.prepare(x, *self.values), (), self.name)


class Router:
    """The routes of one op. `impl` must run each call; the `preferred` run those that they can."""

    def __init__(self, op: str, impl: str | None, preferred: tuple[str, ...]) -> None:
        self.contract, self.impl, self.preferred = installed().op(op), impl, preferred
        self._forced = None if impl is None else find(installed(), op, impl)
        derivative = self.contract.derivative
        self.takes_one_tensor = not (derivative and derivative.every_tensor)
        self.known: dict[Any, Route] = {}
        """Calls that have passed their checks, by the tensor's layout and the other arguments.

        Those are marshalled, which is quick, takes lists, and tells `True` from 1 and `(2, 2)` from
        `(2.0, 2.0)`. It refuses all but plain data."""
        self._chosen = functools.lru_cache(CACHED_ROUTES)(self._load)

    def route(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Tensor, Route]:
        """The deciding tensor and the route of a call that `run` could make."""
        key = None
        if self.takes_one_tensor and args and isinstance(x := args[0], Tensor):
            # Spelled out again in `dispatch`, which cannot afford a call.
            try:
                others = dumps((args[1:], kwargs), PLAIN_FORMAT) if kwargs or args[1:] else None
                strides = self.contract.checks_strides and x.stride()
                key = x.shape, strides, x.dtype, x.device, others
            except ValueError:
                pass
        if route := self.known.get(key):
            return args[0], route
        x, route = self.checked_route(args, kwargs)
        # NumPy's values are marshalled as bare bytes, which forgets their type.
        if key and x is args[0] and _is_plain((*args[1:], *kwargs.values())):
            route = route.for_layout(x) if self.contract.checks_strides else route
            remember(self.known, key, route)
        return x, route

    def checked_route(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Tensor, Route]:
        x, options = self.contract.bind(*args, **kwargs)
        return x, self.choose(x, options)

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Computes on tensors that kernels can read, outside the autograd graph."""
        x, route = self.route(args, kwargs)
        return route.run(x, args, kwargs)

    def choose(
        self,
        x: Tensor,
        options: Options,
        needs_gradient: bool = False,
        unreadable: str | None = None,
    ) -> Route:
        function, name = self._chosen(
            x.shape, x.dtype, x.device, options, needs_gradient, unreadable
        )
        # These stay out of the cache, which takes 2 and 2.0 for the same.
        values = tuple([value for _, value in options]) if self.contract.takes_options else None
        return Route(function, values, name)

    def _load(
        self,
        shape: torch.Size,
        dtype: torch.dtype,
        device: torch.device,
        options: Options,
        needs_gradient: bool,
        unreadable: str | None,
    ) -> tuple[Callable[..., Any], str]:
        # The tracer's sizes are fresh tensors, so each of its calls misses the caches.
        if torch._C._is_tracing():
            unreadable = "is invisible to torch.jit.trace; use torch.export"
        problem = Problem(tuple(shape), dtype, describe(device), options, needs_gradient)
        offer = self._offer(problem, unreadable)
        function = _bypassing_override(offer.load()) if self.impl == FALLBACK else offer.load()
        return function, offer.name

    def _offer(self, problem: Problem, unreadable: str | None) -> Implementation:
        op = self.contract.name
        if self._forced:
            self.check_forced(problem, cannot_run(installed(), self._forced, problem, unreadable))
            return self._forced
        only_torch_differentiates = problem.needs_gradient and not self.contract.derivative
        for offer in installed().offers(op):
            if offer.name in self.preferred and not only_torch_differentiates:
                if not cannot_run(installed(), offer, problem, unreadable):
                    return offer
        return find(installed(), op, select(installed(), op, problem, unreadable).winner)

    def check_forced(self, problem: Problem, objection: str | None) -> None:
        """A forced plugin never gives way to torch."""
        if objection and self.impl not in (None, FALLBACK):
            op = self.contract.name
            raise RuntimeError(f"{self.impl} cannot run {op} of {problem}: {objection}")


def remember(known: dict[Any, _Value], key: Any, value: _Value) -> _Value:
    if len(known) >= CACHED_ROUTES:
        known.clear()
    known[key] = value
    return value


def _is_plain(value: Any) -> bool:
    if type(value) in (tuple, list):
        return all(map(_is_plain, value))
    return value is None or type(value) in (bool, int, float, str)


@functools.cache
def router(op: str, impl: str | None, preferred: tuple[str, ...]) -> Router:
    return Router(op, impl, preferred)
