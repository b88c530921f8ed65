"""Contracts of the upsampling ops, of their backward passes and of `unfold_backward`.

Implementations of an upsampling op take `(x, resize, variant)` and those of its backward pass
`(grad, resize, variant)`, where `variant` is `align_corners` or `exact`. Each of the two is linear
and the transpose of the other, so they differentiate each other to any order.
"""

import functools
import numbers
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format

from registry.ops import aten
from registry.ops.arguments import (
    SEQUENCES,
    cached_if_plain,
    check_tensor,
    dimension,
    flag,
    integer,
    several,
)
from registry.records import Batching, Derivative, Forward, Op, Options

Size = int | Sequence[int] | None
Scale = float | Sequence[float] | None

_VARIANTS = {
    "upsample_bilinear2d": "align_corners",
    "upsample_nearest2d": "exact",
    "upsample_nearest3d": "exact",
}


class Resize(NamedTuple):
    """The shapes of a forward pass, and its scale factors if it was given any."""

    input: tuple[int, ...]
    output: tuple[int, ...]
    scales: tuple[float, ...] | None


def _options(op: str, shape: Sequence[int], size: Size, scale: Scale, variant: bool) -> Options:
    if (size is None) == (scale is None):
        raise ValueError(f"{op}: give exactly one of size and scale_factor")
    given = scale if size is None else size
    # The cache tells 2 from 2.0 only among its arguments, not inside one.
    if isinstance(given, SEQUENCES):
        return _checked_options(op, shape, size is None, variant, False, *given)
    return _checked_options(op, shape, size is None, variant, True, given)


@cached_if_plain
def _checked_options(
    op: str, shape: tuple[int, ...], scaled: bool, variant: Any, for_all: bool, *given: Any
) -> Options:
    axes = 3 if "3d" in op else 2
    given *= axes if for_all else 1
    if len(shape) != axes + 2:
        raise RuntimeError(f"{op}: the input must have {axes + 2} dimensions, not {len(shape)}")
    if len(given) != axes:
        raise ValueError(f"{op}: size or scale_factor must have {axes} entries, not {len(given)}")
    if not scaled:
        scales, size = None, [integer(op, "size", extent) for extent in given]
    elif all(isinstance(scale, numbers.Real | torch.SymInt | torch.SymFloat) for scale in given):
        scales = tuple(map(float, given))
        pairs = zip(shape[2:], scales, strict=True)
        size = [torch.sym_int(n * scale) if abs(scale) < 2**63 else 0 for n, scale in pairs]
    else:
        raise TypeError(f"{op}: scale_factor must be numbers, not {given}")
    resize = Resize(tuple(shape), (*shape[:2], *size), scales)
    if any(extent < 1 for extent in (*shape[1:], *size)):
        raise RuntimeError(
            f"{op}: all sizes but the batch's must be greater than 0, "
            f"but the input is {resize.input} and the output {resize.output}"
        )
    name = _VARIANTS[op.removesuffix("_backward")]
    return ("resize", resize), (name, flag(op, name, variant))


def _bind_bilinear(
    op: str, x: Tensor, size: Size = None, scale_factor: Scale = None, align_corners: bool = False
) -> tuple[Tensor, Options]:
    check_tensor(op, x)
    return x, _options(op, x.shape, size, scale_factor, align_corners)


def _bind_nearest(
    op: str, x: Tensor, size: Size = None, scale_factor: Scale = None, *, exact: bool = False
) -> tuple[Tensor, Options]:
    check_tensor(op, x)
    return x, _options(op, x.shape, size, scale_factor, exact)


def _bind_bilinear_backward(
    op: str,
    grad: Tensor,
    input_sizes: Sequence[int],
    size: Size = None,
    scale_factor: Scale = None,
    align_corners: bool = False,
) -> tuple[Tensor, Options]:
    check_tensor(op, grad)
    options = _options(op, _sizes(op, input_sizes), size, scale_factor, align_corners)
    _check_gradient(op, grad, options[0][1].output)
    return grad, options


def _bind_nearest_backward(
    op: str,
    grad: Tensor,
    input_sizes: Sequence[int],
    size: Size = None,
    scale_factor: Scale = None,
    *,
    exact: bool = False,
) -> tuple[Tensor, Options]:
    return _bind_bilinear_backward(op, grad, input_sizes, size, scale_factor, exact)


def _sizes(op: str, sizes: Sequence[int]) -> tuple[int, ...]:
    if type(sizes) is torch.Size:
        return sizes
    return tuple(integer(op, "input_sizes", size) for size in several(sizes))


def _check_gradient(op: str, grad: Tensor, shape: tuple[int, ...]) -> None:
    if grad.shape != shape:
        raise RuntimeError(f"{op}: grad must have the shape {shape}, but has {tuple(grad.shape)}")


@functools.lru_cache(1024)
def _in_torch(op: str, resize: Resize, variant: bool) -> tuple[Any, tuple[Any, ...]]:
    """torch's function, and its arguments after the tensor."""
    size, corners = resize.output[2:], (variant,) if "bilinear" in op else ()
    if variant and not corners:
        op = "_" + op.replace("nearest", "nearest_exact")
    if op.endswith("_backward"):
        arguments = size, resize.input, *corners, *(resize.scales or ())
        return getattr(torch.ops.aten, op).default, arguments
    # The forward passes have Python bindings, which are quicker to call than an operator.
    # Given the scales alone, a trace holds for other sizes too.
    return getattr(torch._C._nn, op), (None if resize.scales else size, *corners, resize.scales)


def _torch_resize(op: str, x: Tensor, resize: Resize, variant: bool) -> Tensor:
    # A tracer's sizes cannot be hashed.
    find = _in_torch if type(x) is Tensor else _in_torch.__wrapped__
    function, arguments = find(op, resize, variant)
    if not torch._C._is_any_autocast_enabled():
        return function(x, *arguments)
    # Autocast would make the result's dtype depend on which implementation is selected.
    with torch._C._DisableAutocast():
        return function(x, *arguments)


def _empty_resized(op: str, x: Tensor, resize: Resize, variant: bool) -> Tensor:
    shape = resize.input if op.endswith("_backward") else resize.output
    return torch.empty(
        shape, dtype=x.dtype, device=x.device, memory_format=suggest_memory_format(x)
    )


def _resize_arguments(
    op: str, options: dict[str, Any], count: int = 0, batch: tuple[int, ...] = ()
) -> dict[str, Any]:
    """The keywords with which `op` gets these options."""
    arguments = dict(options)
    resize = arguments.pop("resize")
    if op.endswith("_backward"):
        arguments["input_sizes"] = (*batch, *resize.input[count:])
    scaled = {"scale_factor": resize.scales}
    return arguments | (scaled if resize.scales else {"size": resize.output[2:]})


def _transposed_resize(forward: Forward, gradient: Tensor) -> Tensor:
    op = forward.op
    op = op.removesuffix("_backward") if op.endswith("_backward") else f"{op}_backward"
    return forward.get(op)(gradient, **_resize_arguments(op, forward.options))


def _resize_op(name: str, bind: Callable[..., tuple[Tensor, Options]]) -> Op:
    arguments = functools.partial(_resize_arguments, name)
    return Op(
        name,
        functools.partial(bind, name),
        functools.partial(_torch_resize, name),
        Derivative(_transposed_resize),
        takes_options=True,
        batching=Batching(lambda rank, options: 1, arguments, fixed_rank=True),
        empty_results=functools.partial(_empty_resized, name),
        replaces=aten.resizing(name),
    )


def _bind_unfold_backward(
    grad: Tensor, input_sizes: Sequence[int], dim: int, size: int, step: int
) -> tuple[Tensor, Options]:
    check_tensor("unfold_backward", grad)
    shape, options = _windows(dim, size, step, *several(input_sizes))
    _check_gradient("unfold_backward", grad, shape)
    return grad, options


@cached_if_plain
def _windows(dim: Any, size: Any, step: Any, *input_sizes: Any) -> tuple[tuple[int, ...], Options]:
    """The shape of `x.unfold(dim, size, step)`, and the options of its backward pass."""
    op = "unfold_backward"
    sizes, size, step = (
        _sizes(op, input_sizes),
        integer(op, "size", size),
        integer(op, "step", step),
    )
    dim = dimension(op, dim, len(sizes))
    if step < 1:
        raise ValueError(f"{op}: step must be greater than 0, but is {step}")
    if any(extent < 0 for extent in sizes):
        raise RuntimeError(f"{op}: input_sizes has a negative dimension: {sizes}")
    length = sizes[dim] if sizes else 1
    if not 0 <= size <= length:
        raise RuntimeError(f"{op}: size must be from 0 to the length {length}, but is {size}")
    shape = [(length - size) // step + 1 if d == dim else n for d, n in enumerate(sizes)]
    return (*shape, size), (("input_sizes", sizes), ("dim", dim), ("size", size), ("step", step))


def _unfold(forward: Forward, gradient: Tensor) -> Tensor:
    return gradient.unfold(*(forward.options[name] for name in ("dim", "size", "step")))


def _before_the_windows(rank: int, options: dict[str, Any]) -> int | None:
    return options["dim"] if options["input_sizes"] else None


def _unfold_arguments(options: dict[str, Any], count: int, batch: Any) -> dict[str, Any]:
    return options | {"input_sizes": (*batch, *options["input_sizes"][count:]), "dim": len(batch)}


OPS = (
    _resize_op("upsample_bilinear2d", _bind_bilinear),
    _resize_op("upsample_nearest2d", _bind_nearest),
    _resize_op("upsample_nearest3d", _bind_nearest),
    _resize_op("upsample_bilinear2d_backward", _bind_bilinear_backward),
    _resize_op("upsample_nearest2d_backward", _bind_nearest_backward),
    _resize_op("upsample_nearest3d_backward", _bind_nearest_backward),
    Op(
        "unfold_backward",
        _bind_unfold_backward,
        torch.ops.aten.unfold_backward.default,
        Derivative(_unfold),
        takes_options=True,
        batching=Batching(_before_the_windows, _unfold_arguments),
        empty_results=lambda grad, input_sizes, dim, size, step: grad.new_empty(input_sizes),
        replaces=aten.same_arguments("unfold_backward", "unfold_backward", None),
    ),
)
