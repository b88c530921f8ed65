"""Keeps a kernel's results in the autograd graph."""

from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch.utils._pytree import tree_flatten, tree_unflatten


class _NoDerivative(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, op: str, tensor: torch.Tensor, results: list[Any]) -> tuple[Any, ...]:
        ctx.op = op
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> NoReturn:
        raise NotImplementedError(f"the derivative for {ctx.op!r} is not implemented")


def without_derivative(op: str, tensor: torch.Tensor, compute: Callable[[], Any]) -> Any:
    """`compute()`, made to raise in a backward pass instead of silently dropping the gradient."""
    with torch.no_grad():
        results, structure = tree_flatten(compute())
    return tree_unflatten(_NoDerivative.apply(op, tensor, results), structure)
