"""Keeps a kernel's results in the autograd graph."""

from typing import Any, NoReturn

import torch
from torch.utils._pytree import tree_flatten, tree_unflatten

from registry.records import Derivative, Forward


def _refuse(forward: Forward, *gradients: torch.Tensor | None) -> NoReturn:
    raise NotImplementedError(f"the derivative for {forward.op!r} is not implemented")


NOT_DIFFERENTIABLE = Derivative(_refuse)
"""For an op that torch does not differentiate either: plugins run, and a backward pass raises."""


class _Kernel(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: torch.Tensor, derivative: Derivative, forward: Forward, results: list[Any]
    ) -> tuple[Any, ...]:
        ctx.derivative, ctx.call = derivative, forward
        ctx.set_materialize_grads(False)
        if results[0] is x:
            ctx.mark_dirty(x)
        inputs = [x] if derivative.saves_input else []
        ctx.save_for_backward(*inputs, *(results if derivative.saves_results else []))
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor | None) -> tuple[Any, ...]:
        if all(gradient is None for gradient in gradients):
            return None, None, None, None
        forward = ctx.call._replace(saved=ctx.saved_tensors)
        return ctx.derivative.backward(forward, *gradients), None, None, None


def attach(derivative: Derivative, forward: Forward, x: torch.Tensor, results: Any) -> Any:
    """`results`, which were computed from `x` outside the graph, as part of it."""
    tensors, structure = tree_flatten(results)
    return tree_unflatten(_Kernel.apply(x, derivative, forward, tensors), structure)
