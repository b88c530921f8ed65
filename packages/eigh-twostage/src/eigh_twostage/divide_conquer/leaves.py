"""The smallest blocks of the torn tridiagonal matrix, solved by Jacobi's method."""

import triton
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from eigh_jacobi.rotations import diagonalise
from eigh_jacobi.tuning import choose_tile
from eigh_twostage.tuning import Tuning
from qr_householder.product import store_operand
from registry.launch import Matrices, Plan
from registry.launch.device import follow_previous, load, store
from registry.registers import coalesced, indices, pick


def solve_leaves(
    plan: Plan,
    tridiagonal: Matrices,
    values: Matrices,
    vectors: Matrices,
    info: Matrices,
    tuning: Tuning,
) -> None:
    """The leaves have `vectors.rows` rows; the last may have fewer."""
    leaves = tridiagonal.batch * triton.cdiv(tridiagonal.rows, vectors.rows)
    tile = choose_tile(tuning.hardware, leaves, vectors.rows, values.data.dtype)
    programs = triton.cdiv(leaves, tile.matrices)
    plan.launch(_solve_leaves, programs, tridiagonal, values, vectors, info, **tile.parameters)


@gluon.jit
def _solve_leaves(
    tridiagonal: Matrices,
    values: Matrices,
    vectors: Matrices,
    info: Matrices,
    SHAPE: gl.constexpr,
    LANES: gl.constexpr,
    WARPS: gl.constexpr,
    USED: gl.constexpr,
    CHAINED: gl.constexpr,
) -> None:
    LAYOUT: gl.constexpr = coalesced(SHAPE, 1, gl.num_warps())
    follow_previous(CHAINED)
    size = vectors.rows
    leaves = gl.cdiv(tridiagonal.rows, size)
    leaf = gl.program_id(0) * SHAPE[0] + indices(SHAPE, 0, LAYOUT)
    matrix, start = leaf // leaves, leaf % leaves * size
    row, column = indices(SHAPE, 1, LAYOUT), indices(SHAPE, 2, LAYOUT)
    index = start + column
    exists = (matrix < tridiagonal.batch) & (column < size) & (index < tridiagonal.rows)
    before = load(tridiagonal, matrix, index - 1, 1, exists & (index > 0))
    after = load(tridiagonal, matrix, index, 1, exists)
    is_first, is_last = column == 0, column == size - 1
    torn = gl.abs(gl.where(is_first, before, 0.0)) + gl.abs(gl.where(is_last, after, 0.0))
    a = gl.where(row == column, load(tridiagonal, matrix, index, 0, exists) - torn, 0.0)
    a = gl.where(row == column - 1, before, gl.where((row == column + 1) & ~is_last, after, a))
    a, v, failed = diagonalise((a,), LANES, WARPS, USED)
    store(values, matrix, index, 0, pick(a, row == column, 1), exists)
    store_operand(vectors, matrix, row, index, v[0], exists)
    store(info, matrix, 0, 0, failed.to(gl.int32), failed)
