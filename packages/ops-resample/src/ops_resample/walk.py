"""How the upsampling kernels cover their result.

A thread owns a few vectors of one row and walks down a strip of rows. Everything that depends on
the column is then worked out once, and a row that was read serves all the rows that need it. The
vectors are numbered across the rows of all planes, so narrow and odd widths waste no threads.
"""

from typing import Any, NamedTuple

import torch
import triton
from torch._prims_common import suggest_memory_format
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from registry.launch import Plan
from registry.launch.indexing import divide, offset_of
from registry.launch.strided import Axes, Axis, Divisor, Indexing, Strided, result

# Strips get shorter until there are this many programs for each multiprocessor.
_PROGRAMS_PER_MULTIPROCESSOR = 16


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


def stacked(tensors: Operands, fewest_items: int) -> Operands:
    """Images as volumes, as deep as leaves this many entries to share among the threads."""
    source, target = tensors.source, tensors.target
    sizes, strides = list(source.shape[:2]), list(source.strides[:2])
    dim = 0 if tensors.channels_last or sizes[1] == 1 else 1
    if dim and strides[0] == sizes[1] * strides[1]:
        sizes = [1, sizes[0] * sizes[1]]
    depths = (d for d in (sizes[dim], *range(32, 1, -1)) if sizes[dim] % d == 0)
    depth, step = next((d for d in depths if target.numel >= d * fewest_items), 1), strides[dim]
    sizes[dim], strides[dim] = sizes[dim] // depth, step * depth
    planes = sizes[0], target.shape[1] if tensors.channels_last else sizes[1]
    return tensors._replace(
        source=Strided(
            source.data, (*sizes, depth, *source.shape[2:]), (*strides, step, *source.strides[2:])
        ),
        target=target._replace(shape=(*planes, depth, *target.shape[2:])),
    )


def plan_walk(
    plan: Plan,
    tensors: Operands,
    indexing: Indexing,
    lanes: int,
    items: int,
    longest_strip: int | None,
    by_slices: bool = False,
) -> tuple[int, Walk]:
    """The number of programs, each with `items` vectors of `lanes`, and their walk.

    Without `longest_strip`, each item has its own row.
    """
    source, target = tensors.source, tensors.target
    rows, columns = target.shape[-2:]
    layers, width = target.shape[2] if len(target.shape) == 5 else 1, None
    if by_slices:
        layers, rows, columns, width = 1, layers, rows * columns, indexing.divisor(columns)
    count = target.numel // (rows * lanes if longest_strip else lanes)
    tiles = triton.cdiv(count, items)
    wanted = triton.cdiv(_PROGRAMS_PER_MULTIPROCESSOR * plan.hardware.multiprocessors, tiles)
    strip_rows, own_row = rows, None
    if longest_strip:
        strip_rows = triton.cdiv(rows, max(triton.cdiv(rows, longest_strip), wanted))
    else:
        own_row = indexing.divisor(rows)
    strips = triton.cdiv(rows, strip_rows)
    planes, channels = indexing.axes(source, (0, 1)), None
    if tensors.channels_last:
        planes, (channels,) = indexing.axes(source, (0,)), indexing.axes(source, (1,))
        columns *= target.shape[1]
    row_items, strip_count, layer_count = map(indexing.divisor, (columns // lanes, strips, layers))
    sizes = count, row_items, rows, strip_rows, strip_count, layer_count
    return tiles * strips, Walk(*sizes, planes, channels, own_row, width)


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
    source = offset_of(plane, walk.planes)
    column = position if PACKED else position * lane.shape[2] + lane
    if walk.channels is not None:
        column, channel = divide(column, walk.channels.size)
        source = source + channel * walk.channels.stride
    if walk.width is not None:
        layer, column = divide(column, walk.width)
    target = slab * walk.rows * walk.row_items.value + position
    last = gl.minimum(first + walk.strip_rows, walk.rows)
    return Place(first, last, layer, column, source, target, index < walk.items)
