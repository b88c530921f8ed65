"""Keeps a kernel's results in the autograd graph."""

from collections.abc import Callable
from typing import Any, NoReturn

import torch


class _NoDerivative(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, op: str, tensor: torch.Tensor, compute: Callable[[], Any]) -> Any:
        ctx.op = op
        return compute()

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> NoReturn:
        raise NotImplementedError(f"the derivative for {ctx.op!r} is not implemented")


def without_derivative(op: str, tensor: torch.Tensor, compute: Callable[[], Any]) -> Any:
    """`compute()`, made to raise in a backward pass instead of silently dropping the gradient."""
    return _NoDerivative.apply(op, tensor, compute)
