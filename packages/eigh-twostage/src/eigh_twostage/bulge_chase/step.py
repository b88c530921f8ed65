"""One position's work in one sweep.

A warp holds whole blocks, whose axes are (warp, row lane, row in the thread, column lane, column in
the thread). A line is a vector with one entry in each lane, and the axes (warp, lane).
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from eigh_twostage.tuning import BAND
from qr_householder.reflector import reflect
from registry.launch import Matrices
from registry.launch.device import address, load
from registry.registers import from_lane, indices, pick, reshape_to

_BAND = gl.constexpr(BAND)
_ROWS = gl.constexpr(1)
_COLUMNS = gl.constexpr(3)

# A position's mailbox has three vectors: the reflector from the previous position, and from the
# next one its first column below the top, and that top.
REFLECTOR, COLUMN, TOP = map(gl.constexpr, range(3))


@gluon.constexpr_function
def _block_layout(warps: int) -> object:
    return gl.BlockedLayout([1] * 5, [1, 4, 1, 8, 1], [warps, 1, 1, 1, 1], [2, 1, 4, 3, 0])


@gluon.constexpr_function
def _line_layout(warps: int) -> object:
    return gl.BlockedLayout([1, 1], [1, 32], [warps, 1], [1, 0])


@gluon.jit
def warps_and_lanes(WARPS: gl.constexpr) -> gl.tuple:
    """The indices of a line."""
    LAYOUT: gl.constexpr = _line_layout(WARPS)
    return indices((WARPS, _BAND), 0, LAYOUT), indices((WARPS, _BAND), 1, LAYOUT)


@gluon.jit
def _index(x: gl.tensor, AXIS: gl.constexpr) -> gl.tensor:
    return indices((x.shape[0], 4, _BAND // 4, 8, _BAND // 8), AXIS, _block_layout(x.shape[0]))


@gluon.jit
def _rows_and_columns(x: gl.tensor) -> gl.tuple:
    return _index(x, 1) * (_BAND // 4) + _index(x, 2), _index(x, 3) * (_BAND // 8) + _index(x, 4)


@gluon.jit
def _along(vector: gl.tensor, AXIS: gl.constexpr) -> gl.tensor:
    """A vector, laid along the rows or the columns of a block."""
    WARPS: gl.constexpr = vector.shape[0]
    if AXIS == _ROWS:
        return reshape_to(vector, (WARPS, 4, _BAND // 4, 1, 1), _block_layout(WARPS))
    else:
        return reshape_to(vector, (WARPS, 1, 1, 8, _BAND // 8), _block_layout(WARPS))


@gluon.jit
def as_line(x: gl.tensor) -> gl.tensor:
    """Each warp's vector or number."""
    return reshape_to(x, (x.shape[0], x.numel // x.shape[0]), _line_layout(x.shape[0]))


@gluon.jit
def _sum(x: gl.tensor, AXIS: gl.constexpr) -> gl.tensor:
    return gl.sum(gl.sum(x, AXIS + 1, keep_dims=True), AXIS, keep_dims=True)


@gluon.jit
def _first(block: gl.tensor, AXIS: gl.constexpr) -> gl.tensor:
    """The first row or column."""
    return from_lane(pick(block, _index(block, AXIS + 1) == 0, AXIS + 1), 0, AXIS)


@gluon.jit
def _first_row(block: gl.tensor) -> gl.tensor:
    """As a line. Shuffles bound the chase, and this takes none."""
    WARPS: gl.constexpr = block.shape[0]
    LAYOUT: gl.constexpr = gl.BlockedLayout([1, 1, 1], [1, 1, 32], [WARPS, 1, 1], [2, 1, 0])
    rows = reshape_to(pick(block, _index(block, 2) == 0, 2), (WARPS, 4, _BAND), LAYOUT)
    return as_line(pick(rows, indices(rows.shape, 1, LAYOUT) == 0, 1))


@gluon.jit
def _passed_on(block: gl.tensor, AXIS: gl.constexpr) -> gl.tensor:
    """The first row or column of the next lane. The last lane gets the block's own first."""
    lane = _index(block, AXIS)
    firsts = pick(block, _index(block, AXIS + 1) == 0, AXIS + 1)
    next_lane = (gl.zeros_like(firsts).to(gl.int32) + lane + 1) & (lane.numel - 1)
    return gl.gather(firsts, next_lane, AXIS)


@gluon.jit
def _slide(
    block: gl.tensor, passed: gl.tensor, incoming: gl.tensor, AXIS: gl.constexpr
) -> gl.tensor:
    """Drops the first row or column and appends `incoming`. Within a thread that only renames."""
    lane = _index(block, AXIS)
    slot = _index(block, AXIS + 1)
    result = gl.where(lane == lane.numel - 1, incoming, passed)
    for place in gl.static_range(slot.numel - 1):
        result = gl.where(slot == place, pick(block, slot == place + 1, AXIS + 1), result)
    return result


@gluon.jit
def below_top(column: gl.tensor, last: gl.tensor) -> gl.tensor:
    """A line without its first entry, and with `last` at the end."""
    warp, lane = warps_and_lanes(column.shape[0])
    return gl.where(lane == _BAND - 1, last, gl.gather(column, (0 * warp + lane + 1) % _BAND, 1))


@gluon.jit
def _make_reflector(x: gl.tensor, head: gl.tensor, is_head: gl.tensor) -> gl.tuple:
    """(v, beta), which take x to beta e1. It is a line, or the column of a block."""
    wide = x.to(gl.float64)
    tail_squared = gl.where(is_head, 0.0, wide * wide)
    for axis in gl.static_range(len(x.shape) - 1, 0, -1):
        tail_squared = gl.sum(tail_squared, axis, keep_dims=True)
    beta, pivot, weight = reflect(head, tail_squared.to(x.dtype))
    # An index meets n reflectors, so each must be as orthogonal as its rounded entries allow.
    scale = gl.sqrt(weight)
    squared = tail_squared + pivot.to(gl.float64) * pivot.to(gl.float64)
    shortfall = (0.5 - 0.25 * squared * scale.to(gl.float64) * scale.to(gl.float64)).to(x.dtype)
    u = gl.where(is_head, pivot, x)
    return gl.fma(u, scale, u * (scale * shortfall)), beta


@gluon.jit
def start_sweep(column: gl.tensor, beta: gl.tensor) -> gl.tuple:
    """Position 0's reflector for the column that it let go, and that column's two final entries."""
    _, lane = warps_and_lanes(column.shape[0])
    x = below_top(column, beta)
    v, subdiagonal = _make_reflector(x, from_lane(x, 0, 1), lane == 0)
    return v, gl.where(lane == 0, column, subdiagonal)


@gluon.jit
def slide(d: gl.tensor, b: gl.tensor) -> gl.tuple:
    """The blocks one place on, without their last columns, and what is known of D's."""
    edge, passed = below_top(_first_row(b), 0.0), _passed_on(b, _ROWS)
    d, b = _slide(d, _passed_on(d, _ROWS), passed, _ROWS), _slide(b, passed, 0.0, _ROWS)
    d = _slide(d, _passed_on(d, _COLUMNS), 0.0, _COLUMNS)
    return d, _slide(b, _passed_on(b, _COLUMNS), 0.0, _COLUMNS), edge


@gluon.jit
def take_in(slid: gl.tuple, v: gl.tensor, incoming: gl.tensor, top: gl.tensor) -> gl.tuple:
    """The blocks with the next position's column, and v along their rows and their columns."""
    d, b, edge = slid
    lane = warps_and_lanes(d.shape[0])[1]
    is_last = (_index(d, 3) == 7) & (_index(d, 4) == _BAND // 8 - 1)
    v_across = _along(v, _COLUMNS)
    b = gl.where(is_last, _along(incoming, _ROWS), b)
    d = gl.where(is_last, _along(gl.where(lane == _BAND - 1, top, edge), _ROWS), d)
    return d, b, _along(v, _ROWS), v_across


@gluon.jit
def finish_sweep(taken: gl.tuple) -> gl.tuple:
    """The blocks, the onward reflector, and the column to send back: D's first, then beta."""
    d, b, v_down, v_across = taken
    b -= _sum(b * v_across, _COLUMNS) * v_across
    x = _first(b, _COLUMNS)
    onward, beta = _make_reflector(x, _first(x, _ROWS), _rows_and_columns(d)[0] == 0)
    image = _sum(d * v_down, _ROWS)
    w = image - 0.5 * _sum(image * v_across, _COLUMNS) * v_across
    d = d - v_down * w - _along(w, _ROWS) * v_across
    b -= onward * _sum(b * onward, _ROWS)
    return d, b, as_line(onward), _first_row(d), as_line(beta)


@gluon.jit
def _for_blocks(x: gl.tensor) -> gl.tensor:
    return reshape_to(x, (x.shape[0], 1, 1, 1, 1), _block_layout(x.shape[0]))


@gluon.jit
def _resting_place(band: Matrices, matrix: gl.tensor, home: gl.tensor) -> gl.tuple:
    """D's addresses, and how many rows of the band lie from there on. B is `BAND` further."""
    start = _for_blocks(home)
    top, column = start + _index(home, 1) * (_BAND // 4), start + _rows_and_columns(home)[1]
    # Offsets within a thread come last, so that its 64 addresses share four registers.
    return address(band, matrix, top, column) + _index(home, 2), band.rows - start


@gluon.jit
def load_position(band: Matrices, matrix: gl.tensor, home: gl.tensor, live: gl.tensor) -> gl.tuple:
    """The blocks that rest at `home`, and the column that they last sent back."""
    place, rows = _resting_place(band, matrix, home)
    rows = gl.where(_for_blocks(live.to(gl.int32)) != 0, rows, 0)
    d, b = gl.load(place, rows > 0, 0.0), gl.load(place + _BAND, rows > _BAND, 0.0)
    return d, b, _first_row(d), load(band, matrix, home + _BAND, home, live)


@gluon.jit
def without_reflectors(b: gl.tensor) -> gl.tensor:
    """The first stage leaves its reflectors under B's diagonal."""
    row, column = _rows_and_columns(b)
    return gl.where(row <= column, b, 0.0)


@gluon.jit
def store_position(
    band: Matrices, matrix: gl.tensor, home: gl.tensor, d: gl.tensor, b: gl.tensor, beta: gl.tensor
) -> None:
    row, column = _rows_and_columns(d)
    place, rows = _resting_place(band, matrix, home)
    gl.store(place, d, rows > 0)
    gl.store(place + _BAND, gl.where(row + column == 0, _for_blocks(beta), b), rows > _BAND)
