"""The chase within one program, whose warps talk through shared memory and wait for no mail.

A position works only every other turn, so warp w takes two: 2 w, then 2 w + 1. At time t it is in
sweep t - w. Between launches, the reflectors that are under way rest in the mailboxes.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from eigh_twostage.bulge_chase import step
from eigh_twostage.bulge_chase.mailbox import receive, send
from eigh_twostage.bulge_chase.step import REFLECTOR
from eigh_twostage.tuning import BAND
from registry.launch import Matrices
from registry.launch.device import address, follow_previous, store
from registry.registers import from_lane, indices

_BAND = gl.constexpr(BAND)


@gluon.jit
def _from_warp(x: gl.tensor, OFFSET: gl.constexpr) -> gl.tensor:
    """Each warp gets the lines of the one `OFFSET` on, or zeros if there is none."""
    LAYOUT: gl.constexpr = x.type.layout
    other = gl.zeros(x.shape, gl.int32, LAYOUT) + indices(x.shape, 0, LAYOUT) + OFFSET
    exists = (other >= 0) & (other < x.shape[0])
    return gl.where(exists, gl.gather(x, gl.where(exists, other, 0), 0), 0.0)


@gluon.jit
def chase_in_lockstep(
    band: Matrices,
    mail: Matrices,
    tridiagonal: Matrices,
    log: Matrices,
    first: gl.tensor,
    last: gl.tensor,
    WARPS: gl.constexpr,
    CHAINED: gl.constexpr,
) -> None:
    """Runs from time `first` to `last - 1`. A position that has left the matrix holds zeros."""
    follow_previous(CHAINED)
    matrix = gl.program_id(0)
    warp, lane = step.warps_and_lanes(WARPS)
    home, odd_home = 2 * warp * _BAND, (2 * warp + 1) * _BAND
    # When each position leaves the matrix.
    end, odd_end = tridiagonal.rows - home + warp, tridiagonal.rows - odd_home + warp
    d, b, column, beta = step.load_position(band, matrix, home, first < end)
    odd_d, odd_b, odd_column, odd_beta = step.load_position(band, matrix, odd_home, first < odd_end)
    box, place = address(mail, matrix, 0, 2 * warp), 0 * warp + lane + REFLECTOR * _BAND
    v = receive(box, place, (warp > 0) & (first < end), 1, d.dtype)
    own, finished = step.start_sweep(column, beta)
    for time in range(first, last):
        store(tridiagonal, matrix, time + warp, lane, finished, warp == 0)
        v = gl.where(warp == 0, own, v)
        incoming, top = step.below_top(odd_column, odd_beta), from_lane(odd_column, 0, 1)
        taken = step.take_in(step.slide(d, b), v, incoming, top)
        d, b, odd_v, column, beta = step.finish_sweep(taken)
        if log is not None:
            store(log, matrix, home + lane, time - warp, v, time < end)
            store(log, matrix, odd_home + lane, time - warp, odd_v, time < odd_end)
        message = gl.broadcast(step.below_top(column, beta), from_lane(column, 0, 1))
        below, above = gl.split(_from_warp(gl.join(message[0], message[1]), 1))
        taken = step.take_in(
            step.slide(odd_d, odd_b), odd_v, step.as_line(below), step.as_line(above)
        )
        own, finished = step.start_sweep(column, beta)
        odd_d, odd_b, onward, odd_column, odd_beta = step.finish_sweep(taken)
        v = _from_warp(onward, -1)
    if last < tridiagonal.rows:
        send(box, place, v, 1, (warp > 0) & (last < end))
        step.store_position(band, matrix, home, d, b, beta)
        step.store_position(band, matrix, odd_home, odd_d, odd_b, odd_beta)
