"""Gluon helpers for tiles that live in registers.

A register cannot be indexed at run time, but a lane can. So the serial loops split a column index
into a group, which lies within a thread and is unrolled, and a lane, which stays a loop.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl


@gluon.constexpr_function
def coalesced(shape: tuple[int, ...], fastest: int, warps: int) -> object:
    """A layout for 16-byte accesses to float32 (matrix, row, column) tiles along axis `fastest`."""
    order = [fastest, 3 - fastest, 0]
    per_thread, lanes, warp_counts = [1, 1, 1], [1, 1, 1], [1, 1, 1]
    per_thread[fastest] = min(4, shape[fastest])
    lanes_left, warps_left = 32, warps
    for axis in order[:2]:
        threads = shape[axis] // per_thread[axis]
        lanes[axis] = min(lanes_left, threads)
        warp_counts[axis] = min(warps_left, threads // lanes[axis])
        lanes_left //= lanes[axis]
        warps_left //= warp_counts[axis]
    lanes[0], warp_counts[0] = lanes_left, warps_left
    return gl.BlockedLayout(per_thread, lanes, warp_counts, order)


@gluon.constexpr_function
def interleaved(lanes: tuple[int, ...], warps: tuple[int, ...]) -> object:
    """A layout that deals each of five axes out to this many lanes and warps, entry by entry."""
    return gl.BlockedLayout([1] * 5, list(lanes), list(warps), [4, 3, 2, 1, 0])


@gluon.constexpr_function
def _line_layout(layout: object, rank: int, axis: int) -> object:
    for other in reversed(range(rank)):
        if other != axis:
            layout = gl.SliceLayout(other, layout)
    return layout


@gluon.jit
def indices(SHAPE: gl.constexpr, AXIS: gl.constexpr, LAYOUT: gl.constexpr) -> gl.tensor:
    """0, 1, 2, ... along one axis of a tile, with length 1 on the others."""
    line = gl.arange(0, SHAPE[AXIS], _line_layout(LAYOUT, len(SHAPE), AXIS))
    for other in gl.static_range(len(SHAPE)):
        if other != AXIS:
            line = gl.expand_dims(line, other)
    return line


@gluon.jit
def pick(x: gl.tensor, chosen: gl.tensor, AXIS: gl.constexpr) -> gl.tensor:
    """The one chosen entry along an axis, or zero. It is free when the choice is known statically.

    The compiler may drop an integer 0 from a sum, but not a floating-point one.
    """
    BITS: gl.constexpr = gl.int64 if x.dtype.primitive_bitwidth == 64 else gl.int32
    bits = gl.where(chosen, x.to(BITS, bitcast=True), 0)
    return gl.sum(bits, AXIS, keep_dims=True).to(x.dtype, bitcast=True)


@gluon.constexpr_function
def _collapsed(shape: tuple[int, ...], axis: int) -> list[int]:
    return [1 if other == axis else size for other, size in enumerate(shape)]


@gluon.jit
def from_lane(x: gl.tensor, lane: gl.tensor, AXIS: gl.constexpr) -> gl.tensor:
    """One entry of an axis that lies over lanes, sent to all of them."""
    LAYOUT: gl.constexpr = x.type.layout
    return gl.gather(x, gl.zeros(_collapsed(x.shape, AXIS), gl.int32, LAYOUT) + lane, AXIS)


@gluon.jit
def entry(x: gl.tensor, in_group: gl.tensor, lane: gl.tensor, AXIS: gl.constexpr) -> gl.tensor:
    """One entry of the (group, lane) axes `AXIS` and `AXIS + 1`, sent to all the lanes."""
    x = pick(x, in_group, AXIS)
    if x.shape[AXIS + 1] > 1:
        x = from_lane(x, lane, AXIS + 1)
    return x


@gluon.jit
def reshape_to(x: gl.tensor, SHAPE: gl.constexpr, LAYOUT: gl.constexpr) -> gl.tensor:
    return gl.convert_layout(gl.reshape(x, SHAPE), LAYOUT)


@gluon.jit
def sum_parts(x: gl.tuple, AXIS: gl.constexpr) -> gl.tuple:
    """The sums of two tiles along an axis. Across warps they share their barriers."""
    SHAPE: gl.constexpr = _collapsed(x[0].shape, AXIS)
    LAYOUT: gl.constexpr = x[0].type.layout
    sums = gl.split(gl.sum(gl.join(x[0], x[1]), AXIS))
    return [reshape_to(part, SHAPE, LAYOUT) for part in sums]


@gluon.jit
def shift_left(x: gl.tensor, incoming: gl.tensor) -> gl.tuple:
    """The first column of a matrix, and the other columns followed by `incoming`.

    A row must lie within a thread, and then this only renames registers.
    """
    LAYOUT: gl.constexpr = x.type.layout
    if x.shape[1] == 1:
        return x, reshape_to(incoming, x.shape, LAYOUT)
    else:
        even, odd = gl.split(gl.reshape(x, (x.shape[0], x.shape[1] // 2, 2)))
        first, even = shift_left(even, incoming)
        return first, reshape_to(gl.join(odd, even), x.shape, LAYOUT)
