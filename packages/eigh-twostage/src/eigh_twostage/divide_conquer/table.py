"""What the steps of a merge tell each other, and how their programs are laid out.

Poles that deflation keeps must be distinct. LAPACK rotates close ones together, one after another.
Here the pole of rank r is instead moved up by r times a step that is far below rounding error. A
pole is thus a pair (value, rank), and so is a root's origin, the nearer pole, from which the root
is kept as an offset. Differences of such pairs have full relative accuracy, which is all that the
eigenvectors' orthogonality needs.
"""

import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from registry.floats import epsilon
from registry.launch import Matrices
from registry.launch.device import address
from registry.registers import indices

# The table has a row for each index, and deflated ones up to a multiple of 8.
# Values are divided by the merge's scale.
# By the column of the halves' eigenvectors; z is 0 if deflated:
POLE, RANK, Z = map(tl.constexpr, range(3))
# By rank, the deflated last and at `FAR_AWAY`. The weight is |e| z^2:
SORTED_POLE, WEIGHT = map(tl.constexpr, range(3, 5))
# By root. A deflated pole is its own root, with offset 0. The factor normalises the eigenvector:
ORIGIN_POLE, ORIGIN_RANK, OFFSET, FACTOR = map(tl.constexpr, range(5, 9))
# In each merge's first row:
KEPT, SCALE, TOTAL_WEIGHT = map(tl.constexpr, range(9, 12))
# By the column of the result, in the last merge:
CHOSEN_ROOT = tl.constexpr(12)
COLUMNS = 13
FAR_AWAY = tl.constexpr(-8.0)

OWN = gl.constexpr(32)
"""Indices that a program answers for. It pairs each with every other index of the merge."""


@triton.jit
def distance(
    pole: tl.tensor,
    rank: tl.tensor,
    origin_pole: tl.tensor,
    origin_rank: tl.tensor,
    DTYPE: tl.constexpr,
) -> tl.tensor:
    """pole - origin. The step adds up to eps / 4 over 32768 poles."""
    return (pole - origin_pole) + (rank - origin_rank) * (epsilon(DTYPE) * 2.0**-17)


@gluon.jit
def locate(n: gl.tensor, size: gl.tensor, LANES: gl.constexpr = 1) -> gl.tuple:
    """This program's matrix, its merge's first index and length, and two ranges within the merge.

    The axes are (own index, warp, other index). The caller moves the second range along the merge.
    With several `LANES` to an own index, a thread uses what it loads for that many own indices.
    """
    SHAPE: gl.constexpr = (OWN, gl.num_warps(), 16 if LANES == 1 else 8 * LANES)
    LAYOUT: gl.constexpr = gl.BlockedLayout(
        [1, 1, 4], [32 // LANES, 1, LANES], [1, gl.num_warps(), 1], [2, 0, 1]
    )
    tiles, merges = gl.cdiv(size, OWN), gl.cdiv(n, size)
    start = gl.program_id(0) // tiles % merges * (size // 8) * 8
    own = gl.program_id(0) % tiles * OWN + indices(SHAPE, 0, LAYOUT)
    others = indices(SHAPE, 1, LAYOUT) * SHAPE[2] + indices(SHAPE, 2, LAYOUT)
    return gl.program_id(0) // (tiles * merges), start, gl.minimum(size, n - start), own, others


@gluon.jit
def total(x: gl.tensor) -> gl.tensor:
    """The sum over the other indices."""
    return gl.sum(gl.sum(x, 2, keep_dims=True), 1, keep_dims=True)


@triton.jit
def load_field(
    table: Matrices,
    matrix: tl.tensor,
    row: tl.tensor,
    FIELD: tl.constexpr,
    end: tl.tensor,
    BEYOND: tl.constexpr,
) -> tl.tensor:
    """Rows up to `end`, rounded up so that they can be read in vectors; then `BEYOND`."""
    return tl.load(address(table, matrix, row, FIELD), row < tl.cdiv(end, 8) * 8, BEYOND)
