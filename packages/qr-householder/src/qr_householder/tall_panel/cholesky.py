"""Cholesky factor R of a tail's Gram matrix G, its inverse, and the test of whether to trust them.

Q = tail inv(R) is orthonormal up to the rounding of G, amplified for column k by
sum_i G_ii inv(R)_ik^2. Pivots are no guide to that: a rotated Kahan matrix has no small one.
"""

import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from qr_householder.partial_sums import load_sum
from qr_householder.tuning import PANEL
from registry.launch import Matrices
from registry.launch.device import follow_previous, load, store
from registry.registers import coalesced, entry, indices, pick, reshape_to

_PANEL = gl.constexpr(PANEL)

# Where the passes keep their results, as columns of one float64 matrix for each panel.
INVERSE = gl.constexpr(0)
FIRST_INVERSE = gl.constexpr(PANEL)
FIRST_FACTOR = gl.constexpr(2 * PANEL)
SECOND_FACTOR = gl.constexpr(3 * PANEL)
SQUARED_NORMS = gl.constexpr(4 * PANEL)
REJECTED = gl.constexpr(4 * PANEL + 1)
STATE_COLUMNS = 4 * PANEL + 2

# A chunk's running sum leaves at most about 2^-45 of error in G; amplified, it stays within eps.
_LARGEST_AMPLIFICATION = gl.constexpr(2.0**22)
# Exceeds that error summed over a row, so the shifted matrix is positive definite.
_SHIFT = gl.constexpr(2.0**-38)


@gluon.jit
def _eliminate(square: gl.tensor) -> gl.tensor:
    """Gaussian elimination that builds inv(L) where it makes zeros: U above and inv(L) below."""
    # The axes are (row group, row lane, column group, column lane).
    SHAPE: gl.constexpr = (_PANEL // 4, 4, _PANEL // 8, 8)
    # Each warp holds a copy, so the loop needs no barrier.
    LAYOUT: gl.constexpr = gl.BlockedLayout(
        [1] * 4, [1, 4, 1, 8], [1, gl.num_warps(), 1, 1], [3, 1, 2, 0]
    )
    g = reshape_to(square, SHAPE, LAYOUT)
    row_group, column_group = indices(SHAPE, 0, LAYOUT), indices(SHAPE, 2, LAYOUT)
    row_lane, column_lane = indices(SHAPE, 1, LAYOUT), indices(SHAPE, 3, LAYOUT)
    for current in gl.static_range(SHAPE[0]):
        in_group = column_group == current * SHAPE[1] // SHAPE[3]
        for lane in range(SHAPE[1]):
            lane_of_column = current * SHAPE[1] % SHAPE[3] + lane
            top = entry(g, row_group == current, lane, 0)
            left = entry(g, in_group, lane_of_column, 2)
            pivot = entry(top, in_group, lane_of_column, 2)
            below = (row_group > current) | ((row_group == current) & (row_lane > lane))
            in_column = in_group & (column_lane == lane_of_column)
            top = gl.where(in_column, 1.0, top) * (1.0 / pivot)
            g = gl.where(below, gl.where(in_column, 0.0, g) - left * top, g)
    SQUARE_LAYOUT: gl.constexpr = square.type.layout
    return reshape_to(g, square.shape, SQUARE_LAYOUT)


@gluon.jit
def _cholesky(g: gl.tensor, row: gl.tensor, column: gl.tensor, is_zero: gl.tensor) -> gl.tuple:
    """R and inv(R)'. A zero column gets a unit pivot, and stays exactly zero in both Q and R."""
    g = _eliminate(gl.where(is_zero & (row == column), 1.0, g))
    scale = gl.rsqrt(pick(g, row == column, 2))
    factor = gl.where((row <= column) & ~is_zero, g * scale, 0.0)
    return factor, gl.where(row > column, g, (row == column).to(g.dtype)) * scale


@gluon.jit
def _times_first_factor(
    factor: gl.tensor, state: Matrices, matrix: gl.tensor, row: gl.tensor, column: gl.tensor
) -> gl.tensor:
    store(state, matrix, row, SECOND_FACTOR + column, factor)
    tl.debug_barrier()
    total = gl.zeros_like(factor)
    for k in gl.static_range(_PANEL):
        total += load(state, matrix, row, SECOND_FACTOR + k) * load(
            state, matrix, k, FIRST_FACTOR + column
        )
    return total


@gluon.jit
def cholesky_pass(
    grams: Matrices,
    count: gl.tensor,
    stack: Matrices,
    state: Matrices,
    SECOND: gl.constexpr,
    CHAINED: gl.constexpr,
) -> None:
    """Writes R to the lower half of `stack`, and inv(R) to `state`.

    In the first pass, a second program meanwhile factors the shifted matrix, in case it is needed.
    """
    SHAPE: gl.constexpr = (1, _PANEL, _PANEL)
    LAYOUT: gl.constexpr = coalesced(SHAPE, 1, gl.num_warps())
    follow_previous(CHAINED)
    matrix = gl.program_id(0) if SECOND else gl.program_id(0) // 2
    row, column = indices(SHAPE, 1, LAYOUT), indices(SHAPE, 2, LAYOUT)
    g = load_sum(grams, matrix, count, row, column, 8)
    squared_norms = pick(g, row == column, 1)
    if not SECOND:
        shifts = gl.program_id(0) % 2 != 0
        g = gl.where(shifts & (row == column), g + g * _SHIFT, g)
    factor, inverse = _cholesky(g, row, column, squared_norms == 0)
    if SECOND:
        factor = _times_first_factor(factor, state, matrix, row, column)
    else:
        if shifts:
            store(state, matrix, row, FIRST_FACTOR + column, factor)
            store(state, matrix, column, FIRST_INVERSE + row, inverse)
            store(state, matrix, column, SQUARED_NORMS, squared_norms)
            return
        amplification = gl.sum(inverse * inverse * squared_norms, 2)
        # Written so that NaN fails.
        rejected = gl.max(gl.max(gl.where(amplification <= _LARGEST_AMPLIFICATION, 0, 1), 1), 0)
        store(state, matrix, 0, REJECTED, rejected)
    store(stack, matrix, _PANEL + row, column, factor)
    store(state, matrix, column, INVERSE + row, inverse)
