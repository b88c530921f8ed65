"""`unique` of a few floats in one launch: a sort, then searches of the sorted values."""

import triton
import triton.language as tl
from torch import Tensor

from ops_reduce.found import Found, plan_results, trimmed
from registry.launch import Plan
from registry.launch.indexing import store_rounded, widen
from registry.launch.strided import Planned, Strided

_BLOCKS = (256, 1024, 4096)
LARGEST = _BLOCKS[-1]


@triton.jit
def _sorted(x: tl.tensor) -> tl.tensor:
    """NaN last. With the negative ones' magnitudes flipped, floats sort as integers do."""
    BITS: tl.constexpr = tl.int64 if x.dtype == tl.float64 else tl.int32
    MAGNITUDE: tl.constexpr = 2**63 - 1 if x.dtype == tl.float64 else 2**31 - 1
    keys = tl.where(x == x, x.to(BITS, bitcast=True), MAGNITUDE)
    keys = tl.sort(tl.where(keys < 0, keys ^ MAGNITUDE, keys))
    return tl.where(keys < 0, keys ^ MAGNITUDE, keys).to(x.dtype, bitcast=True)


@triton.jit
def _last_up_to(values: tl.tensor, x: tl.tensor) -> tl.tensor:
    """The last position of each x among the sorted values."""
    found, bit = tl.zeros(x.shape, tl.int32), x.shape[0] // 2
    while bit > 0:
        found += tl.where(tl.gather(values, found + bit, 0) <= x, bit, 0)
        bit = bit // 2
    return found


@triton.jit
def _unique(
    source: tl.tensor,
    total: tl.tensor,
    unique: tl.tensor,
    inverse: tl.tensor | None,
    counts: tl.tensor | None,
    count: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    position = tl.arange(0, BLOCK)
    live = position < count
    x = tl.where(live, widen(tl.load(source + position, live)), float("nan"))
    values = _sorted(x)
    before = tl.gather(values, tl.maximum(position - 1, 0), 0)
    starts = live & ((position == 0) | (values != before))
    run = tl.cumsum(starts.to(tl.int32), 0) - 1
    tl.store(total, tl.max(run) + 1)
    store_rounded(unique + run, values, starts)
    if counts is not None:
        length = tl.where(values == values, _last_up_to(values, values) + 1 - position, 1)
        tl.store(counts + run, length, starts)
    if inverse is not None:
        # Each NaN is a run of its own. They keep their order, and the padding comes last.
        is_nan = (x != x).to(tl.int32)
        among_nans = BLOCK - tl.sum(is_nan) + tl.cumsum(is_nan, 0) - 1
        place = tl.where(x == x, _last_up_to(values, x), among_nans)
        tl.store(inverse + position, tl.gather(run, place, 0), live)


def plan_unique(plan: Plan, x: Strided, inverse: bool, counts: bool) -> list[Strided]:
    found = plan_results(plan, x, inverse, counts)
    block = next(block for block in _BLOCKS if block >= x.numel)
    pointers = x.data, *(each and each.data for each in found)
    plan.launch(_unique, 1, *pointers, x.numel, block, num_warps=4 if block == 256 else 16)
    return [*filter(None, found)]


_run = Planned(plan_unique)


def unique_in_registers(x: Tensor, inverse: bool, counts: bool) -> Found:
    return trimmed(_run(x.contiguous(), inverse, counts), inverse, counts)
