"""Contracts of `trace`, `var`, `std`, `var_mean` and `unique`.

Implementations of the variances take `(x, dims, correction, keepdim)`, with `dims` sorted and
counted from the front. Those of `unique` take all five of torch's arguments.
"""

import functools
import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from registry.ops import aten
from registry.ops.arguments import cached_if_plain, check_tensor, dimension, flag, several
from registry.records import (
    NOT_DIFFERENTIABLE,
    Batching,
    Derivative,
    Forward,
    Op,
    Options,
    trials_in,
)


def _bind_trace(input: Tensor) -> tuple[Tensor, Options]:
    check_tensor("trace", input)
    if input.ndim != 2:
        raise RuntimeError(f"trace: expected a matrix, but the input has {input.ndim} dimensions")
    return input, ()


def _trace_backward(forward: Forward, gradient: Tensor) -> Tensor:
    result = gradient.new_zeros(forward.shape)
    result.diagonal().add_(gradient)
    return result


def _bind_variance(
    op: str,
    input: Tensor,
    dim: int | Sequence[int] | None = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, Options]:
    check_tensor(op, input)
    if not (input.is_floating_point() or input.is_complex()):
        raise RuntimeError(f"{op}: needs a floating point or complex input, not {input.dtype}")
    if isinstance(dim, bool) and unbiased is None:  # torch's `var(input, unbiased)`
        dim, unbiased = None, dim
    dims = () if dim is None else several(dim)
    return input, _variance_options(op, input.ndim, unbiased, keepdim, correction, *dims)


@cached_if_plain
def _variance_options(
    op: str, rank: int, unbiased: Any, keepdim: Any, correction: Any, *dims: Any
) -> Options:
    if unbiased is not None:
        if correction is not None:
            raise TypeError(f"{op}: give either unbiased or correction, not both")
        correction = flag(op, "unbiased", unbiased)
    if not isinstance(correction, numbers.Real | torch.SymInt | torch.SymFloat | None):
        raise TypeError(f"{op}: correction must be a number, not {type(correction).__name__}")
    chosen = [dimension(op, dim, rank) for dim in dims]
    if len(set(chosen)) < len(chosen):
        raise RuntimeError(f"{op}: a dimension appears multiple times in dim={dims}")
    return (
        ("dim", tuple(dim for dim in range(rank) if dim in chosen or not chosen)),
        ("correction", 1.0 if correction is None else float(correction)),
        ("keepdim", flag(op, "keepdim", keepdim)),
    )


def _torch_variance(
    function: Callable[..., Any], x: Tensor, dims: tuple[int, ...], correction: float, keepdim: bool
) -> Any:
    return function(x, dims, correction=correction, keepdim=keepdim)


def _variance_backward(
    forward: Forward, of_spread: Tensor | None, of_mean: Tensor | None = None
) -> Tensor:
    x, dims = forward.saved[0], forward.options["dim"]
    if not x.numel():
        return torch.zeros_like(x)
    count = math.prod(x.shape[dim] for dim in dims)
    freedom = count - forward.options["correction"]
    kept = reduced_shape(x.shape, dims, keepdim=True)
    # In 16 bits, a gradient divided by the count could vanish before it meets its deviation.
    wide = torch.promote_types(x.dtype, torch.float32)
    terms = []
    if of_spread is not None:
        # A mean is rounded to the data's magnitude, so the deviations are centred once more.
        slope = x.to(wide) - forward.get("var_mean")(x, dims, correction=0, keepdim=True)[1]
        slope = slope - slope.mean(dims, keepdim=True)
        if forward.op == "std":
            std = forward.saved[1].reshape(kept)
            slope = slope / std.masked_fill(std == 0, 1) / 2
        factor = 2 / freedom if freedom > 0 else math.inf
        terms.append(slope * (of_spread.reshape(kept).to(wide) * factor))
    if of_mean is not None:
        terms.append((of_mean.reshape(kept).to(wide) / count).expand_as(x))
    return functools.reduce(torch.add, terms).to(x.dtype)


def reduced_shape(shape: Sequence[int], dims: tuple[int, ...], keepdim: bool) -> list[int]:
    return [1 if d in dims else n for d, n in enumerate(shape) if keepdim or d not in dims]


def _empty_variance(
    op: str, x: Tensor, dims: tuple[int, ...], correction: float, keepdim: bool
) -> Any:
    shape = reduced_shape(x.shape, dims, keepdim)
    spread = x.new_empty(shape, dtype=x.dtype.to_real())
    return (spread, x.new_empty(shape)) if op == "var_mean" else spread


def _variance_arguments(options: dict[str, Any], count: int, batch: Any) -> dict[str, Any]:
    return options | {"dim": tuple(dim + len(batch) - count for dim in options["dim"])}


def _variance(name: str) -> Op:
    out = None if name == "var_mean" else "correction_out"
    return Op(
        name,
        functools.partial(_bind_variance, name),
        functools.partial(_torch_variance, getattr(torch, name)),
        Derivative(_variance_backward, saves_input=True, saves_results=name == "std"),
        takes_options=True,
        batching=Batching(
            lambda _, options: min(options["dim"], default=None), _variance_arguments
        ),
        empty_results=functools.partial(_empty_variance, name),
        replaces=aten.same_arguments(name, f"{name}.correction", out),
    )


def _bind_unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> tuple[Tensor, Options]:
    check_tensor("unique", input)
    return input, (
        ("sorted", flag("unique", "sorted", sorted)),
        ("return_inverse", bool(return_inverse)),
        ("return_counts", bool(return_counts)),
        ("dim", None if dim is None else dimension("unique", dim, input.ndim)),
    )


def _torch_unique(x: Tensor, sorted: bool, inverse: bool, counts: bool, dim: int | None) -> Any:
    """`torch.unique`, without the layers of Python that show in the time of a small call."""
    if dim is not None:
        return torch.unique(x, sorted, inverse, counts, dim)
    values, *extras = torch._unique2(x, sorted, inverse, counts)
    return (values, *extras[not inverse : 1 + counts]) if inverse or counts else values


def _empty_unique(x: Tensor, sorted: bool, inverse: bool, counts: bool, dim: int | None) -> Any:
    found = torch.library.get_ctx().new_dynamic_size() if x.numel() else 0
    shape = [found] if dim is None else [found if d == dim else n for d, n in enumerate(x.shape)]
    extras = [x.shape if dim is None else [x.shape[dim]]] * inverse + [[found]] * counts
    values, indices = x.new_empty(shape), [x.new_empty(e, dtype=torch.int64) for e in extras]
    return (values, *indices) if indices else values


OPS = (
    Op(
        "trace",
        _bind_trace,
        torch.trace,
        Derivative(_trace_backward),
        takes_options=True,
        checks_strides=False,
        traces_fallback=True,
        replaces=aten.same_arguments("trace", "trace", None),
        trials=trials_in("registry.tuning.trials", "traces"),
    ),
    *map(_variance, ("var", "std", "var_mean")),
    Op(
        "unique",
        _bind_unique,
        _torch_unique,
        NOT_DIFFERENTIABLE,
        takes_options=True,
        empty_results=_empty_unique,
        waits=True,
        sizes_depend_on_values=True,
        replaces=aten.UNIQUE,
        trials=trials_in("registry.tuning.trials", "unique_integers"),
    ),
)
