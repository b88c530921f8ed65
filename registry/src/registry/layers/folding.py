"""Makes one call out of many equal ones, by the op's `Batching`."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_map, tree_unflatten

from registry.calls import Call
from registry.records import Op


def batch_dimensions(contract: Op, rank: int, options: dict[str, Any]) -> int | None:
    """How many leading dimensions count independent problems. None if the op takes no batch."""
    return contract.batching.dimensions(rank, options) if contract.batching else None


def call_on_batch(
    call: Call,
    options: dict[str, Any],
    tensors: Sequence[Tensor],
    before: int,
    now: int,
    finish: Callable[[Tensor, bool], Tensor],
) -> Any:
    """The call on tensors that have `now` other batch dimensions in place of `before`.

    `finish` gets each result, and whether it has those dimensions.
    """
    batching = call.contract.batching
    if batching and batching.arguments:
        batch = tuple(tensors[0].shape[:now])
        results = call.function(*tensors, **batching.arguments(options, before, batch))
    else:
        results = call.repeat(*tensors)
    shared = batching.shared_results(options) if batching else ()
    flat, structure = tree_flatten(results)
    return tree_unflatten([finish(x, k not in shared) for k, x in enumerate(flat)], structure)


def map_over_first_dimension(call: Call, options: dict[str, Any], stacks: Sequence[Tensor]) -> Any:
    """The call's results for each `stack[i]`, stacked. `options` are those of one such call."""
    batching, length = call.contract.batching, stacks[0].shape[0]
    count = batch_dimensions(call.contract, stacks[0].ndim - 1, options)
    if batching is None or count is None:
        return _map_without_batching(call, stacks)
    if batching.fixed_rank:
        sizes, merged = stacks[0].shape[:2], [x.flatten(0, 1) for x in stacks]
        return call_on_batch(
            call, options, merged, count, count, lambda x, _: x.unflatten(0, sizes)
        )

    def stacked(result: Tensor, batched: bool) -> Tensor:
        return result if batched else result.expand(length, *result.shape)

    return call_on_batch(call, options, stacks, count, count + 1, stacked)


def _map_without_batching(call: Call, stacks: Sequence[Tensor]) -> Any:
    if call.router.impl is None or not len(stacks[0]):
        return torch.vmap(lambda *tensors: call.apply(call.contract.fallback, tensors))(*stacks)
    results = [call.repeat(*tensors) for tensors in zip(*stacks, strict=True)]
    return tree_map(lambda *parts: torch.stack(parts), *results)
