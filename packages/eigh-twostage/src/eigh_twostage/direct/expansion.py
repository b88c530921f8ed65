"""Applies the reflectors of `reduction` to the tridiagonal matrix's real eigenvectors."""

import triton
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from eigh_twostage.parts import choose, conjugate, load_parts, minus_product, store_parts, times
from qr_householder.tile_apply import ITEM_COLUMNS, apply_in_tiles, item_layout
from registry.launch import Matrices, Plan
from registry.launch.device import follow_previous, load
from registry.registers import indices

_WARPS = 4
_BYTES_OF_A_COLUMN_PER_THREAD = 64


def undo_tridiagonalisation(
    plan: Plan, a: Matrices, tau: Matrices, real: Matrices, vectors: Matrices
) -> None:
    """vectors = Q real. If `a` is real, the two must be the same."""
    if not a.data.dtype.is_complex:
        if a.rows > 2:
            below = vectors.block(1, 0)
            apply_in_tiles(plan, a.block(1, 0), tau.block(0, 0, a.rows - 2), below, below)
        return
    rows = max(triton.next_power_of_2(a.rows), 32)
    row_lanes = min(rows * a.data.dtype.itemsize // _BYTES_OF_A_COLUMN_PER_THREAD, 32)
    groups, items = triton.cdiv(vectors.columns, ITEM_COLUMNS.value), 32 * _WARPS // row_lanes
    plan.launch(
        _apply_complex,
        triton.cdiv(a.batch * groups, items),
        *(a.parts(), tau.parts(), real, vectors.parts(), groups),
        SHAPE=(items, rows, ITEM_COLUMNS.value),
        ROW_LANES=row_lanes,
        num_warps=_WARPS,
    )


@gluon.jit
def _apply_complex(
    a: gl.tuple,
    tau: gl.tuple,
    real: Matrices,
    vectors: gl.tuple,
    groups: gl.tensor,
    SHAPE: gl.constexpr,
    ROW_LANES: gl.constexpr,
    CHAINED: gl.constexpr,
) -> None:
    """The tile is that of `qr_householder.tile_apply`."""
    LAYOUT: gl.constexpr = item_layout(ROW_LANES, gl.num_warps())
    follow_previous(CHAINED)
    item = gl.program_id(0).to(gl.int64) * SHAPE[0] + indices(SHAPE, 0, LAYOUT)
    exists = item // groups < real.batch
    matrix, row = gl.where(exists, item // groups, 0), indices(SHAPE, 1, LAYOUT)
    column = item % groups * ITEM_COLUMNS + indices(SHAPE, 2, LAYOUT)
    start = load(real, matrix, row, column)
    c = (start, 0 * start)  # A failed matrix's NaN goes to both parts.
    for done in range(real.rows - 1):
        k = real.rows - 2 - done
        v = choose(row == k + 1, (1.0, 0.0), load_parts(a, matrix, row, k, row > k + 1))
        terms = times(conjugate(v), c)
        dots = (gl.sum(terms[0], 1, keep_dims=True), gl.sum(terms[1], 1, keep_dims=True))
        c = minus_product(c, v, times(load_parts(tau, matrix, k, 0), dots))
    store_parts(vectors, matrix, row, column, c, exists)
