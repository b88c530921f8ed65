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
from eigh_twostage.tuning import BAND, CHASE_REGISTERS, Tuning, resident_positions
from qr_householder.reflector import reflect
from registry.launch import Matrices, Plan
from registry.launch.device import address, load, store
from registry.registers import indices, pick, reshape_to

_BAND = gl.constexpr(BAND)
_ROWS = gl.constexpr(0)
_COLUMNS = gl.constexpr(2)

# A position's mailbox: the reflector sent to it, and its own first column and that column's top.
_REFLECTOR = gl.constexpr(0)
_COLUMN = gl.constexpr(BAND)
_TOP = gl.constexpr(2 * BAND)


def chase(
    plan: Plan, band: Matrices, tridiagonal: Matrices, log: Matrices | None, tuning: Tuning
) -> None:
    """Writes the diagonal and subdiagonal as the two columns of `tridiagonal`. It ruins `band`."""
    batch, n = band.batch, tridiagonal.rows
    with plan.scope():
        mail = allocate_mailboxes(plan, batch, 3 * BAND, triton.cdiv(n, BAND))
        # Sweep -1 only sends the first columns.
        for first, last in itertools.pairwise([-1, *tuning.chase_breaks(batch, n), n]):
            positions = triton.cdiv(n - max(first, 0), BAND)
            # Programs wait for each other, so a launch must be resident all at once.
            launches = triton.cdiv(batch, resident_positions(plan.hardware) // positions)
            at_once = triton.cdiv(batch, launches)
            for start in range(0, batch, at_once):
                views = [x and x.part(start, at_once) for x in (band, mail, tridiagonal, log)]
                plan.launch(
                    _chase,
                    min(at_once, batch - start) * positions,
                    *(*views, positions, first, last),
                    num_warps=1,
                    maxnreg=CHASE_REGISTERS,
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
def _send_first_column(box: gl.tensor, d: gl.tensor, beta: gl.tensor, tag: gl.tensor) -> None:
    """Below its top, the column is the rest of D's, then beta; B's is zero from there on."""
    lane = gl.arange(0, _BAND, _line_layout())
    column = _as_line(_first(d, _ROWS))
    beta = reshape_to(beta, (1,), _line_layout())
    send(box + _COLUMN + (lane + _BAND - 1) % _BAND, gl.where(lane == 0, beta, column), tag)
    send(box + _TOP + lane, column, tag)


@gluon.jit
def _receive_column(box: gl.tensor, tag: gl.tensor) -> gl.tuple:
    """The column below its top, and the top in every lane."""
    lane = gl.arange(0, _BAND, _line_layout())
    return receive(box + _COLUMN + lane, box + _TOP + 0 * lane, tag)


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
    box, next_box = address(mail, matrix, 0, position), address(mail, matrix, 0, position + 1)
    sweeps = tridiagonal.rows - home  # After these, the position has left the matrix.

    d = load(band, matrix, home + row, home + column)
    b = load(band, matrix, home + _BAND + row, home + column)
    if first < 0:
        b = gl.where(row <= column, b, 0.0)  # The first stage left its reflectors there.
        _send_first_column(box, d, _first(_first(b, _COLUMNS), _ROWS), 1)
    for sweep in range(gl.maximum(first, 0), gl.minimum(last, sweeps)):
        tag, has_next = sweep + 1, sweep + _BAND < sweeps
        edge = _first(b, _ROWS)
        d, b = _slide(d, edge, _ROWS), _slide(b, 0.0, _ROWS)
        edge = gl.gather(_as_line(edge), (lane + 1) % _BAND, 0)
        incoming, corner = gl.zeros_like(edge), gl.zeros_like(edge)
        if has_next:
            incoming, corner = _receive_column(next_box, tag)
        b = _slide(b, _along(incoming, _ROWS), _COLUMNS)
        d = _slide(d, _along(gl.where(lane == _BAND - 1, corner, edge), _ROWS), _COLUMNS)

        if position == 0:
            leaving, top = _receive_column(box, tag)
            own, subdiagonal = _make_reflector(_along(leaving, _ROWS), row)
            finished = gl.where(lane == 0, top, reshape_to(subdiagonal, (1,), _line_layout()))
            store(tridiagonal, matrix, sweep, lane, finished)
            v = _as_line(own)
        else:
            v = receive(box + _REFLECTOR + lane, box + _REFLECTOR + lane, tag)[0]
        v_down, v_across = _along(v, _ROWS), _along(v, _COLUMNS)
        b -= _sum(b * v_across, _COLUMNS) * v_across
        onward, beta = _make_reflector(_first(b, _COLUMNS), row)
        if has_next:
            send(next_box + _REFLECTOR + lane, _as_line(onward), tag)
        d = _reflect_both_sides(d, v_down, v_across)
        _send_first_column(box, d, beta, tag + 1)
        b -= onward * _sum(b * onward, _ROWS)
        if log is not None:
            store(log, matrix, home + lane, sweep, v)
    if last < sweeps:
        store(band, matrix, home + row, home + column, d)
        store(band, matrix, home + _BAND + row, home + column, b)
