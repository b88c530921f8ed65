"""Runs a call on DTensors: each rank solves the problems that it holds."""

import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor
from torch.utils._pytree import tree_map

from registry.calls import Call
from registry.layers.detection import is_dtensor
from registry.layers.folding import batch_dimensions, call_on_batch


def solve_where_they_lie(call: Call, options: dict[str, Any], tensors: Sequence[Any]) -> Any:
    """Shards of batch dimensions stay in place. Any other placement is gathered first."""
    from torch.distributed.tensor import DTensor, Replicate, Shard

    if not all(map(is_dtensor, tensors)):
        raise RuntimeError(f"{call.contract.name}: got a mix of DTensor and torch.Tensor arguments")
    x, mesh = tensors[0], tensors[0].device_mesh
    count = batch_dimensions(call.contract, x.ndim, options) or 0
    whole = [Replicate()] * mesh.ndim
    placements = [p if type(p) is Shard and p.dim < count else Replicate() for p in x.placements]

    def distributed(local: Tensor, batched: bool = False) -> Tensor:
        if not batched:
            return DTensor.from_local(local, mesh, whole)
        # Shards may be uneven, so the local sizes do not tell the global ones.
        shape = x.shape[:count] + local.shape[count:]
        strides = (*(math.prod(shape[dim + 1 :]) for dim in range(count)), *local.stride()[count:])
        return DTensor.from_local(local, mesh, placements, shape=shape, stride=strides)

    shards = [tensor.redistribute(mesh, placements).to_local() for tensor in tensors]
    if placements == whole:
        return tree_map(distributed, call.repeat(*shards))
    return call_on_batch(call, options, shards, count, count, distributed)
