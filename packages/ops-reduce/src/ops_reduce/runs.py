"""`unique` by sorting: each run of equal values in the sorted data is one result.

NaN equals nothing, so each NaN is a run of its own, as in torch.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from registry.launch import Plan
from registry.launch.indexing import widen
from registry.launch.strided import Strided, planned, result

_BLOCK = 1024


@triton.jit
def _run_starts(
    x: tl.tensor, count: tl.tensor, BLOCK: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """This program's positions, their values, and whether a run starts at each."""
    position = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    live = position < count
    values, before = tl.load(x + position, live), tl.load(x + position - 1, live & (position > 0))
    return position, values, live & ((position == 0) | (widen(values) != widen(before)))


@triton.jit
def _count_runs(x: tl.tensor, runs: tl.tensor, count: tl.tensor, BLOCK: tl.constexpr) -> None:
    _, _, starts = _run_starts(x, count, BLOCK)
    tl.store(runs + tl.program_id(0), tl.sum(starts.to(tl.int32)))


@triton.jit
def _write_runs(
    x: tl.tensor,
    order: tl.tensor,
    runs_so_far: tl.tensor,
    unique: tl.tensor,
    edges: tl.tensor | None,
    inverse: tl.tensor | None,
    count: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """`runs_so_far` includes each block's own. Run i covers `edges[i]` up to `edges[i + 1]`."""
    position, values, starts = _run_starts(x, count, BLOCK)
    earlier = tl.load(runs_so_far + tl.program_id(0) - 1, tl.program_id(0) > 0, 0)
    run = earlier + tl.cumsum(starts.to(tl.int32), 0) - 1
    tl.store(unique + run, values, starts)
    if edges is not None:
        tl.store(edges + run, position, starts)
        tl.store(edges + run + 1, position + 1, position == count - 1)
    if inverse is not None:
        tl.store(inverse + tl.load(order + position, position < count), run, position < count)


def plan_count(plan: Plan, x: Strided) -> list[Strided]:
    blocks = triton.cdiv(x.numel, _BLOCK)
    runs = result(plan, (blocks,), torch.int64)
    plan.launch(_count_runs, blocks, x.data, runs.data, x.numel, _BLOCK)
    return [runs]


def plan_write(plan: Plan, x: Strided, counts: bool, inverse: bool) -> list[Strided]:
    order, runs_so_far = plan.tensor(torch.int64), plan.tensor(torch.int64)
    unique = plan.tensor(x.data.dtype)
    optional = [plan.tensor(torch.int64) if wanted else None for wanted in (counts, inverse)]
    pointers = x.data, order, runs_so_far, unique, *optional
    plan.launch(_write_runs, triton.cdiv(x.numel, _BLOCK), *pointers, x.numel, _BLOCK)
    return []


_count, _write = planned(plan_count), planned(plan_write)


def unique_by_sorting(
    x: Tensor, inverse: bool, counts: bool
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    values, order = x.flatten().sort()
    runs_so_far = _count(values)[0].cumsum(0)
    runs = int(runs_so_far[-1])
    unique = values.new_empty(runs)
    edges = order.new_empty(runs + 1) if counts else None
    ranks = order.new_empty(x.shape) if inverse else None
    optional = (tensor for tensor in (edges, ranks) if tensor is not None)
    _write(values, counts, inverse, extra=(order, runs_so_far, unique, *optional))
    return unique, ranks, None if edges is None else edges.diff()
