"""Applies the reflectors of `reduction` to the tridiagonal matrix's real eigenvectors."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from qr_householder.tile_apply import apply_in_tiles, cut_into_items, locate_items
from registry.launch import Matrices, Plan
from registry.launch.device import follow_previous, load
from registry.parts import choose, conjugate, load_parts, minus_product, store_parts, times


def undo_tridiagonalisation(
    plan: Plan, a: Matrices, tau: Matrices, real: Matrices, vectors: Matrices
) -> None:
    """vectors = Q real. If `a` is real, the two must be the same."""
    if not a.data.dtype.is_complex:
        if a.rows > 2:
            below = vectors.block(1, 0)
            apply_in_tiles(plan, a.block(1, 0), tau.block(0, 0, a.rows - 2), below, below)
        return
    programs, parameters = cut_into_items(vectors, max(a.rows, 32))
    plan.launch(
        _apply_complex, programs, a.parts(), tau.parts(), real, vectors.parts(), **parameters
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
    follow_previous(CHAINED)
    exists, matrix, row, column = locate_items(real.batch, groups, SHAPE, ROW_LANES)
    start = load(real, matrix, row, column)
    c = (start, 0 * start)  # A failed matrix's NaN goes to both parts.
    for done in range(real.rows - 1):
        k = real.rows - 2 - done
        v = choose(row == k + 1, (1.0, 0.0), load_parts(a, matrix, row, k, row > k + 1))
        terms = times(conjugate(v), c)
        dots = (gl.sum(terms[0], 1, keep_dims=True), gl.sum(terms[1], 1, keep_dims=True))
        c = minus_product(c, v, times(load_parts(tau, matrix, k, 0), dots))
    store_parts(vectors, matrix, row, column, c, exists)
