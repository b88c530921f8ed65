"""The chase with a one-warp program for each position. Neighbours talk through global memory."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from eigh_twostage.bulge_chase import step
from eigh_twostage.bulge_chase.mailbox import receive, send
from eigh_twostage.bulge_chase.step import COLUMN, REFLECTOR, TOP
from eigh_twostage.tuning import BAND
from registry.launch import Matrices
from registry.launch.device import address, store
from registry.registers import indices, pick

_BAND = gl.constexpr(BAND)


@gluon.jit
def _send_column(
    box: gl.tensor, column: gl.tensor, beta: gl.tensor, tag: gl.tensor, wanted: gl.tensor
) -> None:
    _, lane = step.warps_and_lanes(1)
    below_top = (lane + _BAND - 1) % _BAND + COLUMN * _BAND
    send(box, below_top, gl.where(lane == 0, beta, column), tag, wanted)
    send(box, lane + TOP * _BAND, column, tag, wanted)


@gluon.jit
def _receive_all(
    box: gl.tensor, has_previous: gl.tensor, has_next: gl.tensor, tag: gl.tensor, like: gl.tensor
) -> gl.tuple:
    """Both neighbours finish at about the same time, so one trip to memory serves for both."""
    LAYOUT: gl.constexpr = like.type.layout
    vector, lane = indices((4, _BAND), 0, LAYOUT), indices((4, _BAND), 1, LAYOUT)
    wanted = gl.where(vector == REFLECTOR, has_previous, has_next & (vector <= TOP))
    mail = receive(box, vector * _BAND + gl.where(vector == TOP, 0, lane), wanted, tag, like.dtype)
    return (
        pick(mail, vector == REFLECTOR, 0),
        pick(mail, vector == COLUMN, 0),
        pick(mail, vector == TOP, 0),
    )


@gluon.jit
def chase_by_mail(
    band: Matrices,
    mail: Matrices,
    tridiagonal: Matrices,
    log: Matrices,
    positions: gl.tensor,
    first: gl.tensor,
    last: gl.tensor,
    handover: gl.tensor,
) -> None:
    """Runs sweeps `first` to `last - 1`, but none that `lockstep` has from time `handover` on."""
    matrix, position = gl.program_id(0) // positions, gl.program_id(0) % positions
    warp, lane = step.warps_and_lanes(1)
    home = position * _BAND
    box = address(mail, matrix, 0, position)
    previous_box, next_box = box - mail.column_stride, box + mail.column_stride
    sweeps = tridiagonal.rows - home  # After these, the position has left the matrix.
    last = gl.minimum(gl.minimum(last, handover - position // 2), sweeps)

    d, b, column, beta = step.load_position(band, matrix, home + warp, warp == 0)
    if first < 0:
        b = step.without_reflectors(b)
        _send_column(previous_box, column, beta, 1, position > 0)
    for sweep in range(gl.maximum(first, 0), last):
        tag, has_next = sweep + 1, sweep + _BAND < sweeps
        # All that needs no message comes before the wait.
        own = gl.zeros_like(column)
        if position == 0:
            own, finished = step.start_sweep(column, beta)
            store(tridiagonal, matrix, sweep, lane, finished)
        slid = step.slide(d, b)
        v, incoming, top = _receive_all(box, position > 0, has_next, tag, column)
        v = gl.where(position == 0, own, v)
        d, b, onward, column, beta = step.finish_sweep(step.take_in(slid, v, incoming, top))
        send(next_box, lane + REFLECTOR * _BAND, onward, tag, has_next)
        _send_column(previous_box, column, beta, tag + 1, position > 0)
        if log is not None:
            store(log, matrix, home + lane, sweep, v)
    if last < sweeps:
        step.store_position(band, matrix, home + warp, d, b, beta)
