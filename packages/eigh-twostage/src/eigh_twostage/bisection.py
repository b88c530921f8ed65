"""Eigenvalues of a tridiagonal matrix by Sturm counts, each in its own lane.

The number of negative pivots in the LDL' of T - x I is the number of eigenvalues below x. Every
eigenvalue descends the same tree of intervals, so results ascend even if rounding upsets a count.
"""

import math

import torch
import triton
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from eigh_twostage.normalise import restore
from eigh_twostage.tuning import Tuning
from registry.floats import epsilon, reciprocal
from registry.launch import Matrices, Plan
from registry.launch.device import follow_previous, load, store
from registry.registers import indices, pick


def bisect(
    plan: Plan,
    tridiagonal: Matrices,
    scaling: Matrices,
    info: Matrices,
    values: Matrices,
    first: int,
    tuning: Tuning,
) -> None:
    """Fills `values` with the original matrix's eigenvalues from index `first` on."""
    # With lanes to spare, each round cuts an interval at several points.
    points = tuning.bisection_points(values.batch * values.rows)
    warps = min(points, 4)
    # Otherwise a lane takes two eigenvalues, which share its loads.
    each = 64 if points == 1 and values.rows > 32 else 32 * warps // points
    bits = 3 - math.log2(torch.finfo(values.data.dtype).eps)
    plan.launch(
        _bisect,
        values.batch * triton.cdiv(values.rows, each),
        *(tridiagonal, scaling, info, values, first, math.ceil(bits / math.log2(points + 1))),
        VALUES=each,
        POINTS=points,
        num_warps=warps,
    )


@gluon.jit
def _norm_bound(tridiagonal: Matrices, matrix: gl.tensor) -> gl.tensor:
    THREADS: gl.constexpr = 32 * gl.num_warps()
    index = gl.arange(0, THREADS, gl.BlockedLayout([1], [32], [gl.num_warps()], [0]))
    bound = gl.zeros_like(index).to(tridiagonal.data.dtype.element_ty)
    for start in range(0, tridiagonal.rows, THREADS):
        row = start + index
        above = gl.abs(load(tridiagonal, matrix, row - 1, 1, row > 0))
        here = gl.abs(load(tridiagonal, matrix, row, 0)) + gl.abs(load(tridiagonal, matrix, row, 1))
        bound = gl.maximum(bound, above + here)
    return gl.max(bound, 0)


@gluon.jit
def _count_below(
    tridiagonal: Matrices, matrix: gl.tensor, x: gl.tensor, step: gl.tensor
) -> gl.tensor:
    # A zero pivot makes the next one infinite, which counts correctly unless a coupling is zero.
    TINY: gl.constexpr = epsilon(x.dtype) ** 4
    BITS: gl.constexpr = x.dtype.primitive_bitwidth
    count = gl.zeros_like(x).to(gl.int32)
    inverse, previous = gl.zeros_like(x), gl.sum(gl.zeros_like(step), 2, keep_dims=True).to(x.dtype)
    for start in range(0, tridiagonal.rows, step.numel):
        row = start + step
        # Past the end, an entry above every eigenvalue.
        diagonal = gl.where(row < tridiagonal.rows, load(tridiagonal, matrix, row, 0), 8.0)
        coupling = load(tridiagonal, matrix, row, 1)
        squared = gl.fma(coupling, coupling, gl.zeros_like(coupling) + TINY)
        for current in gl.static_range(step.numel):
            pivot = gl.fma(-previous, inverse, pick(diagonal, step == current, 2) - x)
            count -= (pivot.to(gl.int64 if BITS == 64 else gl.int32, bitcast=True) >> BITS - 1).to(
                gl.int32
            )
            previous, inverse = pick(squared, step == current, 2), reciprocal(pivot)
    return count


@gluon.jit
def _bisect(
    tridiagonal: Matrices,
    scaling: Matrices,
    info: Matrices,
    values: Matrices,
    first: gl.tensor,
    rounds: gl.tensor,
    VALUES: gl.constexpr,
    POINTS: gl.constexpr,
    CHAINED: gl.constexpr,
) -> None:
    # The axes are (eigenvalue, point, row of the matrix).
    SHAPE: gl.constexpr = (VALUES, POINTS, 16)
    LAYOUT: gl.constexpr = gl.BlockedLayout(
        [1] * 3, [32 // POINTS, POINTS, 1], [gl.num_warps(), 1, 1], [2, 1, 0]
    )
    follow_previous(CHAINED)
    tiles = gl.cdiv(values.rows, VALUES)
    matrix = gl.program_id(0) // tiles
    place = gl.program_id(0) % tiles * VALUES + indices(SHAPE, 0, LAYOUT)
    bound = _norm_bound(tridiagonal, matrix)
    high = gl.zeros_like(place).to(bound.dtype) + bound
    low = -high
    fraction = (indices(SHAPE, 1, LAYOUT) + 1).to(bound.dtype) / (POINTS + 1)
    for _ in range(rounds):
        x = low + (high - low) * fraction
        is_above = _count_below(tridiagonal, matrix, x, indices(SHAPE, 2, LAYOUT)) > first + place
        high = gl.min(gl.where(is_above, x, high), 1, keep_dims=True)
        low = gl.max(gl.where(x < high, x, low), 1, keep_dims=True)
    store(values, matrix, place, 0, restore((low + high) / 2, scaling, info, matrix))
