"""Peels the outermost layer off a call, and starts again with what is left."""

import functools
from typing import Any

import torch
from torch import Tensor

from registry.calls import Call, split
from registry.compiling.operator import through_operator
from registry.hardware import describe
from registry.layers.autograd import differentiably
from registry.layers.detection import (
    are_differentiated,
    have_tangents,
    is_bare,
    is_compiled,
    is_dtensor,
    is_intercepted,
    is_traced,
    transforms_active,
    why_unreadable,
)
from registry.layers.dtensors import solve_where_they_lie
from registry.plugins import FALLBACK, installed
from registry.records import Options, Problem
from registry.routing import Route, Router
from registry.selection import cannot_differentiate, select


def call_through_layers(router: Router, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    contract = router.contract
    x, options = contract.bind(*args, **kwargs)
    bare = is_bare(x) if contract.takes_options else _all_bare(*args, *kwargs.values())
    if bare and not is_intercepted():
        return router.choose(x, options).run(x, args, kwargs)
    call, tensors = split(router, x, args, kwargs)
    distributed = any(map(is_dtensor, tensors))
    # Symbolic sizes, or a batch that is still to be folded in, put off the selection.
    deferred = transforms_active() or is_traced(tensors)
    needs_gradient = are_differentiated(tensors)
    if deferred and not distributed and _compiler_does_better(router, x, options, needs_gradient):
        return call.apply(contract.fallback, tensors)
    if contract.out_of_place and (distributed or deferred or (needs_gradient and router.impl)):
        return x.copy_(call.get_alike(contract.out_of_place)(*args, **kwargs))
    if distributed:
        return solve_where_they_lie(call, dict(options), tensors)
    unreadable = why_unreadable(call, tensors)
    if deferred:
        return _select_later(call, options, tensors, needs_gradient, unreadable)
    route = router.choose(x, options, needs_gradient, unreadable)
    if not needs_gradient or route.name == FALLBACK:
        return route.run(x, args, kwargs)
    compute = functools.partial(_run_chosen, call, route)
    return differentiably(call, dict(options), compute, tensors, route.name)


def _all_bare(*values: Any) -> bool:
    for value in values:
        if isinstance(value, Tensor):
            if not is_bare(value):
                return False
        elif isinstance(value, (list, tuple)) and not _all_bare(*value):
            return False
    return True


def _compiler_does_better(router: Router, x: Tensor, options: Options, gradient: bool) -> bool:
    contract = router.contract
    if not (contract.traces_fallback and is_compiled()) or router.impl or router.preferred:
        return False
    # A graph could only copy a kernel's result over the tensor.
    if contract.out_of_place:
        return True
    if any(isinstance(size, torch.SymInt) for size in (*x.shape, *dict(options).values())):
        return False
    problem = Problem(tuple(x.shape), x.dtype, describe(x.device), options, gradient)
    return select(installed(), contract.name, problem, None).winner == FALLBACK


def _run_chosen(call: Call, route: Route, *tensors: Tensor) -> Any:
    return route.run(tensors[0], *call.arguments(tensors))


def _select_later(
    call: Call, options: Options, tensors: list[Tensor], needs_gradient: bool, objection: str | None
) -> Any:
    contract, x = call.contract, tensors[0]
    if needs_gradient or objection:
        hardware = describe(x.device)
        problem = Problem(tuple(x.shape), x.dtype, hardware, options, needs_gradient)
        objection = objection or cannot_differentiate(contract, problem)
        call.router.check_forced(problem, objection)
        if objection or (not contract.derivative and call.router.impl in (None, FALLBACK)):
            return call.apply(contract.fallback, tensors)
    if transforms_active() or have_tangents(tensors):
        return differentiably(call, dict(options), functools.partial(_unwrapped, call), tensors)
    return through_operator(call, *tensors)


def _unwrapped(call: Call, *tensors: Tensor) -> Any:
    """Below the last transform, where autograd is off."""
    return call.repeat(*(x.detach() for x in tensors))
