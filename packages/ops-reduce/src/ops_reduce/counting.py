"""`unique` without a sort: count each value in a table, then number the bins that are in use.

Integer atomics give the same sums in any order, but they are the slow part, and those on one cache
line take turns. So:

- Where the range is small, an atomic counts a pair of entries, in a square table whose row and
  column sums add up to the counts.
- The table is kept in several copies, and neighbouring values lie on different lines.
- A program counts a few of its own values by comparison. A frequent value is then likely to cost
  one atomic for the whole program.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from triton import cdiv
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from registry.launch import Plan
from registry.launch.indexing import divide, offset_of, own_vectors
from registry.launch.strided import Divisor, Indexing, Planned, Strided, result

_ITEMS = 2048
_COMPARED = 8
# All the copies together stay within a small share of the L2 cache.
_MOST_COUNTERS = 2**21
_MOST_COPIES = 256
_LINE = gl.constexpr(32)


class Table(NamedTuple):
    """Copies of (line, counter) tables. Key k is counter k // lines of line k % lines."""

    copies: int
    lines: Divisor
    bins: int


@gluon.jit
def _bins(
    x: gl.tensor, bounds: gl.tensor, axes: gl.tuple, item: gl.tensor, count: gl.tensor
) -> gl.tensor:
    """Each entry's distance from the lowest value, or -1 past the end."""
    values = gl.load(x + offset_of(item, axes), item < count)
    distance = values.to(gl.int64) - gl.load(bounds).to(gl.int64)
    return gl.where(item < count, distance.to(item.dtype), -1)


@gluon.jit
def _counters(
    x: gl.tensor,
    bounds: gl.tensor,
    axes: gl.tuple,
    item: gl.tensor,
    count: gl.tensor,
    table: Table,
    PAIRED: gl.constexpr,
) -> gl.tensor:
    """Where each item is counted, or -1. An entry without a partner is paired with bin 0."""
    items = count - count // 2 if PAIRED else count
    key = _bins(x, bounds, axes, item, items)
    if PAIRED:
        key = key * table.bins + gl.maximum(_bins(x, bounds, axes, item + items, count), 0)
    within_line, line = divide(gl.maximum(key, 0), table.lines)
    return gl.where(key < 0, -1, line * _LINE + within_line)


@gluon.jit
def _count(
    x: gl.tensor,
    bounds: gl.tensor,
    counts: gl.tensor,
    axes: gl.tuple,
    count: gl.tensor,
    table: Table,
    PAIRED: gl.constexpr,
    COMPARED: gl.constexpr,
    ITEMS: gl.constexpr,
    INDEX: gl.constexpr,
) -> None:
    item, _ = own_vectors(ITEMS, 1, INDEX)
    program = gl.program_id(0).to(INDEX)
    counts += program % table.copies * table.lines.value * _LINE
    uncounted = _counters(x, bounds, axes, item, count, table, PAIRED)
    chosen = ()  # type: tuple[gl.tensor, ...]
    for sample in gl.static_range(COMPARED):
        sampled = program * ITEMS + sample * (ITEMS // COMPARED + 1)
        chosen = chosen + (_counters(x, bounds, axes, sampled, count, table, PAIRED),)
    for sample in gl.static_range(COMPARED):
        equal = (uncounted == chosen[sample]) & (chosen[sample] >= 0)
        matches = gl.sum(gl.sum(gl.sum(equal.to(gl.int32), 2), 1), 0)
        gl.atomic_add(counts + chosen[sample], matches, matches > 0, sem="relaxed")
        uncounted = gl.where(equal, -1, uncounted)
    gl.atomic_add(counts + uncounted, gl.zeros_like(uncounted) + 1, uncounted >= 0, sem="relaxed")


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


def plan_counts(
    plan: Plan, x: Strided, counter: torch.dtype, copies: int, bins: int, paired: bool
) -> list[Strided]:
    # The table can have twice as many counters as there are entries.
    indexing = Indexing(x, words=2)
    lines = (bins * bins if paired else bins) // _LINE.value
    plan.launch(
        _count,
        cdiv(x.numel, _ITEMS * (1 + paired)),
        x.numbers,
        plan.tensor(x.numbers.dtype),
        plan.tensor(counter),
        indexing.axes(x, range(len(x.shape))),
        x.numel,
        Table(copies, indexing.divisor(lines), bins),
        PAIRED=paired,
        COMPARED=_COMPARED,
        ITEMS=_ITEMS,
        INDEX=indexing.dtype,
    )
    return []


def plan_inverse(plan: Plan, x: Strided, counter: torch.dtype) -> list[Strided]:
    indexing, pointers = (
        Indexing(x),
        (x.numbers, plan.tensor(x.numbers.dtype), plan.tensor(counter)),
    )
    inverse, axes = result(plan, x.shape, torch.int64), indexing.axes(x, range(len(x.shape)))
    programs = cdiv(x.numel, _ITEMS)
    plan.launch(_look_up, programs, *pointers, inverse.data, axes, x.numel, _ITEMS, indexing.dtype)
    return [inverse]


_fill_table, _inverse = Planned(plan_counts), Planned(plan_inverse)


def _counts(x: Tensor, bounds: Tensor, counter: torch.dtype, bins: int) -> Tensor:
    """How often each of `bins` values occurs. That is a power of two, and fills whole lines."""
    counters = min(x.numel(), _MOST_COUNTERS)
    paired = bins * bins <= counters
    keys = bins * bins if paired else bins
    copies = min(max(counters // keys, 1), _MOST_COPIES)
    table = x.new_zeros((copies, keys // _LINE.value, _LINE.value), dtype=counter)
    _fill_table(x, counter, copies, bins, paired, extra=(bounds, table))
    counts = table.mT.sum(0).flatten()
    if paired:
        pairs = counts.view(bins, bins)
        counts = pairs.sum(0) + pairs.sum(1)
        if x.numel() % 2:
            counts[0] -= 1
    return counts


def unique_by_counting(
    x: Tensor, bounds: Tensor, lowest: int, bins: int, inverse: bool
) -> tuple[Tensor, Tensor | None, Tensor]:
    """`bounds` starts with `lowest`, on the device. The values lie within `bins` of it."""
    x, counter = x.resolve_neg(), torch.int32 if x.numel() < 2**31 else torch.int64
    counts = _counts(x, bounds, counter, 1 << (max(bins, _LINE.value) - 1).bit_length())
    in_use = counts != 0
    bins_in_use = in_use.cumsum(0, dtype=counter)
    # This waits for the GPU, so it comes first: what follows is launched behind the long pass.
    used = in_use.nonzero()[:, 0]
    ranks = _inverse(x, counter, extra=(bounds, bins_in_use))[0] if inverse else None
    return (used + lowest).to(x.dtype), ranks, counts[used]
