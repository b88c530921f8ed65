"""Householder tridiagonalisation in one launch: LAPACK's `sytd2` and `hetd2`.

The matrix lies at the tile's far corner, and the steps run in unrolled phases, each of which knows
at compile time what is finished. A vector `across` lies along the columns, and is the conjugate of
its twin `down` the rows.

The tile's axes are (row group, row lane, column group, column thread), so that a sum over the rows
stays within a warp.
"""

import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from eigh_twostage.tuning import Tuning
from qr_householder.reflector import in_lapack_format, reflect
from registry.floats import quotient
from registry.launch import Matrices, Plan
from registry.launch.device import follow_previous, store
from registry.parts import (
    choose,
    conjugate,
    load_parts,
    minus_product,
    only,
    store_parts,
    times,
)
from registry.registers import entry, indices, pick, reshape_to

_ROW_LANES = gl.constexpr(8)


def tridiagonalise(
    plan: Plan, a: Matrices, tridiagonal: Matrices, tau: Matrices | None, tuning: Tuning
) -> None:
    """Reads both triangles of `a`. Given `tau`, it leaves the reflectors in that and in `a`."""
    capacity, warps, phase = tuning.direct_tile(a.rows, a.data.dtype)
    size = triton.next_power_of_2(capacity)
    arguments = a.parts(), tridiagonal, tau and tau.parts(), size, size - capacity, phase
    plan.launch(_tridiagonalise, a.batch, *arguments, num_warps=warps)


@gluon.jit
def _sum_rows(x: gl.tensor, live: gl.tensor) -> gl.tensor:
    """By fours first: along one chain, the errors of equal terms would all have one sign.

    The mask also keeps a lone product from fusing with the sum over the lanes, which would round
    each lane's copy differently.
    """
    LAYOUT: gl.constexpr = x.type.layout
    fours = gl.reshape(
        gl.where(live, x, 0.0), (x.shape[0] // 4, 4, x.shape[1], x.shape[2], x.shape[3])
    )
    sums = reshape_to(gl.sum(gl.sum(fours, 1), 0), (1, x.shape[1], x.shape[2], x.shape[3]), LAYOUT)
    return gl.sum(sums, 1, keep_dims=True)


@gluon.jit
def _dot(x: gl.tuple, y: gl.tuple, live: gl.tensor) -> gl.tuple:
    """x* y, over the rows."""
    return [_sum_rows(part, live) for part in times(conjugate(x), y)]


@gluon.jit
def _turn_down(across: gl.tuple) -> gl.tuple:
    LAYOUT: gl.constexpr = across[0].type.layout
    DOWN: gl.constexpr = (across[0].numel // _ROW_LANES, _ROW_LANES, 1, 1)
    return conjugate([reshape_to(part, DOWN, LAYOUT) for part in across])


@gluon.jit
def _reflector(head: gl.tuple, tail_squared: gl.tensor) -> gl.tuple:
    """The real beta, and for u = x - beta e1: u[0], 1 / u[0], tau, and tau / |u[0]|^2."""
    if len(head) == 2:
        tail_squared += head[1] * head[1]
    beta, pivot, weight = reflect(head[0], tail_squared)
    to_unit, tau = in_lapack_format(beta, pivot)
    if len(head) == 1:
        return beta, (pivot,), (to_unit,), (tau,), (weight,)
    else:
        imaginary = gl.where(pivot == 0, 0.0, head[1])
        slope = imaginary * to_unit
        shrink = quotient(gl.zeros_like(slope) + 1, 1 + slope * slope)
        to_unit, weight = to_unit * shrink, weight * shrink
        turned = (to_unit, -to_unit * slope), (tau, tau * slope), (weight, weight * slope)
        return beta, (pivot, imaginary), turned[0], turned[1], turned[2]


@gluon.jit
def _tridiagonalise(
    source: gl.tuple,
    tridiagonal: Matrices,
    taus: gl.tuple,
    SIZE: gl.constexpr,
    UNUSED: gl.constexpr,
    PHASE: gl.constexpr,
    CHAINED: gl.constexpr,
) -> None:
    """The tile's first `UNUSED` rows and columns take no registers."""
    THREADS: gl.constexpr = 32 // _ROW_LANES * gl.num_warps()
    SHAPE: gl.constexpr = (SIZE // _ROW_LANES, _ROW_LANES, SIZE // THREADS, THREADS)
    LAYOUT: gl.constexpr = gl.BlockedLayout(
        [1] * 4, [1, _ROW_LANES, 1, 32 // _ROW_LANES], [1, 1, 1, gl.num_warps()], [1, 3, 0, 2]
    )
    follow_previous(CHAINED)
    matrix, corner = gl.program_id(0), -tridiagonal.rows + SIZE
    row_start, column_start = (
        indices(SHAPE, 0, LAYOUT) * SHAPE[1],
        indices(SHAPE, 2, LAYOUT) * THREADS,
    )
    row, column = row_start + indices(SHAPE, 1, LAYOUT), column_start + indices(SHAPE, 3, LAYOUT)
    used = (row_start >= UNUSED) & (column_start >= UNUSED)
    a = load_parts(
        source, matrix, row - corner, column - corner, used & (gl.minimum(row, column) >= corner)
    )
    # Every warp must have its entries before any overwrites them.
    tl.debug_barrier()
    for first in gl.static_range(UNUSED, SIZE, PHASE):
        rows, columns = row_start >= first, column_start + THREADS > first
        near_rows = rows & (row_start <= first + PHASE)
        near_columns = columns & (column_start <= first + PHASE)
        for step in range(gl.maximum(-corner + first, 0), -corner + first + PHASE):
            k = corner + step
            lane = k & (SHAPE[1] - 1)
            is_k = rows & (row_start < first + PHASE) & (row_start == k - lane)
            # Rounding leaves A a little asymmetric, so both sides take their reflector from a row.
            across = only(columns, [entry(part, is_k, lane, 0) for part in a])
            down = _turn_down(across)
            is_head = near_rows & (row == k + 1)
            in_tail = rows & (~near_rows | (row > k + 1))
            head = [pick(pick(part, is_head, 0), True, 1) for part in down]
            beta, pivot, to_unit, tau, weight = _reflector(head, _dot(down, down, in_tail)[0])
            u_down = choose(is_head, pivot, only(in_tail, down))
            u_across = only(~near_columns | (column > k + 1), across)
            u_across = choose(near_columns & (column == k + 1), conjugate(pivot), u_across)

            # H* A H = A - u w* - w u*, with p = weight A u and w = p - (weight p* u / 2) u.
            p_across = only(columns, times(conjugate(weight), _dot(u_down, a, rows)))
            p_down = _turn_down(p_across)
            half = (0.5 * times(weight, _dot(p_down, u_down, rows))[0],)
            updated = minus_product(a, u_down, minus_product(p_across, half, u_across))
            updated = minus_product(updated, minus_product(p_down, half, u_down), u_across)
            a = choose(rows & columns, updated, a)

            once = step + gl.zeros_like(beta).to(gl.int32)
            store(tridiagonal, matrix, column - corner, 0, across[0], near_columns & (column == k))
            store(tridiagonal, matrix, once, 1, beta)
            if taus is not None:
                v = times(conjugate(u_across), to_unit)
                store_parts(source, matrix, column - corner, step, v, columns & (column > k + 1))
                store_parts(taus, matrix, once, 0, tau)
