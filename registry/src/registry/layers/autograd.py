"""Keeps a kernel's results in the autograd graph, in forward mode and under `torch.func`."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils._pytree import tree_flatten, tree_unflatten

from registry.calls import Call
from registry.layers.detection import transforms_active, unpack_dual
from registry.layers.folding import map_over_first_dimension
from registry.records import NOT_DIFFERENTIABLE, Derivative, Forward


@dataclass(slots=True)
class _Node:
    """What the autograd functions know beside their tensors."""

    call: Call
    compute: Callable[..., Any]
    options: dict[str, Any]
    ran: str | None
    structure: Any = None
    """Of the results, which autograd wants as a flat tuple. None stands for a single tensor."""

    @property
    def derivative(self) -> Derivative:
        return self.call.contract.derivative or NOT_DIFFERENTIABLE

    def flatten(self, results: Any) -> tuple[Tensor, ...]:
        tensors = [results]
        if not isinstance(results, Tensor):
            tensors, self.structure = tree_flatten(results)
        return tuple(tensors)

    def evaluate(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        # Autograd would forbid changing a result in place if it were a view.
        return tuple(x.detach() if x._is_view() else x for x in self.flatten(self.compute(*inputs)))

    def to_save(self, inputs: Sequence[Tensor], results: Sequence[Tensor]) -> list[Tensor]:
        saves_input = self.derivative.saves_input
        if callable(saves_input):
            saves_input = saves_input(self.call.by_name())
        return [
            *(inputs if saves_input else ()),
            *(results if self.derivative.saves_results else ()),
        ]

    def backward(
        self, shape: torch.Size, saved: Sequence[Tensor], gradients: Sequence[Tensor | None]
    ) -> tuple[Tensor | None, ...]:
        """A gradient for each input."""
        call, get = self.call, functools.partial(self.call.get_alike, ran=self.ran)
        forward = Forward(call.contract.name, shape, self.options, (*saved,), get, call.by_name())
        with torch._C._DisableAutocast():
            result = self.derivative.backward(forward, *gradients)
        return result if self.derivative.every_tensor else (result, *[None] * len(call.slots[1:]))


def _remember(ctx: Any, node: _Node, inputs: Sequence[Tensor], results: Sequence[Tensor]) -> None:
    ctx.node, ctx.shape = node, inputs[0].shape
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*node.to_save(inputs, results))
    ctx.save_for_forward(*inputs, *results)


def _allocated(x: Tensor | None) -> Tensor | None:
    """A slice of autograd's zeros without memory has an address, and would reach a kernel."""
    return x.new_zeros(x.shape) if x is not None and x._is_zerotensor() else x


class _Kernel(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, node: _Node, *inputs: Tensor) -> tuple[Tensor, ...]:
        results = node.evaluate(inputs)
        _remember(ctx, node, inputs, results)
        return results

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        if all(gradient is None for gradient in gradients):
            return (None,) * len(ctx.needs_input_grad)
        return None, *ctx.node.backward(ctx.shape, ctx.saved_tensors, [*map(_allocated, gradients)])

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Tensor | None) -> tuple[Tensor | None, ...]:
        # torch switches forward mode off in here, which would make an outer `jvp` return zeros.
        with forward_ad._set_fwd_grad_enabled(True):
            primals = [unpack_dual(x).primal for x in ctx.saved_tensors]
            inputs, results = primals[: len(tangents)], primals[len(tangents) :]
            try:
                return _transpose_backward(ctx.node, inputs, results, tangents)
            except BaseException:
                # The results refer to their own node, and torch lets go of them only on success.
                ctx.saved_for_forward = None
                raise


def _transpose_backward(
    node: _Node, inputs: list[Tensor], results: list[Tensor], tangents: Sequence[Tensor | None]
) -> tuple[Tensor | None, ...]:
    """A backward pass is linear in its gradients, so its own backward pass is forward mode."""
    saved = node.to_save(inputs, results)
    given = {place: tangent for place, tangent in enumerate(tangents) if tangent is not None}

    def backward(seeds: dict[int, Tensor]) -> dict[int, Tensor | None]:
        gradients = node.backward(inputs[0].shape, saved, [*map(seeds.get, range(len(results)))])
        return {place: gradients[place] for place in given}

    zeros = {
        place: torch.zeros_like(result)
        for place, result in enumerate(results)
        if result.is_floating_point() or result.is_complex()
    }
    with torch._C._DisableAutocast():
        (pushed,) = torch.func.vjp(backward, zeros)[1](given)
    return tuple(map(pushed.get, range(len(results))))


class _TransformedKernel(_Kernel):
    """The form that `torch.func` needs. torch takes several times as long to apply it."""

    @staticmethod
    def forward(node: _Node, *inputs: Tensor) -> tuple[Tensor, ...]:  # type: ignore[override]
        return node.evaluate(inputs)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        _remember(ctx, inputs[0], inputs[1:], output)

    @staticmethod
    def vmap(
        info: Any, in_dims: tuple[Any, ...], node: _Node, *inputs: Tensor
    ) -> tuple[tuple[Tensor, ...], int]:
        stacks = [
            x.expand(info.batch_size, *x.shape) if dim is None else x.movedim(dim, 0)
            for x, dim in zip(inputs, in_dims[1:], strict=True)
        ]
        return node.flatten(map_over_first_dimension(node.call, node.options, stacks)), 0


def differentiably(
    call: Call,
    options: dict[str, Any],
    compute: Callable[..., Any],
    inputs: Sequence[Tensor],
    ran: str | None = None,
) -> Any:
    """`compute(*inputs)`, with the derivative and the batching rule of the call's op."""
    node = _Node(call, compute, options, ran)
    function = _TransformedKernel if transforms_active() else _Kernel
    results = function.apply(node, *inputs)
    return results[0] if node.structure is None else tree_unflatten(results, node.structure)
