"""Contracts of `tril`, `triu` and their in-place forms. Implementations take `(x, diagonal)`."""

import functools

import torch
from torch import Tensor

from registry.ops import aten
from registry.ops.arguments import cached_if_plain, check_tensor, integer
from registry.records import Batching, Derivative, Forward, Op, Options, trials_in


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


@cached_if_plain
def _overlaps_itself(shape: tuple[int, ...], strides: tuple[int, ...]) -> bool:
    axes = sorted((stride, size) for stride, size in zip(strides, shape, strict=True) if size > 1)
    count, span, interleaved = 1, 1, 0
    for position, (stride, size) in enumerate(axes, 1):
        if stride < span:
            interleaved = position
        count, span = count * size, span + (size - 1) * stride
        if count > span:
            return True
    if not interleaved:
        return False
    # An axis that steps over all the faster ones causes no overlap. The others are enumerated.
    offsets = torch.zeros(1, dtype=torch.int64, device="cpu")
    for stride, size in axes[:interleaved]:
        offsets = (offsets[:, None] + stride * torch.arange(size, device="cpu")).flatten()
    return len(offsets.unique()) < len(offsets)


def _backward(forward: Forward, gradient: Tensor) -> Tensor:
    return forward.get(forward.op)(gradient, **forward.options)


def _ops(name: str) -> tuple[Op, Op]:
    in_place, trials = f"{name}_", trials_in("registry.tuning.trials", "triangles")
    return (
        Op(
            name,
            functools.partial(_bind, name),
            getattr(torch, name),
            Derivative(_backward),
            takes_options=True,
            batching=Batching(lambda rank, options: rank - 2),
            empty_results=lambda x, diagonal: x.new_empty(x.shape),
            checks_strides=False,
            traces_fallback=True,
            replaces=aten.same_arguments(name, name, "out"),
            trials=trials,
        ),
        Op(
            in_place,
            functools.partial(_bind_in_place, in_place),
            getattr(Tensor, in_place),
            takes_options=True,
            traces_fallback=True,
            out_of_place=name,
            replaces=aten.same_arguments(in_place, in_place, None),
            trials=trials,
        ),
    )


OPS = (*_ops("tril"), *_ops("triu"))
