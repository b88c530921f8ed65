"""Contracts of `tril`, `triu` and their in-place forms. Implementations take `(x, diagonal)`."""

import functools

import torch
from torch import Tensor

from registry.ops.arguments import check_tensor, integer
from registry.records import Derivative, Forward, Op, Options


def _bind(op: str, input: Tensor, diagonal: int = 0) -> tuple[Tensor, Options]:
    check_tensor(op, input)
    if input.ndim < 2:
        raise RuntimeError(f"{op}: the input must have at least 2 dimensions, but has {input.ndim}")
    return input, (("diagonal", integer(op, "diagonal", diagonal)),)


def _bind_in_place(op: str, input: Tensor, diagonal: int = 0) -> tuple[Tensor, Options]:
    bound = _bind(op, input, diagonal)
    if input.layout == torch.strided and not input.is_contiguous():
        if _overlaps_itself(input.shape, input.stride()):
            raise RuntimeError(
                f"{op}: more than one element of the input refers to a single memory location; "
                "clone() it first"
            )
    return bound


@functools.lru_cache(1024)
def _overlaps_itself(shape: tuple[int, ...], strides: tuple[int, ...]) -> bool:
    axes = sorted((stride, size) for stride, size in zip(strides, shape, strict=True) if size > 1)
    count, span, interleaved = 1, 1, 0
    for position, (stride, size) in enumerate(axes, 1):
        if stride < span:
            interleaved = position
        count, span = count * size, span + (size - 1) * stride
        if count > span:
            return True
    # An axis that steps over all the faster ones causes no overlap. The others are enumerated.
    offsets = torch.zeros(1, dtype=torch.int64, device="cpu")
    for stride, size in axes[:interleaved]:
        offsets = (offsets[:, None] + stride * torch.arange(size, device="cpu")).flatten()
    return len(offsets.unique()) < len(offsets)


def _backward(forward: Forward, gradient: Tensor) -> Tensor:
    return forward.get(forward.op)(gradient, **forward.options)


def _ops(name: str) -> tuple[Op, Op]:
    in_place = f"{name}_"
    bind, bind_in_place = (
        functools.partial(_bind, name),
        functools.partial(_bind_in_place, in_place),
    )
    return (
        Op(name, bind, getattr(torch, name), Derivative(_backward), takes_options=True),
        Op(in_place, bind_in_place, getattr(Tensor, in_place), takes_options=True),
    )


OPS = (*_ops("tril"), *_ops("triu"))
