"""The backward passes of upsampling, as one gather: no atomics, and the same bits every run.

An input pixel's readers form a window of consecutive outputs along each axis. The kernel walks down
the gradient's rows, sums each row over the windows in width and depth, and shares that sum between
the one or two input rows that the row was blended from.
"""

from typing import Any, NamedTuple

import triton.language as tl
from triton import cdiv, next_power_of_2
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from ops_resample.mapping import (
    Mapping,
    first_reader,
    locate,
    mappings,
    most_readers,
    position_dtype,
    unchanged,
    weight_of,
)
from ops_resample.walk import Place, Walk, operands, place, plan_walk
from registry.launch import Plan
from registry.launch.indexing import prefetch, store_rounded, tile, widen
from registry.launch.strided import Indexing, Planned, Strided
from registry.ops.resampling import Resize
from registry.records import ByLayout


class Tuning(NamedTuple):
    warps: int = 4
    loads_per_thread: int = 4
    """Entries of one row."""
    rows_at_once: int = 4
    """Rows whose loads are in flight together."""
    rows_ahead: int = 0
    """How far ahead of its loads a thread prefetches."""
    longest_strip: int = 32
    most_columns: int = 6
    """Of a window, for one thread. Wider windows are spread over threads."""
    most_threads: int = 32
    most_taps: int = 16
    """Of a window's columns in all its layers, for one thread."""
    narrow: int = 256
    """Threads that walk down narrow rows write parts of cache lines. Below this many bytes in a
    row, times the taps of a pixel, they walk through the depth or from image to image instead."""
    low: int = 2
    """So they do for this few rows, which would not repay the search for their taps."""
    stack_items: int = 1024
    """See `plan_walk`."""


# Overlapping 16-bit taps leave few bytes in flight. Elsewhere prefetching can cost a third.
_FOR_NARROW_TAPS = Tuning(loads_per_thread=16, rows_at_once=2, rows_ahead=4)


class Window(NamedTuple):
    """The taps whose weights stay in registers: `layers` x `columns` for each of `threads`."""

    layers: Any
    columns: Any
    threads: Any
    column_groups: int
    groups: int | None
    """A larger window takes a loop over this many groups of taps."""


@gluon.jit
def _weights(
    here: Place,
    layer: gl.tensor,
    column: gl.tensor,
    depth: Mapping | None,
    width: Mapping,
    window: Window,
    LINEAR: gl.constexpr,
    FLOAT: gl.constexpr,
) -> tuple[gl.tensor, gl.tuple]:
    """The offset in row 0 of the group of taps that starts here, and their weights."""
    offset = here.source + column * width.stride
    if depth is not None:
        offset += layer * depth.stride
    weights = ()  # type: tuple[Any, ...]
    for deep in gl.static_range(window.layers):
        for wide in gl.static_range(window.columns):
            weight = weight_of(here.column, column + wide * window.threads, width, LINEAR, FLOAT)
            if depth is not None:
                weight *= weight_of(here.layer, layer + deep, depth, LINEAR, FLOAT)
            weights = weights + (weight,)
    return offset, weights


@gluon.jit
def _weighted_sum(
    start: gl.tensor,
    weights: gl.tuple,
    depth: Mapping | None,
    width: Mapping,
    window: Window,
    INDEX: gl.constexpr,
) -> gl.tensor:
    LANES: gl.constexpr = start.shape[2]
    total = 0.0
    for deep in gl.static_range(window.layers):
        for wide in gl.static_range(window.columns):
            weight = weights[deep * window.columns + wide]
            source = start + gl.cast(width.stride, INDEX) * (wide * window.threads * LANES)
            term = widen(gl.load(source, weight != 0, 0.0)) * weight
            total = term if deep + wide == 0 else total + term
        if depth is not None:
            start += gl.cast(depth.stride, INDEX) * LANES
    return total


@gluon.jit
def _finish_rows(
    target: gl.tensor,
    walk: Walk,
    here: Place,
    row: gl.tensor,
    until: gl.tensor,
    upper: gl.tensor,
    lower: gl.tensor,
) -> tuple[gl.tensor, gl.tensor, gl.tensor]:
    """Stores the rows before `until`. `upper` holds the sums for `row`, `lower` for the next."""
    while row < until:
        if row >= here.first:
            down = (row * walk.row_items.value).to(gl.int64) * target.shape[2]
            store_rounded(target + down, gl.sum(upper, 1, keep_dims=True), here.live)
        row, upper, lower = row + 1, lower, gl.zeros_like(lower)
    return row, upper, lower


@gluon.jit
def _gather(
    grad: gl.tensor,
    out: gl.tensor,
    walk: Walk,
    depth: Mapping | None,
    height: Mapping,
    width: Mapping,
    window: Window,
    ITEMS: gl.constexpr,
    LANES: gl.constexpr,
    ROWS: gl.constexpr,
    AHEAD: gl.constexpr,
    LINEAR: gl.constexpr,
    FLOAT: gl.constexpr,
    INDEX: gl.constexpr,
) -> None:
    item, thread, lane = tile(ITEMS, window.threads, LANES, 1, window.threads)
    here = place(walk, item, lane, True, INDEX)
    layer, column = here.layer, first_reader(here.column, width, LINEAR, FLOAT) + thread
    if depth is not None:
        layer = first_reader(here.layer, depth, LINEAR, FLOAT)
    offset, weights = _weights(here, layer, column, depth, width, window, LINEAR, FLOAT)
    source, target = grad + (offset * LANES + lane), out + (here.target * LANES + lane)

    reader = first_reader(here.first, height, LINEAR, FLOAT)
    end = first_reader(here.last, height, False, FLOAT)
    row = here.first - 1
    SUM: gl.constexpr = gl.float64 if grad.dtype.element_ty == gl.float64 else gl.float32
    upper = gl.zeros_like(offset + lane).to(SUM)
    lower = upper
    while reader < end:
        sums = ()  # type: tuple[Any, ...]
        for step in gl.static_range(ROWS):
            if AHEAD:
                ahead = gl.minimum(reader + step + AHEAD, end - 1)
                prefetch(grad + (offset + ahead * height.stride) * LANES)
            down = (gl.minimum(reader + step, end - 1) * height.stride).to(gl.int64) * LANES
            sums = sums + (_weighted_sum(source + down, weights, depth, width, window, INDEX),)
        for step in gl.static_range(ROWS):
            if reader < end:
                total = sums[step]
                if window.groups is not None:
                    for group in range(1, window.groups):
                        deeper = group // window.column_groups * window.layers
                        wider = group % window.column_groups * window.columns * window.threads
                        far, far_weights = _weights(
                            here,
                            layer + deeper,
                            column + wider,
                            depth,
                            width,
                            window,
                            LINEAR,
                            FLOAT,
                        )
                        start = grad + ((far + reader * height.stride) * LANES + lane)
                        total += _weighted_sum(start, far_weights, depth, width, window, INDEX)
                top, downward = locate(reader, height, LINEAR, FLOAT)
                row, upper, lower = _finish_rows(target, walk, here, row, top, upper, lower)
                upper += (1 - downward) * total
                lower = gl.where(downward == 0, lower, lower + downward * total)
            reader += 1
    _finish_rows(target, walk, here, row, here.last, upper, lower)


def _window(depth: Mapping | None, width: Mapping, linear: bool, tuning: Tuning) -> Window:
    deep, wide = most_readers(depth, linear) if depth else 1, most_readers(width, linear)
    threads = min(next_power_of_2(cdiv(wide, tuning.most_columns)), tuning.most_threads)
    columns = min(cdiv(wide, threads), tuning.most_columns)
    layers = min(deep, tuning.most_taps // columns)
    column_groups = cdiv(wide, columns * threads)
    groups = column_groups * cdiv(deep, layers)
    constants = tl.constexpr(layers), tl.constexpr(columns), tl.constexpr(threads)
    return Window(*constants, column_groups, groups if groups > 1 else None)


def plan_backward(
    plan: Plan, grad: Strided, resize: Resize, linear: bool, variant: bool, tuning: Tuning | None
) -> list[Strided]:
    tensors = operands(plan, grad, resize.input)
    out, dtype = tensors.target, grad.data.dtype
    if not out.numel:
        return [out]
    has_narrow_taps = linear and dtype.itemsize == 2 and not tensors.channels_last
    tuning = tuning or (_FOR_NARROW_TAPS if has_narrow_taps else Tuning())
    depth, height, width = mappings(resize, linear, variant, dtype, tensors.source.strides)
    if resize.input[-1] == resize.output[-1] == 1:
        # The axis of length 1 goes first, so that threads can share a long window on the next.
        depth, height, width = depth and width, depth or width, height
        tensors = tensors._replace(target=out._replace(shape=(*out.shape[:2], 1, *out.shape[2:-1])))
    rows, columns = tensors.target.shape[-2:]
    row_bytes = columns * (out.shape[1] if tensors.channels_last else 1) * dtype.itemsize
    taps, stack_items = most_readers(height, linear) * most_readers(width, linear), None
    if taps <= tuning.most_taps and (row_bytes * taps < tuning.narrow or rows <= tuning.low):
        stack_items, depth, height = tuning.stack_items, height, depth
    window, lanes = _window(depth, width, linear, tuning), tensors.packed or 1
    loads = window.layers.value * window.columns.value * lanes
    per_thread = max(tuning.loads_per_thread // next_power_of_2(loads), 1)
    items = 32 * tuning.warps // window.threads.value * per_thread
    indexing = Indexing(grad, out)
    programs, walk = plan_walk(
        plan, tensors, indexing, lanes, items, tuning.longest_strip, stack_items
    )
    plan.launch(
        _gather,
        programs,
        grad.data,
        out.data,
        walk,
        depth,
        height or unchanged(walk.rows, walk.planes[-1].stride),
        width,
        window,
        ITEMS=items,
        LANES=lanes,
        ROWS=tuning.rows_at_once,
        AHEAD=0 if plan.hardware.interpreted else tuning.rows_ahead,
        LINEAR=linear,
        FLOAT=position_dtype(dtype, linear),
        INDEX=indexing.dtype,
        num_warps=tuning.warps,
    )
    return [out]


_run = Planned(plan_backward)


def backward(linear: bool, tuning: Tuning | None = None) -> ByLayout:
    return ByLayout(lambda x, resize, variant: _run.for_layout(x, resize, linear, variant, tuning))


bilinear, nearest = backward(True), backward(False)
