"""Ranks a merge's poles by counting, and sets aside those whose z is too small to move them."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from eigh_twostage.divide_conquer import table as field
from eigh_twostage.divide_conquer.sorting import precedes
from eigh_twostage.divide_conquer.table import locate, total
from qr_householder.product import load_operand, value_of
from registry.floats import epsilon, exponent_of, power_of_two
from registry.launch import Matrices
from registry.launch.device import follow_previous, load, store


@gluon.jit
def _load_z(halves: Matrices, matrix: gl.tensor, start: gl.tensor, index: gl.tensor) -> gl.tensor:
    """The last row of the first half's eigenvectors, then the first row of the second's."""
    row = gl.where(index < halves.rows, halves.rows - 1, 0)
    return value_of(load_operand(halves, matrix, row, start + index, index < 2 * halves.rows))


@gluon.jit
def deflate(
    table: Matrices,
    n: gl.tensor,
    size: gl.tensor,
    tridiagonal: Matrices,
    halves: Matrices,
    poles: Matrices,
    roots: Matrices,
    CHAINED: gl.constexpr,
) -> None:
    follow_previous(CHAINED)
    matrix, start, length, own, others = locate(n, size, 4)
    # Zero if there is no second half, and then everything deflates.
    tear = load(tridiagonal, matrix, start + halves.rows - 1, 1)
    peak = gl.zeros_like(others).to(tear.dtype) + gl.abs(tear)
    for first in range(0, length, others.numel):
        other = first + others
        peak = gl.maximum(peak, gl.abs(load(poles, matrix, start + other, 0, other < length)))
    exponent = exponent_of(gl.max(gl.max(gl.max(peak, 2), 1), 0))
    to_unit = power_of_two(-exponent, tear.dtype)
    strength = gl.abs(tear) * to_unit
    NEGLIGIBLE: gl.constexpr = epsilon(tear.dtype) / 4

    pole, z = load(poles, matrix, start + own, 0), _load_z(halves, matrix, start, own)
    is_kept = strength * gl.abs(z) > NEGLIGIBLE
    # The deflated go last, in any order.
    key = gl.where(is_kept, pole, float("inf"))
    kept, rank = gl.zeros_like(others), gl.zeros_like(own + others)
    for first in range(0, length, others.numel):
        other = first + others
        other_kept = strength * gl.abs(_load_z(halves, matrix, start, other)) > NEGLIGIBLE
        other_key = gl.where(other_kept, load(poles, matrix, start + other, 0), float("inf"))
        rank += precedes(other_key, other, key, own).to(gl.int32)
        kept += other_kept.to(gl.int32)
    rank = total(rank)

    exists = own < gl.cdiv(length, 8) * 8
    z = gl.where(is_kept, gl.where((own >= halves.rows) & (tear < 0), -z, z), 0.0)
    store(table, matrix, start + own, field.POLE, pole * to_unit, exists)
    store(table, matrix, start + own, field.RANK, rank, exists)
    store(table, matrix, start + own, field.Z, z, exists)
    sorted_pole = gl.where(is_kept, pole * to_unit, field.FAR_AWAY)
    store(table, matrix, start + rank, field.SORTED_POLE, sorted_pole, exists)
    store(table, matrix, start + rank, field.WEIGHT, strength * z * z, exists)
    store(roots, matrix, start + rank, 0, pole, exists)
    store(table, matrix, start + own, field.KEPT, total(kept), own == 0)
    store(table, matrix, start + own, field.SCALE, power_of_two(exponent, tear.dtype), own == 0)
    store(table, matrix, start + own, field.TOTAL_WEIGHT, 2 * strength, own == 0)
