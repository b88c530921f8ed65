"""Band to tridiagonal by chasing bulges (Lang, 1993), as a systolic array in registers.

Each position k is one warp. In sweep s it holds the diagonal block D that starts at index
s + 1 + k BAND, and the block B below it. It receives a reflector from position k - 1, applies it to
D and B, and sends on the one that clears B's first column. Position 0 makes its own, from column s.
Between sweeps the band slides one place up its diagonal, so each position sends its first column
back to k - 1. All sweeps are in flight at once, two positions apart.

A reflector is I - v v' with v'v = 2 or 0. Entry i of (s, k) is logged at row k BAND + i, column s.
The blocks' axes are (row lane, row in the thread, column lane, column in the thread).
"""

import itertools

import triton
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from eigh_twostage.mailbox import allocate_mailboxes, receive, send
from eigh_twostage.tuning import BAND, Tuning
from qr_householder.reflector import reflect
from registry.launch import Matrices, Plan
from registry.launch.device import address, load, store
from registry.registers import indices, pick, reshape_to

_BAND = gl.constexpr(BAND)
_ROWS = gl.constexpr(0)
_COLUMNS = gl.constexpr(2)

# A position's mailbox has three vectors: the reflector from the previous position, and from the
# next one its first column below the top, and that top.
_REFLECTOR, _COLUMN, _TOP = map(gl.constexpr, range(3))


def chase(
    plan: Plan, band: Matrices, tridiagonal: Matrices, log: Matrices | None, tuning: Tuning
) -> None:
    """Writes the diagonal and subdiagonal as the two columns of `tridiagonal`. It ruins `band`."""
    batch, n = band.batch, tridiagonal.rows
    with plan.scope():
        mail = allocate_mailboxes(plan, tuning.dtype, batch, 3 * BAND, triton.cdiv(n, BAND))
        # Sweep -1 only sends the first columns.
        for first, last in itertools.pairwise([-1, *tuning.chase_breaks(batch, n), n]):
            positions = triton.cdiv(n - max(first, 0), BAND)
            # Programs wait for each other, so a launch must be resident all at once.
            launches = triton.cdiv(batch, tuning.resident_positions // positions)
            at_once = triton.cdiv(batch, launches)
            for start in range(0, batch, at_once):
                views = [x and x.part(start, at_once) for x in (band, mail, tridiagonal, log)]
                plan.launch(
                    _chase,
                    min(at_once, batch - start) * positions,
                    *(*views, positions, first, last),
                    num_warps=1,
                    maxnreg=tuning.chase_registers,
                    launch_cooperative_grid=True,
                )


@gluon.constexpr_function
def _block_layout() -> object:
    return gl.BlockedLayout([1, 1, 1, 1], [4, 1, 8, 1], [1, 1, 1, 1], [1, 0, 3, 2])


@gluon.constexpr_function
def _line_layout() -> object:
    return gl.BlockedLayout([1], [32], [1], [0])


@gluon.jit
def _index(AXIS: gl.constexpr) -> gl.tensor:
    return indices((4, _BAND // 4, 8, _BAND // 8), AXIS, _block_layout())


@gluon.jit
def _along(vector: gl.tensor, AXIS: gl.constexpr) -> gl.tensor:
    """A vector, laid along the rows or the columns of a block."""
    if AXIS == _ROWS:
        return reshape_to(vector, (4, _BAND // 4, 1, 1), _block_layout())
    else:
        return reshape_to(vector, (1, 1, 8, _BAND // 8), _block_layout())


@gluon.jit
def _as_line(vector: gl.tensor) -> gl.tensor:
    """A vector with one entry in each lane."""
    return reshape_to(vector, (_BAND,), _line_layout())


@gluon.jit
def _sum(x: gl.tensor, AXIS: gl.constexpr) -> gl.tensor:
    return gl.sum(gl.sum(x, AXIS + 1, keep_dims=True), AXIS, keep_dims=True)


@gluon.jit
def _first(block: gl.tensor, AXIS: gl.constexpr) -> gl.tensor:
    """The first row or column."""
    firsts = pick(block, _index(AXIS + 1) == 0, AXIS + 1)
    lane_zero = gl.sum(gl.zeros_like(firsts).to(gl.int32), AXIS, keep_dims=True)
    return gl.gather(firsts, lane_zero, AXIS)


@gluon.jit
def _slide(block: gl.tensor, incoming: gl.tensor, AXIS: gl.constexpr) -> gl.tensor:
    """Drops the first row or column and appends `incoming`. Within a thread that only renames."""
    lane = _index(AXIS)
    slot = _index(AXIS + 1)
    firsts = pick(block, slot == 0, AXIS + 1)
    next_lane = (gl.zeros_like(firsts).to(gl.int32) + lane + 1) & (lane.numel - 1)
    result = gl.where(lane == lane.numel - 1, incoming, gl.gather(firsts, next_lane, AXIS))
    for place in gl.static_range(slot.numel - 1):
        result = gl.where(slot == place, pick(block, slot == place + 1, AXIS + 1), result)
    return result


@gluon.jit
def _make_reflector(x: gl.tensor, row: gl.tensor) -> gl.tuple:
    """(v, beta), which take the column x to beta e1."""
    wide = x.to(gl.float64)
    tail_squared = _sum(gl.where(row > 0, wide * wide, 0.0), _ROWS)
    beta, pivot, weight = reflect(_first(x, _ROWS), tail_squared.to(x.dtype))
    # An index meets n reflectors, so each must be as orthogonal as its rounded entries allow.
    scale = gl.sqrt(weight)
    squared = tail_squared + pivot.to(gl.float64) * pivot.to(gl.float64)
    shortfall = (0.5 - 0.25 * squared * scale.to(gl.float64) * scale.to(gl.float64)).to(x.dtype)
    u = gl.where(row > 0, x, pivot)
    return gl.fma(u, scale, u * (scale * shortfall)), beta


@gluon.jit
def _reflect_both_sides(d: gl.tensor, v_down: gl.tensor, v_across: gl.tensor) -> gl.tensor:
    image = _sum(d * v_down, _ROWS)
    w = image - 0.5 * _sum(image * v_across, _COLUMNS) * v_across
    return d - v_down * w - _along(w, _ROWS) * v_across


@gluon.jit
def _below_top(column: gl.tensor, last: gl.tensor) -> gl.tensor:
    lane = gl.arange(0, _BAND, _line_layout())
    return gl.where(lane == _BAND - 1, last, gl.gather(column, (lane + 1) % _BAND, 0))


@gluon.jit
def _send_column(
    box: gl.tensor, column: gl.tensor, beta: gl.tensor, tag: gl.tensor, wanted: gl.tensor
) -> None:
    """The band's column is D's, then beta; B's is zero from there on."""
    lane = gl.arange(0, _BAND, _line_layout())
    below_top = _COLUMN * _BAND + (lane + _BAND - 1) % _BAND
    send(box, below_top, gl.where(lane == 0, beta, column), tag, wanted)
    send(box, _TOP * _BAND + lane, column, tag, wanted)


@gluon.jit
def _receive_all(
    box: gl.tensor,
    has_previous: gl.tensor,
    has_next: gl.tensor,
    tag: gl.tensor,
    DTYPE: gl.constexpr,
) -> gl.tuple:
    """Both neighbours finish at about the same time, so one trip to memory serves for both."""
    LAYOUT: gl.constexpr = gl.BlockedLayout([1, 1], [32, 1], [1, 1], [1, 0])
    lane, vector = indices((_BAND, 4), 0, LAYOUT), indices((_BAND, 4), 1, LAYOUT)
    wanted = gl.where(vector == _REFLECTOR, has_previous, has_next & (vector <= _TOP))
    mail = receive(box, vector * _BAND + gl.where(vector == _TOP, 0, lane), wanted, tag, DTYPE)
    return (
        _as_line(pick(mail, vector == _REFLECTOR, 1)),
        _as_line(pick(mail, vector == _COLUMN, 1)),
        _as_line(pick(mail, vector == _TOP, 1)),
    )


@gluon.jit
def _chase(
    band: Matrices,
    mail: Matrices,
    tridiagonal: Matrices,
    log: Matrices,
    positions: gl.tensor,
    first: gl.tensor,
    last: gl.tensor,
) -> None:
    """Runs sweeps `first` to `last - 1`. Between launches, the blocks rest where they began."""
    matrix, position = gl.program_id(0) // positions, gl.program_id(0) % positions
    row = _index(0) * (_BAND // 4) + _index(1)
    column = _index(2) * (_BAND // 8) + _index(3)
    lane = gl.arange(0, _BAND, _line_layout())
    home = position * _BAND
    box = address(mail, matrix, 0, position)
    previous_box, next_box = box - mail.column_stride, box + mail.column_stride
    sweeps = tridiagonal.rows - home  # After these, the position has left the matrix.

    d = load(band, matrix, home + row, home + column)
    b = load(band, matrix, home + _BAND + row, home + column)
    leaving = _as_line(_first(d, _ROWS))
    beta = load(band, matrix, home + _BAND + 0 * lane, home)
    if first < 0:
        b = gl.where(row <= column, b, 0.0)  # The first stage left its reflectors there.
        _send_column(previous_box, leaving, beta, 1, position > 0)
    for sweep in range(gl.maximum(first, 0), gl.minimum(last, sweeps)):
        tag, has_next = sweep + 1, sweep + _BAND < sweeps
        # All that needs no message comes before the wait.
        own = gl.zeros_like(leaving)
        if position == 0:
            own_down, subdiagonal = _make_reflector(_along(_below_top(leaving, beta), _ROWS), row)
            finished = gl.where(lane == 0, leaving, reshape_to(subdiagonal, (1,), _line_layout()))
            store(tridiagonal, matrix, sweep, lane, finished)
            own = _as_line(own_down)
        edge = _first(b, _ROWS)
        d, b = _slide(d, edge, _ROWS), _slide(b, 0.0, _ROWS)
        d, b = _slide(d, 0.0, _COLUMNS), _slide(b, 0.0, _COLUMNS)
        edge = _below_top(_as_line(edge), 0.0)

        v, incoming, corner = _receive_all(box, position > 0, has_next, tag, d.dtype)
        v = gl.where(position == 0, own, v)
        v_down, v_across = _along(v, _ROWS), _along(v, _COLUMNS)
        is_last = (_index(2) == 7) & (_index(3) == _BAND // 8 - 1)
        b = gl.where(is_last, _along(incoming, _ROWS), b)
        b -= _sum(b * v_across, _COLUMNS) * v_across
        onward, new_beta = _make_reflector(_first(b, _COLUMNS), row)
        d = gl.where(is_last, _along(gl.where(lane == _BAND - 1, corner, edge), _ROWS), d)
        d = _reflect_both_sides(d, v_down, v_across)
        leaving = _as_line(_first(d, _ROWS))
        beta = gl.zeros_like(leaving) + reshape_to(new_beta, (1,), _line_layout())
        send(next_box, _REFLECTOR * _BAND + lane, _as_line(onward), tag, has_next)
        _send_column(previous_box, leaving, beta, tag + 1, position > 0)
        b -= onward * _sum(b * onward, _ROWS)
        if log is not None:
            store(log, matrix, home + lane, sweep, v)
    if last < sweeps:
        store(band, matrix, home + row, home + column, d)
        b = gl.where(row + column == 0, _along(beta, _ROWS), b)
        store(band, matrix, home + _BAND + row, home + column, b)
