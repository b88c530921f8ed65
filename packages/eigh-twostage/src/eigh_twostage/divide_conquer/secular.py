"""The roots of 1 + sum_i w_i / (pole_i - x) = 0, and the eigenvectors z_i / (pole_i - root).

A root lies between two poles, or past the last. The iteration is Gragg's: it matches the function
and two derivatives with one that has only those two poles, and converges cubically from any start.
The axis is mirrored where needed, so that the root is at a positive offset from its origin.
"""

import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from eigh_twostage.divide_conquer import table as field
from eigh_twostage.divide_conquer.table import distance, load_field, locate, total
from registry.floats import epsilon, reciprocal
from registry.launch import Matrices
from registry.launch.device import follow_previous, load, store
from registry.registers import reshape_to

_MOST_ITERATIONS = gl.constexpr(100)


@gluon.jit
def _evaluate(
    table: Matrices,
    matrix: gl.tensor,
    start: gl.tensor,
    kept: gl.tensor,
    others: gl.tensor,
    origin_pole: gl.tensor,
    origin_rank: gl.tensor,
    offset: gl.tensor,
    ratio: gl.tensor,
) -> gl.tuple:
    """The function, the sum of its terms' magnitudes, |offset| f', and the origin's part of that.

    `ratio` is the distance to the origin over the distance to the other pole.
    """
    size = gl.zeros_like(offset) + gl.sum(gl.zeros_like(others), 2, keep_dims=True)
    value, slope, near = size.to(gl.float64), size, size
    for first in range(0, kept, others.numel):
        other = first + others
        pole = load_field(
            table, matrix, start + other, field.SORTED_POLE, start + kept, field.FAR_AWAY
        )
        weight = load_field(table, matrix, start + other, field.WEIGHT, start + kept, 0.0)
        apart = distance(pole, other.to(pole.dtype), origin_pole, origin_rank, pole.dtype)
        inverse = reciprocal(apart - offset)
        term, closeness = weight * inverse, offset * inverse
        value += gl.sum(term, 2, keep_dims=True).to(gl.float64)
        size += gl.sum(gl.abs(term), 2, keep_dims=True)
        slope += gl.sum(term * closeness, 2, keep_dims=True)
        near += gl.sum(term * closeness * (ratio - closeness), 2, keep_dims=True)
    value = (1 + total(value)).to(offset.dtype)
    return value, 1 + total(size), gl.abs(total(slope)), gl.abs(total(near)) / (1 + ratio)


@gluon.jit
def _model_root(value: gl.tensor, near: gl.tensor, far: gl.tensor, ratio: gl.tensor) -> gl.tuple:
    """Solves value + near h / (1 + h) + far h / (1 - ratio h) = 0, for both h and 1 + h.

    The one keeps its accuracy for a small step, the other for a root very near the origin.
    """
    square = far - ratio * (value + near)
    linear = (value + near) * (1 + ratio) + near * ratio - far
    constant = near * (1 + ratio)
    root = gl.sqrt(gl.abs(linear * linear + 4 * square * constant))
    multiple = gl.where(linear > 0, 2 * constant / (linear + root), (root - linear) / (2 * square))
    return -2 * value / (value * (1 - ratio) + near + far + root), multiple


@gluon.jit
def find_roots(
    table: Matrices,
    n: gl.tensor,
    size: gl.tensor,
    roots: Matrices,
    info: Matrices,
    CHAINED: gl.constexpr,
) -> None:
    follow_previous(CHAINED)
    matrix, start, length, own, others = locate(n, size)
    kept = load(table, matrix, start, field.KEPT).to(gl.int32)
    is_root, is_last = own < kept, own >= kept - 1
    pole = load(table, matrix, start + own, field.SORTED_POLE, own < length)
    next_pole = load(table, matrix, start + own + 1, field.SORTED_POLE, ~is_last)
    weight = load(table, matrix, start + own, field.WEIGHT, is_root)
    next_weight = load(table, matrix, start + own + 1, field.WEIGHT, ~is_last)
    EPS: gl.constexpr = epsilon(pole.dtype)
    rank = own.to(pole.dtype)
    gap = gl.where(is_last, float("inf"), distance(next_pole, rank + 1, pole, rank, pole.dtype))
    x = gl.where(is_last, 1.01 * load(table, matrix, start, field.TOTAL_WEIGHT), gap / 2)
    low, high = gl.zeros_like(x) + EPS**5, x
    side = gl.zeros_like(x) + 1
    searching, iteration = is_root, 0
    while (gl.max(gl.reshape(searching.to(gl.int32), [own.numel]), 0) > 0) & (
        iteration < _MOST_ITERATIONS
    ):
        ratio = x / (gap - x)
        value, magnitude, slope, near = _evaluate(
            table, matrix, start, kept, others, pole, rank, side * x, ratio
        )
        # The first point is the middle. If the root lies beyond, the next pole becomes its origin.
        beyond = (iteration == 0) & (value < 0) & ~is_last
        side, near = gl.where(beyond, -1.0, side), gl.where(beyond, slope - near, near)
        pole, rank = gl.where(beyond, next_pole, pole), gl.where(beyond, rank + 1, rank)
        weight = gl.where(beyond, next_weight, weight)
        near = gl.maximum(near, weight / x) / magnitude
        value, slope = side * value / magnitude, slope / magnitude

        low, high = gl.where(value < 0, x, low), gl.where(value < 0, high, x)
        step, multiple = _model_root(value, near, gl.maximum(slope - near, 0.0), ratio)
        is_small = gl.abs(multiple - 1) < 0.25
        proposed = gl.where(is_small, x + x * step, x * multiple)
        bracketed = (proposed >= low) & (proposed <= high)
        # A step leaves less than slope * step^2 of the function's value.
        last_step = is_small & bracketed & (slope * step * step <= EPS / 4)
        is_zero = (gl.abs(value) <= EPS) | (high - low <= 2 * EPS * high)
        proposed = gl.where(bracketed, proposed, gl.sqrt(low) * gl.sqrt(high))
        x = gl.where(searching & (last_step | ~is_zero), proposed, x)
        searching &= ~(last_step | is_zero)
        iteration += 1

    offset = gl.where(is_root, side * x, 0.0)
    store(table, matrix, start + own, field.ORIGIN_POLE, pole, own < length)
    store(table, matrix, start + own, field.ORIGIN_RANK, rank, own < length)
    store(table, matrix, start + own, field.OFFSET, offset, own < length)
    root = (pole + offset) * load(table, matrix, start, field.SCALE)
    store(roots, matrix, start + own, 0, root, is_root)
    store(info, matrix, 0 * own, 0, searching.to(gl.int32), searching)


@triton.jit
def _multiply(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return a * b


@gluon.jit
def _multiply_eights(x: gl.tensor) -> gl.tensor:
    """The product of each thread's eight other indices. So few distances cannot underflow."""
    by_thread = gl.reshape(x, (x.shape[0], x.shape[1], 2, x.shape[2] // 8, 4))
    return gl.reduce(gl.reduce(by_thread, 4, _multiply), 2, _multiply)


@gluon.jit
def recompute_z(table: Matrices, n: gl.tensor, size: gl.tensor, CHAINED: gl.constexpr) -> None:
    """The z, times a constant, for which the computed roots are exact (Loewner's formula).

    That makes the eigenvectors orthogonal. It is a product of n ratios, so it runs in float64.
    """
    follow_previous(CHAINED)
    matrix, start, length, own, others = locate(n, size, 4)
    kept = load(table, matrix, start, field.KEPT).to(gl.int32)
    z = load(table, matrix, start + own, field.Z, own < length)
    pole = load(table, matrix, start + own, field.POLE).to(gl.float64)
    rank = load(table, matrix, start + own, field.RANK).to(gl.float64)
    squared = _multiply_eights(gl.zeros_like(own + others).to(gl.float64) + 1)
    for first in range(0, kept, others.numel):
        other, row = (first + others).to(gl.float64), start + first + others
        origin_pole = load(table, matrix, row, field.ORIGIN_POLE).to(gl.float64)
        origin_rank = load(table, matrix, row, field.ORIGIN_RANK).to(gl.float64)
        offset = load(table, matrix, row, field.OFFSET).to(gl.float64)
        other_pole = load(table, matrix, row, field.SORTED_POLE).to(gl.float64)
        to_root = distance(origin_pole, origin_rank, pole, rank, z.dtype) + offset
        to_pole = distance(other_pole, other, pole, rank, z.dtype)
        exists = first + others < kept
        to_pole = gl.where(exists & (other != rank), to_pole, 1.0)
        squared *= _multiply_eights(gl.where(exists, to_root, 1.0)) / _multiply_eights(to_pole)
    squared = gl.reduce(gl.reduce(squared, 2, _multiply), 1, _multiply)
    LAYOUT: gl.constexpr = z.type.layout
    squared = reshape_to(squared, z.shape, LAYOUT)
    magnitude = gl.sqrt(gl.abs(squared)).to(z.dtype)
    store(table, matrix, start + own, field.Z, gl.where(z < 0, -magnitude, magnitude), z != 0)


@triton.jit
def load_roots(table: Matrices, matrix: tl.tensor, row: tl.tensor) -> tl.tuple:
    origin_pole = load(table, matrix, row, field.ORIGIN_POLE)
    origin_rank = load(table, matrix, row, field.ORIGIN_RANK)
    return origin_pole, origin_rank, load(table, matrix, row, field.OFFSET)


@triton.jit
def vector_entries(
    table: Matrices,
    matrix: tl.tensor,
    row: tl.tensor,
    end: tl.tensor,
    roots: tl.tuple,
    factor: tl.tensor,
) -> tl.tensor:
    """The entries in these rows of the table, of the eigenvectors for these roots."""
    origin_pole, origin_rank, offset = roots
    pole = load_field(table, matrix, row, field.POLE, end, 0.0)
    rank = load_field(table, matrix, row, field.RANK, end, -1.0)
    z = load_field(table, matrix, row, field.Z, end, 0.0)
    apart = distance(pole, rank, origin_pole, origin_rank, pole.dtype) - offset
    entries = tl.where(z == 0, 0.0, factor * reciprocal(apart) * z)
    return tl.where(offset == 0, (rank == origin_rank).to(pole.dtype), entries)


@gluon.jit
def scale_vectors(table: Matrices, n: gl.tensor, size: gl.tensor, CHAINED: gl.constexpr) -> None:
    follow_previous(CHAINED)
    matrix, start, length, own, others = locate(n, size)
    roots = load_roots(table, matrix, start + own)
    # With the offset as their factor the entries are at most z, so their squares cannot overflow.
    offset = roots[2]
    squared = gl.sum(gl.zeros_like(own + others), 2, keep_dims=True).to(gl.float64)
    for first in range(0, length, others.numel):
        other = first + others
        entries = vector_entries(table, matrix, start + other, start + length, roots, offset)
        squared += gl.sum(entries * entries, 2, keep_dims=True).to(gl.float64)
    factor = offset.to(gl.float64) * gl.rsqrt(total(squared))
    store(table, matrix, start + own, field.FACTOR, factor, own < length)
