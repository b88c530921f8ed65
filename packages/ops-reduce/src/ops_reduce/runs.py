"""`unique` by sorting: each run of equal values in the sorted data is one result.

NaN equals nothing, so each NaN is a run of its own, as in torch.

The inverse is a scatter by a random permutation. Once it outgrows the L2 cache, each write costs a
read and a write of DRAM. So a large one takes two passes: the first files each (destination, run)
pair under the window that its destination lies in, and the second goes window by window. It
scatters into one 32-bit buffer, which stays in the cache, and copies that out in order.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ops_reduce.found import Found, plan_results, trimmed
from registry.launch import Plan
from registry.launch.device import follow_previous
from registry.launch.indexing import divide, widen
from registry.launch.strided import Divisor, Indexing, Planned, Strided

_BLOCK = 512
_WINDOWS = 8
SHORT_SCAN = 256, 4
"""Blocks at a time, and warps, for adding up the runs of few blocks."""
WINDOWED = range(2**22, 2**30)
"""The sizes that take two passes. A pair has 32 bits for each half."""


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
def _count_runs(
    x: tl.tensor,
    runs: tl.tensor,
    last_starts: tl.tensor,
    count: tl.tensor,
    BLOCK: tl.constexpr,
    CHAINED: tl.constexpr,
) -> None:
    follow_previous(CHAINED)
    position, _, starts = _run_starts(x, count, BLOCK)
    tl.store(runs + tl.program_id(0), tl.sum(starts.to(tl.int32)))
    tl.store(last_starts + tl.program_id(0), tl.max(tl.where(starts, position, 0)))


@triton.jit
def _later(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    return tl.maximum(x, y)


@triton.jit
def _accumulate(
    runs: tl.tensor,
    last_starts: tl.tensor,
    total: tl.tensor,
    filled: tl.tensor,
    blocks: tl.tensor,
    WINDOWS: tl.constexpr,
    BLOCK: tl.constexpr,
    CHAINED: tl.constexpr,
) -> None:
    """Makes each block's figures take in all the blocks before it."""
    follow_previous(CHAINED)
    so_far, latest = tl.full((), 0, tl.int64), tl.full((), 0, tl.int64)
    for first in range(0, blocks, BLOCK):
        block = first + tl.arange(0, BLOCK)
        live = block < blocks
        own, starts = tl.load(runs + block, live, 0), tl.load(last_starts + block, live, 0)
        sums = so_far + tl.cumsum(own.to(tl.int32), 0)
        starts = tl.maximum(tl.associative_scan(starts, 0, _later), latest)
        tl.store(runs + block, sums, live)
        tl.store(last_starts + block, starts, live)
        so_far, latest = tl.max(sums), tl.max(starts)
    tl.store(total, so_far)
    tl.store(filled + tl.arange(0, WINDOWS), 0)


@triton.jit
def _claim_slots(
    window: tl.tensor, live: tl.tensor, filled: tl.tensor, WINDOWS: tl.constexpr
) -> tl.tensor:
    """A free slot for each entry in its window. Which one does not affect the final result."""
    wanted = tl.histogram(window, WINDOWS, live)
    first = tl.atomic_add(filled + tl.arange(0, WINDOWS), wanted, sem="relaxed")
    # One scan numbers the entries of four windows, in the four 16-bit fields of an int64.
    field, number = (window % 4 * 16).to(tl.int64), tl.zeros_like(window)
    for group in tl.static_range(WINDOWS // 4):
        member = live & (window // 4 == group)
        so_far = tl.cumsum(member.to(tl.int64) << field, 0)
        number = tl.where(member, (so_far >> field).to(tl.int32) & 0xFFFF, number)
    return tl.gather(first, window, 0) + number - 1


@triton.jit
def _write_runs(
    x: tl.tensor,
    order: tl.tensor,
    runs_so_far: tl.tensor,
    open_runs: tl.tensor,
    unique: tl.tensor,
    inverse: tl.tensor | None,
    counts: tl.tensor | None,
    filled: tl.tensor | None,
    count: tl.tensor,
    windows: Divisor,
    WINDOWS: tl.constexpr,
    BLOCK: tl.constexpr,
    CHAINED: tl.constexpr,
) -> None:
    """`runs_so_far` includes each block's own. The last of them started at `open_runs`.

    Given `filled`, a count for each window, `inverse` receives the pairs for `_scatter`.
    """
    follow_previous(CHAINED)
    position, values, starts = _run_starts(x, count, BLOCK)
    earlier = tl.load(runs_so_far + tl.program_id(0) - 1, tl.program_id(0) > 0, 0)
    run = earlier + tl.cumsum(starts.to(tl.int32), 0) - 1
    tl.store(unique + run, values, starts)
    if counts is not None:
        own = tl.arange(0, BLOCK)
        start = tl.associative_scan(tl.where(starts, own, -1), 0, _later)
        carried = tl.load(open_runs + tl.program_id(0) - 1, tl.program_id(0) > 0, 0)
        following = tl.load(x + position + 1, position < count - 1)
        ends = (position == count - 1) | ((position < count) & (widen(values) != widen(following)))
        tl.store(counts + run, tl.where(start < 0, position - carried, own - start) + 1, ends)
    if inverse is not None:
        live = position < count
        destination = tl.load(order + position, live, 0)
        if filled is None:
            tl.store(inverse + destination, run, live)
        else:
            window, offset = divide(destination.to(tl.int32), windows)
            slot = window * windows.value + _claim_slots(window, live, filled, WINDOWS)
            tl.store(inverse + slot, offset.to(tl.int64) << 32 | run, live)


@triton.jit
def _scatter(
    pairs: tl.tensor,
    window: tl.tensor,
    count: tl.tensor,
    BLOCK: tl.constexpr,
    CHAINED: tl.constexpr,
) -> None:
    follow_previous(CHAINED)
    position = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    pair = tl.load(pairs + position, position < count, eviction_policy="evict_first")
    tl.store(window + (pair >> 32), pair.to(tl.int32), position < count)


@triton.jit
def _copy_out(
    window: tl.tensor,
    target: tl.tensor,
    count: tl.tensor,
    BLOCK: tl.constexpr,
    CHAINED: tl.constexpr,
) -> None:
    follow_previous(CHAINED)
    position = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    live = position < count
    tl.store(
        target + position, tl.load(window + position, live), live, eviction_policy="evict_first"
    )


def plan_runs(plan: Plan, x: Strided, inverse: bool, counts: bool, windowed: bool) -> list[Strided]:
    """Takes the sorted values and their order."""
    order, count = plan.tensor(torch.int64), x.numel
    found = plan_results(plan, x, inverse, counts)
    total, unique, ranks, lengths = (each and each.data for each in found)
    blocks, length = triton.cdiv(count, _BLOCK), triton.cdiv(count, _WINDOWS)
    figures = [plan.allocate(torch.int64, 1, blocks, 1).data for _ in range(2)]
    filled = plan.allocate(torch.int32, 1, _WINDOWS, 1).data
    plan.launch(_count_runs, blocks, x.data, *figures, count, _BLOCK)
    at_once, warps = SHORT_SCAN if blocks <= 512 else (4096, 16)
    plan.launch(_accumulate, 1, *figures, total, filled, blocks, _WINDOWS, at_once, num_warps=warps)
    pointers = x.data, order, *figures, unique, ranks, lengths, filled if windowed else None
    windows = Indexing(x).divisor(length)
    plan.launch(_write_runs, blocks, *pointers, count, windows, _WINDOWS, _BLOCK)
    if ranks and windowed:
        # A window's pairs rest in its own part of the inverse.
        window = plan.allocate(torch.int32, 1, length, 1).data
        for first in range(0, count, length):
            size = min(length, count - first)
            blocks = triton.cdiv(size, _BLOCK)
            plan.launch(_scatter, blocks, ranks + first, window, size, _BLOCK)
            plan.launch(_copy_out, blocks, window, ranks + first, size, _BLOCK)
    return [*filter(None, found)]


_run = Planned(plan_runs)


def unique_by_sorting(x: Tensor, inverse: bool, counts: bool) -> Found:
    values, order = x.flatten().sort()
    windowed = inverse and len(values) in WINDOWED
    results = _run(values.view(x.shape), inverse, counts, windowed, extra=(order,))
    return trimmed(results, inverse, counts)
