"""Householder tridiagonalisation in one launch, for a matrix that fits one SM's registers.

It is LAPACK's `sytd2`, and leaves the reflectors in that format. The matrix lies at the tile's far
corner, and the steps run in unrolled phases, each of which knows at compile time what is finished.
The tile's axes are (row group, row lane, column group, column thread), so that a sum over the rows
stays within a warp.
"""

import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from eigh_twostage.tuning import Tuning
from qr_householder.reflector import reflect
from qr_householder.tile_apply import apply_in_tiles
from registry.floats import quotient
from registry.launch import Matrices, Plan
from registry.launch.device import follow_previous, load, store
from registry.registers import entry, indices, pick, reshape_to

_ROW_LANES = gl.constexpr(8)


def tridiagonalise(
    plan: Plan, a: Matrices, tridiagonal: Matrices, tau: Matrices | None, tuning: Tuning
) -> None:
    """Reads both triangles of `a`. Given `tau`, it leaves the reflectors in that and in `a`."""
    capacity, warps, phase = tuning.direct_tile(a.rows)
    size = triton.next_power_of_2(capacity)
    arguments = a, tridiagonal, tau, size, size - capacity, phase
    plan.launch(_tridiagonalise, a.batch, *arguments, num_warps=warps)


def undo_tridiagonalisation(plan: Plan, a: Matrices, tau: Matrices, vectors: Matrices) -> None:
    if a.rows > 2:
        below = vectors.block(1, 0)
        apply_in_tiles(plan, a.block(1, 0), tau.block(0, 0, a.rows - 2), below, below)


@gluon.jit
def _sum_rows(x: gl.tensor, live: gl.tensor) -> gl.tensor:
    return gl.sum(gl.sum(gl.where(live, x, -0.0), 0, keep_dims=True), 1, keep_dims=True)


@gluon.jit
def _tridiagonalise(
    source: Matrices,
    tridiagonal: Matrices,
    tau: Matrices,
    SIZE: gl.constexpr,
    UNUSED: gl.constexpr,
    PHASE: gl.constexpr,
    CHAINED: gl.constexpr,
) -> None:
    """The tile's first `UNUSED` rows and columns take no registers."""
    THREADS: gl.constexpr = 32 // _ROW_LANES * gl.num_warps()
    SHAPE: gl.constexpr = (SIZE // _ROW_LANES, _ROW_LANES, SIZE // THREADS, THREADS)
    DOWN: gl.constexpr = (SHAPE[0], SHAPE[1], 1, 1)
    LAYOUT: gl.constexpr = gl.BlockedLayout(
        [1] * 4, [1, _ROW_LANES, 1, 32 // _ROW_LANES], [1, 1, 1, gl.num_warps()], [1, 3, 0, 2]
    )
    follow_previous(CHAINED)
    matrix, corner = gl.program_id(0), -source.rows + SIZE
    row_start, column_start = (
        indices(SHAPE, 0, LAYOUT) * SHAPE[1],
        indices(SHAPE, 2, LAYOUT) * THREADS,
    )
    row, column = row_start + indices(SHAPE, 1, LAYOUT), column_start + indices(SHAPE, 3, LAYOUT)
    used = (row_start >= UNUSED) & (column_start >= UNUSED)
    a = load(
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
            across = gl.where(columns, entry(a, is_k, lane, 0), 0.0)
            down = reshape_to(across, DOWN, LAYOUT)
            is_head, in_tail = near_rows & (row == k + 1), ~near_rows | (row > k + 1)
            tail = gl.where(in_tail, down, 0.0)
            head = pick(pick(down, is_head, 0), True, 1)
            beta, pivot, weight = reflect(head, _sum_rows(tail * tail, rows))
            u_down = gl.where(is_head, pivot, tail)
            u_across = gl.where(~near_columns | (column > k + 1), across, 0.0)
            u_across = gl.where(near_columns & (column == k + 1), pivot, u_across)

            # H A H = A - u w' - w u', with p = weight A u and w = p - (weight u'p / 2) u.
            p_across = gl.where(columns, _sum_rows(u_down * a, rows) * weight, 0.0)
            p_down = reshape_to(p_across, DOWN, LAYOUT)
            half = 0.5 * weight * _sum_rows(u_down * p_down, rows)
            w_down, w_across = p_down - half * u_down, p_across - half * u_across
            a = gl.where(rows & columns, a - u_down * w_across - w_down * u_across, a)

            store(tridiagonal, matrix, column - corner, 0, across, near_columns & (column == k))
            store(tridiagonal, matrix, step + gl.zeros_like(beta).to(gl.int32), 1, beta)
            if tau is not None:
                idle = pivot == 0
                to_unit = gl.where(idle, 0.0, quotient(gl.zeros_like(pivot) + 1, pivot))
                below = columns & (column > k + 1)
                store(source, matrix, column - corner, step, u_across * to_unit, below)
                own_tau = gl.where(idle, 0.0, quotient(-pivot, beta))
                store(tau, matrix, step + gl.zeros_like(beta).to(gl.int32), 0, own_tau)
