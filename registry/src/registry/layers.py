"""Peels off what stands between a call and its kernel: DTensor, `torch.func`, tracing, autograd."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C._functorch import TransformType, get_interpreter_stack
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.autograd import forward_ad

from registry.autograd import differentiably
from registry.calls import Call, split
from registry.compiling.operator import through_operator
from registry.dtensors import is_dtensor, solve_where_they_lie
from registry.hardware import describe
from registry.plugins import FALLBACK
from registry.records import Op, Options, Problem
from registry.routing import Route, Router
from registry.selection import cannot_differentiate

transforms_active = torch._C._are_functorch_transforms_active
dispatch_modes = torch._C._len_torch_dispatch_stack
has_storage = torch._C._has_storage

_TRACED = (FakeTensor, FunctionalTensor)
PLAIN = (Tensor, torch.nn.Parameter)


def is_bare(x: Tensor) -> bool:
    """Nothing in the tensor itself keeps a call from going straight to a kernel."""
    return type(x) in PLAIN and has_storage(x) and not (x.requires_grad and torch.is_grad_enabled())


def is_intercepted() -> bool:
    """Something in the thread's state may want to see a call."""
    return bool(transforms_active() or dispatch_modes() or forward_ad._current_level >= 0)


def call_through_layers(router: Router, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    contract = router.contract
    x, options = contract.bind(*args, **kwargs)
    if is_bare(x) and not is_intercepted():
        if contract.takes_options or _all_bare(*args, *kwargs.values()):
            route = router.choose(x.shape, x.dtype, x.device, options, False, None)
            return route.run(x, args, kwargs)
    call, tensors = split(router, x, args, kwargs)
    distributed = any(map(is_dtensor, tensors))
    # Symbolic sizes, or a batch that is still to be folded in, put off the selection.
    deferred = transforms_active() or _is_traced(tensors)
    needs_gradient = are_differentiated(tensors)
    if contract.out_of_place and (distributed or deferred or (needs_gradient and router.impl)):
        return x.copy_(call.get_alike(contract.out_of_place)(*args, **kwargs))
    if distributed:
        return solve_where_they_lie(call, dict(options), tensors)
    unreadable = why_unreadable(contract, tensors)
    if deferred:
        return _select_later(call, options, tensors, needs_gradient, unreadable)
    route = router.choose(x.shape, x.dtype, x.device, options, needs_gradient, unreadable)
    if not needs_gradient or route.name == FALLBACK:
        return route.run(x, args, kwargs)
    compute = functools.partial(_run_chosen, call, route)
    return differentiably(call, dict(options), compute, tensors, route.name)


def _all_bare(*values: Any) -> bool:
    for value in values:  # noqa: SIM110 (a generator would double the time)
        if isinstance(value, Tensor) and not is_bare(value):
            return False
    return True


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
    if transforms_active() or _have_tangents(tensors):
        return differentiably(call, dict(options), functools.partial(_unwrapped, call), tensors)
    return through_operator(call, *tensors)


def _unwrapped(call: Call, *tensors: Tensor) -> Any:
    """Below the last transform, where autograd is off."""
    return call.repeat(*(x.detach() for x in tensors))


def _is_traced(tensors: Sequence[Tensor]) -> bool:
    return dispatch_modes() > 0 or any(isinstance(x, _TRACED) for x in tensors)


def _transforms() -> set[TransformType]:
    return {level.key() for level in get_interpreter_stack() or ()}


def _have_tangents(tensors: Sequence[Tensor]) -> bool:
    if forward_ad._current_level < 0 or not torch._C._is_fwd_grad_enabled():
        return False
    # `gradcheck` batches gradients with torch's older vmap, which has no tangents to unpack.
    return any(has_storage(x) and forward_ad.unpack_dual(x).tangent is not None for x in tensors)


def are_differentiated(tensors: Sequence[Tensor]) -> bool:
    if transforms_active():
        # Under `vmap` alone, the question comes again once the batch is folded in.
        return bool(_transforms() - {TransformType.Vmap})
    backward = torch.is_grad_enabled() and any(x.requires_grad for x in tensors)
    return backward or _have_tangents(tensors)


def why_unreadable(contract: Op, tensors: Sequence[Tensor]) -> str | None:
    """Why no plugin can be handed these tensors, even with every layer peeled off."""
    if tensors[1:] and not (contract.derivative and contract.derivative.every_tensor):
        if are_differentiated(tensors[1:]):
            return "differentiates only with respect to its first tensor"
    if transforms_active():
        functionalized = TransformType.Functionalize in _transforms()
        return "does not run under torch.func.functionalize" if functionalized else None
    for x in tensors:
        if not has_storage(x):
            return "needs a dense tensor with memory of its own"
        if type(x) is not Tensor and not (isinstance(x, _TRACED) or is_dtensor(x)):
            if type(x).__torch_dispatch__ is not Tensor.__torch_dispatch__:
                return f"needs a plain tensor, not {type(x).__name__}"
    return None
