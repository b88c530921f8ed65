"""The public calls: `get`, `explain` and `implementations`."""

import functools
from collections.abc import Callable
from marshal import dumps
from typing import Any

from torch import is_grad_enabled
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from registry.calls import split
from registry.compiling.operator import prepared
from registry.hardware import describe
from registry.layers.detection import (
    PLAIN,
    are_differentiated,
    dispatch_modes,
    transforms_active,
    why_unreadable,
)
from registry.layers.peeling import call_through_layers
from registry.plugins import installed
from registry.records import Implementation, Problem
from registry.routing import PLAIN_FORMAT, router
from registry.selection import Explanation, select

_NOT_PLAIN = b""
_PICKLED = "@"
# pickle takes a dot in a name for an attribute.
_PICKLED_DOT = "/"
_published: dict[Any, Callable[..., Any]] = {}


def get(op: str, *, impl: str | None = None) -> Callable[..., Any]:
    """A function that computes `op`, choosing an implementation on each call.

    `impl` forces one by name. If that one is missing, this raises `LookupError`; if it cannot run
    a call, the call raises `RuntimeError`.
    """
    if is_dynamo_compiling():
        return _for_dynamo(op, impl, ())
    return dispatcher(op, impl, ())


def explain(op: str, *args: Any, **kwargs: Any) -> Explanation:
    """What `get(op)(*args, **kwargs)` would run, and why."""
    contract = installed().op(op)
    x, options = contract.bind(*args, **kwargs)
    call, tensors = split(router(op, None, ()), x, args, kwargs)
    needs_gradient = are_differentiated(tensors)
    problem = Problem(tuple(x.shape), x.dtype, describe(x.device), options, needs_gradient)
    return select(installed(), op, problem, why_unreadable(call, tensors))


def implementations(op: str | None = None) -> list[Implementation]:
    """What is installed for one op or for all, most preferred first."""
    ops = sorted(installed().ops) if op is None else [op]
    return [offer for name in ops for offer in installed().offers(name)]


def _for_dynamo(op: str, impl: str | None, preferred: tuple[str, ...]) -> Callable[..., Any]:
    from registry.compiling.dynamo import registry_call

    return functools.partial(registry_call, op, impl, preferred)


@functools.cache
def dispatcher(op: str, impl: str | None, preferred: tuple[str, ...]) -> Callable[..., Any]:
    """`impl` must run each call. The `preferred` run those that they can."""
    routes = router(op, impl, preferred)
    contract, one_tensor, known = routes.contract, routes.takes_one_tensor, routes.known.get
    checks_strides = contract.checks_strides

    def call(*args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling():
            return _for_dynamo(op, impl, preferred)(*args, **kwargs)
        # `is_bare`, `is_intercepted` and `Router.run`, spelled out: each call would add a tenth.
        try:
            plain = (
                one_tensor
                and args
                and type(x := args[0]) in PLAIN
                and not (x.requires_grad and is_grad_enabled())
                and not (transforms_active() or dispatch_modes() or forward_ad._current_level >= 0)
                and x.data_ptr()
            )
        except RuntimeError:  # The tensor has no storage.
            plain = False
        if not plain:
            return call_through_layers(routes, args, kwargs)
        others = None
        if kwargs or len(args) > 1:
            try:
                others = dumps((args[1:], kwargs), PLAIN_FORMAT)
            except ValueError:
                others = _NOT_PLAIN
            if others is _NOT_PLAIN:
                if not contract.takes_options:  # There may be another tensor.
                    return call_through_layers(routes, args, kwargs)
                x, checked = routes.checked_route(args, kwargs)
                return checked.run(x, args, kwargs)
        route = known((x.shape, checks_strides and x.stride(), x.dtype, x.device, others))
        if route is None:
            return routes.run(args, kwargs)
        if route.values is None:
            return route.function(*args, **kwargs) if others else route.function(x)
        return route.function(x, *route.values)

    # Dynamo limits the compilations of each code object, so the ops must not share one.
    call.__code__ = call.__code__.replace(co_name=op)
    call.__name__, call.__qualname__ = op, f"{op}{_PICKLED}{impl or ''}".replace(".", _PICKLED_DOT)
    signature = contract.bind if contract.takes_options else contract.fallback
    call.__wrapped__ = signature  # type: ignore[attr-defined]
    # Threads may get here together, and pickle needs them to agree on one function.
    return _published.setdefault((op, impl, preferred), call)


def __getattr__(name: str) -> Callable[..., Any]:
    """pickle looks a function up by its qualified name, so a model that holds one can be saved."""
    op, marked, impl = name.replace(_PICKLED_DOT, ".").partition(_PICKLED)
    if not marked:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return get(op, impl=impl or None)


def forget() -> None:
    """Makes the next `get` look for plugins and the tuning file again."""
    for cache in installed, router, dispatcher:
        cache.cache_clear()
    prepared.clear()
    _published.clear()
