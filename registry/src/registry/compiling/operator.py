"""`torch.ops.registry.call`: a registry call, as tracers and dispatch modes see it."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._subclasses import FakeTensorMode
from torch.overrides import has_torch_function
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from registry.calls import Call
from registry.compiling.encoding import Size, decode, encode
from registry.compiling.skipping import never_compiled
from registry.layers.autograd import differentiably
from registry.layers.detection import PLAIN, have_tangents, is_bare, is_intercepted
from registry.routing import remember

_SCHEMA = "(Tensor[] tensors, SymInt[] sizes, str call) -> Tensor[]"
_library = torch.library.Library("registry", "DEF")

_TENSORS = frozenset(PLAIN)
_Run = Callable[[list[Tensor]], list[Tensor]]

prepared: dict[Any, _Run] = {}
_structures: dict[str, Any] = {}
"""The operator returns a flat list. Its kernels leave the structure of several results here."""


def as_operator(call: Call, tensors: Sequence[Tensor]) -> tuple[Any, tuple[Any, ...]]:
    """The operator that makes the call, and its arguments."""
    overloads = torch.ops.registry.call
    overload = overloads.waiting if call.contract.waits else overloads.default
    return overload, (list(tensors), *encode(call))


def through_operator(call: Call, *tensors: Tensor) -> Any:
    overload, arguments = as_operator(call, tensors)
    results, structure = overload(*arguments), _structures.get(arguments[-1])
    return results[0] if structure is None else tree_unflatten(results, structure)


def _flattened(results: Any, text: str) -> list[Tensor]:
    if isinstance(results, Tensor):
        return [results]
    tensors, _structures[text] = tree_flatten(results)
    return tensors


def _fake_kernel(tensors: list[Tensor], sizes: list[Size], text: str) -> list[Tensor]:
    call = decode(sizes, text)
    rule = call.contract.empty_results or call.contract.fallback
    with torch._C._DisableAutocast():
        return _flattened(call.apply(rule, tensors), text)


@never_compiled
def _kernel(tensors: list[Tensor], sizes: list[Size], text: str) -> list[Tensor]:
    key: tuple[Any, ...] = text, *sizes
    for x in tensors:
        key += x.shape, x.stride(), x.dtype, x.device
    run = prepared.get(key) or remember(prepared, key, _prepare(tensors, sizes, text))
    return run(tensors)


def _prepare(tensors: list[Tensor], sizes: list[Size], text: str) -> _Run:
    """Compiled code relies on the shape rule's strides, whichever implementation runs."""
    call = decode(sizes, text)
    if call.contract.sizes_depend_on_values:
        return lambda tensors: [x.contiguous() for x in _flattened(call.run(*tensors), text)]
    layouts = [(x.shape, x.stride(), x.dtype, x.device) for x in tensors]
    with FakeTensorMode():
        fakes = [
            torch.empty_strided(shape, strides, dtype=dtype, device=device)
            for shape, strides, dtype, device in layouts
        ]
        promised = [result.stride() for result in _fake_kernel(fakes, sizes, text)]
    route = call.router.checked_route(*call.arguments(tensors))[1].for_layout(tensors[0])
    function, values = route.function, route.values

    def run(tensors: list[Tensor]) -> list[Tensor]:
        results = call.run(*tensors) if values is None else function(tensors[0], *values)
        if isinstance(results, Tensor):
            return [_with_strides(results, promised[0])]
        is_flat = isinstance(results, tuple) and _TENSORS.issuperset(map(type, results))
        return list(map(_with_strides, results if is_flat else tree_leaves(results), promised))

    return run


def _with_strides(x: Tensor, strides: tuple[int, ...]) -> Tensor:
    if x.stride() == strides:
        return x
    if all(size < 2 or a == b for size, a, b in zip(x.shape, x.stride(), strides, strict=True)):
        return x.as_strided(x.shape, strides)
    return x.new_empty_strided(x.shape, strides).copy_(x)


@never_compiled
def _as_a_fresh_call(tensors: list[Tensor], sizes: list[Size], text: str) -> list[Tensor]:
    """A recorded graph may run under `torch.func` or in forward mode, which the layers handle."""
    return _flattened(decode(sizes, text).repeat(*tensors), text)


@never_compiled
def _autograd_kernel(
    overload: Any, keys: Any, tensors: list[Tensor], sizes: list[Size], text: str
) -> list[Tensor]:
    def below(*inputs: Tensor) -> list[Tensor]:
        with torch._C._AutoDispatchBelowAutograd():
            return overload.redispatch(keys & torch._C._after_autograd_keyset, inputs, sizes, text)

    if have_tangents(tensors):
        return _as_a_fresh_call(tensors, sizes, text)
    if not (torch.is_grad_enabled() and any(x.requires_grad for x in tensors)):
        return below(*tensors)
    call = decode(sizes, text)
    return differentiably(call, call.options(tensors), below, tensors)


@never_compiled
def _shortcut(
    dispatch: Callable[..., Any], tensors: list[Tensor], sizes: list[Size], text: str
) -> list[Tensor]:
    """A compiled graph's plain calls skip the dispatcher, which would double their overhead."""
    if all(map(is_bare, tensors)) and not (is_intercepted() or has_torch_function(tensors)):
        return _kernel(tensors, sizes, text)
    return dispatch(tensors, sizes, text)


def _define(overload: str, *tags: torch.Tag) -> None:
    name = "call" if overload == "default" else f"call.{overload}"
    _library.define(name + _SCHEMA, tags=(torch.Tag.pt2_compliant_tag, *tags))
    _library.impl(name, _kernel, "CompositeExplicitAutograd")
    operator = getattr(torch.ops.registry.call, overload)
    autograd = functools.partial(_autograd_kernel, operator)
    _library.impl(name, autograd, "Autograd", with_keyset=True)
    operator._op = functools.partial(_shortcut, operator._op)
    _library.impl(name, _as_a_fresh_call, "FuncTorchDynamicLayerFrontMode")
    torch.library.register_fake(f"registry::{name}", _fake_kernel, lib=_library)


_define("default")
_define("waiting", torch.Tag.cudagraph_unsafe)
