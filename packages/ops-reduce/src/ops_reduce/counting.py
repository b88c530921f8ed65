"""`unique` without a sort: count each value in a table, then number the bins that are in use.

Integer atomics give the same sums in any order. Those on one address take turns, so a small table
is kept in several copies, and a program counts a few of its own values by comparison: a frequent
value is then likely to cost one atomic for the whole program.
"""

import torch
from torch import Tensor
from triton import cdiv, next_power_of_2
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from registry.launch import Plan
from registry.launch.indexing import offset_of, own_vectors
from registry.launch.strided import Indexing, Strided, planned, result

_ITEMS = 2048
_WARPS = 4
_COMPARED = 8
# All the copies together stay within a small share of the L2 cache.
_MOST_COUNTERS = 2**20
_MOST_COPIES = 256


@gluon.jit
def _bins(
    x: gl.tensor, bounds: gl.tensor, axes: gl.tuple, item: gl.tensor, count: gl.tensor
) -> gl.tensor:
    """Each entry's distance from the lowest value, or -1 past the end."""
    values = gl.load(x + offset_of(item, axes), item < count)
    distance = values.to(gl.int64) - gl.load(bounds).to(gl.int64)
    return gl.where(item < count, distance.to(item.dtype), -1)


@gluon.jit
def _count(
    x: gl.tensor,
    bounds: gl.tensor,
    table: gl.tensor,
    axes: gl.tuple,
    count: gl.tensor,
    bins: gl.tensor,
    copies: gl.tensor,
    COMPARED: gl.constexpr,
    ITEMS: gl.constexpr,
    INDEX: gl.constexpr,
) -> None:
    item, _ = own_vectors(ITEMS, 1, INDEX)
    program = gl.program_id(0).to(INDEX)
    table += program % copies * bins
    uncounted = _bins(x, bounds, axes, item, count)
    for sample in gl.static_range(COMPARED):
        chosen = _bins(x, bounds, axes, program * ITEMS + sample * (ITEMS // COMPARED + 1), count)
        matches = gl.sum(gl.sum(gl.sum((uncounted == chosen).to(gl.int32), 2), 1), 0)
        gl.atomic_add(table + chosen, matches, (chosen >= 0) & (matches > 0), sem="relaxed")
        uncounted = gl.where(uncounted == chosen, -1, uncounted)
    gl.atomic_add(table + uncounted, gl.zeros_like(uncounted) + 1, uncounted >= 0, sem="relaxed")


@gluon.jit
def _look_up(
    x: gl.tensor,
    bounds: gl.tensor,
    bins_in_use: gl.tensor,
    inverse: gl.tensor,
    axes: gl.tuple,
    count: gl.tensor,
    ITEMS: gl.constexpr,
    INDEX: gl.constexpr,
) -> None:
    """`bins_in_use` is a running count, which includes each bin itself."""
    item, _ = own_vectors(ITEMS, 1, INDEX)
    rank = gl.load(bins_in_use + _bins(x, bounds, axes, item, count), item < count) - 1
    gl.store(inverse + item, rank, item < count)


def plan_table_pass(
    plan: Plan, x: Strided, counter: torch.dtype, table_shape: tuple[int, int] | None
) -> list[Strided]:
    """Counts into a table of that shape or, without a shape, looks the inverse up in a table."""
    indexing = Indexing(x)
    pointers = x.numbers, plan.tensor(x.numbers.dtype), plan.tensor(counter)
    entries = indexing.axes(x, range(len(x.shape))), x.numel
    programs = cdiv(x.numel, _ITEMS)
    named = {"ITEMS": _ITEMS, "INDEX": indexing.dtype, "num_warps": _WARPS}
    if table_shape:
        copies, bins = table_shape
        plan.launch(_count, programs, *pointers, *entries, bins, copies, _COMPARED, **named)
        return []
    inverse = result(plan, x.shape, torch.int64)
    plan.launch(_look_up, programs, *pointers, inverse.data, *entries, **named)
    return [inverse]


_run = planned(plan_table_pass)


def unique_by_counting(
    x: Tensor, bounds: Tensor, lowest: int, bins: int, inverse: bool
) -> tuple[Tensor, Tensor | None, Tensor]:
    """`bounds` starts with `lowest`, on the device. The values lie within `bins` of it."""
    x = x.resolve_neg()
    counter = torch.int32 if x.numel() < 2**31 else torch.int64
    # Rounding up lets data with similar ranges share a plan.
    width = next_power_of_2(max(bins, 32))
    copies = max(min(_MOST_COUNTERS // width, _MOST_COPIES, x.numel() // _ITEMS), 1)
    table = x.new_zeros((copies, width), dtype=counter)
    _run(x, counter, (copies, width), extra=(bounds, table))
    counts = table[:, :bins].sum(0)
    in_use = counts != 0
    ranks = None
    if inverse:
        (ranks,) = _run(x, counter, None, extra=(bounds, in_use.cumsum(0, dtype=counter)))
    used = in_use.nonzero()[:, 0]
    return (used + lowest).to(x.dtype), ranks, counts[used]
