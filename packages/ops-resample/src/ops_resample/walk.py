"""How the upsampling kernels cover their result.

A thread owns a few vectors of one row and walks down a strip of rows. Everything that depends on
the column is then worked out once, and a row that was read serves all the rows that need it. The
vectors are numbered across the rows of all planes, so narrow and odd widths waste no threads.
"""

from typing import Any, NamedTuple

import torch
from torch._prims_common import suggest_memory_format
from triton import cdiv
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from registry.launch import Plan
from registry.launch.indexing import divide, offset_of
from registry.launch.strided import Axes, Axis, Divisor, Indexing, Strided, result

# Strips get shorter until there are this many programs for each multiprocessor.
_PROGRAMS_PER_MULTIPROCESSOR = 16
# Small images are stacked this deep, to leave threads enough to share.
_SHALLOW_STACK = 32


class Walk(NamedTuple):
    """The result as (plane, layer, row, column, channel). Only channels-last has channels here."""

    items: int
    """Vectors in one row of all the planes and layers."""
    row_items: Divisor
    rows: int
    strip_rows: int
    strips: Divisor
    layers: Divisor
    planes: Axes
    """In the source."""
    channels: Axis | None
    """In the source."""
    own_row: Divisor | None
    """`rows`, if the vectors are numbered across those too. A thread then does not walk."""
    width: Divisor | None
    """Of the slices, if the walk goes through the depth and takes each slice as one row."""
    stacks: Divisor | None
    """For images, the depth is a stack of `rows`. This many cover the last axis of `planes`."""


class Operands(NamedTuple):
    source: Strided
    """If `packed`, in vectors."""
    target: Strided
    channels_last: bool
    packed: int
    """The channels that both tensors hold in one vector, or 0 if the source must be gathered."""


def operands(plan: Plan, source: Strided, shape: tuple[int, ...]) -> Operands:
    """Adds a result in the source's memory format."""
    layout = suggest_memory_format(torch.empty_strided(source.shape, source.strides, device="meta"))
    target = result(plan, shape, source.data.dtype, layout)
    channels_last = layout != torch.contiguous_format
    lanes = source.lanes(1) if channels_last else 1
    return Operands(source.in_vectors(1, lanes), target, channels_last, lanes if lanes > 1 else 0)


def plan_walk(
    plan: Plan,
    tensors: Operands,
    indexing: Indexing,
    lanes: int,
    items: int,
    longest_strip: int | None,
    stack_items: int | None = None,
) -> tuple[int, Walk]:
    """The number of programs, each with `items` vectors of `lanes`, and their walk.

    Without `longest_strip`, each item has its own row. With `stack_items`, the walk goes through
    the depth, and images are stacked no deeper than leaves that many items.
    """
    source, target = tensors.source, tensors.target
    rows, columns = target.shape[-2:]
    layers, entries = target.shape[2] if len(target.shape) == 5 else 1, target.numel
    planes, channels, width, stacks = indexing.axes(source, (0, 1)), None, None, None
    if stack_items:
        layers, rows, columns, width = 1, layers, rows * columns, indexing.divisor(columns)
    if tensors.channels_last:
        planes, (channels,) = indexing.axes(source, (0,)), indexing.axes(source, (1,))
        columns *= target.shape[1]
    if stack_items and len(target.shape) == 4:
        images, deepest = planes[-1].size.value, max(entries // stack_items, 1)
        depth = images if images <= deepest else min(deepest, _SHALLOW_STACK)
        stacks = indexing.divisor(cdiv(images, depth))
        rows = cdiv(images, stacks.value)
        entries = entries // images * stacks.value * rows
    count = entries // (rows * lanes if longest_strip else lanes)
    tiles = cdiv(count, items)
    wanted = cdiv(_PROGRAMS_PER_MULTIPROCESSOR * plan.hardware.multiprocessors, tiles)
    strip_rows, own_row = rows, None
    if longest_strip:
        strip_rows = cdiv(rows, max(cdiv(rows, longest_strip), wanted))
    else:
        own_row = indexing.divisor(rows)
    strips = cdiv(rows, strip_rows)
    row_items, strip_count, layer_count = map(indexing.divisor, (columns // lanes, strips, layers))
    sizes = count, row_items, rows, strip_rows, strip_count, layer_count
    return tiles * strips, Walk(*sizes, planes, channels, own_row, width, stacks)


class Place(NamedTuple):
    """A tile's part of the walk."""

    first: Any
    last: Any
    """The strip is rows `first` to `last - 1`."""
    layer: Any
    column: Any
    source: Any
    """The offset of the plane and channel, counted as the source's strides are."""
    target: Any
    """The number of the result's vector in row 0."""
    live: Any


@gluon.jit
def place(
    walk: Walk, item: gl.tensor, lane: gl.tensor, PACKED: gl.constexpr, INDEX: gl.constexpr
) -> Place:
    """Items past the end repeat the last one, so that only stores need the mask `live`."""
    tile_index, strip = divide(gl.program_id(0).to(INDEX), walk.strips)
    first = strip * walk.strip_rows
    index = tile_index * item.shape[0] + item
    slab, position = divide(gl.minimum(index, walk.items - 1), walk.row_items)
    if walk.own_row is not None:
        slab, first = divide(slab, walk.own_row)
    plane, layer = divide(slab, walk.layers)
    top = slab * walk.rows
    if walk.stacks is not None:
        # The last stack overlaps the one before, so that all are as deep.
        outer, stack = divide(slab, walk.stacks)
        images = walk.planes[len(walk.planes) - 1].size.value
        plane = outer * images + gl.minimum(stack * walk.rows, images - walk.rows)
        top = plane
    source = offset_of(plane, walk.planes)
    column = position if PACKED else position * lane.shape[2] + lane
    if walk.channels is not None:
        column, channel = divide(column, walk.channels.size)
        source = source + channel * walk.channels.stride
    if walk.width is not None:
        layer, column = divide(column, walk.width)
    target = top * walk.row_items.value + position
    last = gl.minimum(first + walk.strip_rows, walk.rows)
    return Place(first, last, layer, column, source, target, index < walk.items)
