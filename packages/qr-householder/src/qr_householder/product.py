"""Matrix products at full accuracy on the tensor cores; for float32, on the float16 ones.

An operand is scaled by a power of two to the top of float16's range and split into x = high + low,
which keeps 22 bits or more. Then a b = high high + high low + low high, up to rounding (Ootomo and
Yokota, 2022). The tensor core's accumulator truncates, so the small terms go first, and callers add
up long products tile by tile outside it.

The left operand is any float32 tile; each of its rows gets its own scale. The right one has entries
of at most 4, as V and T do, so it has a fixed scale and can be stored already split. A stored split
is a float16 `Matrices` with two planes for each matrix: high at 2 i, low at 2 i + 1.

float64 operands, and float32 ones without that bound, are plain instead: a tuple of one tile,
stored as it is. The dtype of the stored operand tells a kernel which kind it has.
"""

import torch
import triton
import triton.language as tl

from qr_householder.tuning import SPLIT
from registry.floats import exponent_of, power_of_two
from registry.launch import Matrices, Plan
from registry.launch.arguments import in_whole_vectors
from registry.launch.device import load, store

BOUNDED_SCALE = tl.constexpr(2.0**13)


def planes(dtype: torch.dtype) -> int:
    """How many stored matrices make one operand."""
    return 2 if dtype == SPLIT else 1


def allocate_operands(
    plan: Plan, batch: int, rows: int, columns: int, dtype: torch.dtype = SPLIT
) -> Matrices:
    """The rows are rounded up, so that columns can be read in vectors."""
    return plan.allocate(dtype, planes(dtype) * batch, in_whole_vectors(rows, dtype), columns)


@triton.constexpr_function
def is_split(pointer: tl.dtype) -> bool:
    return pointer.element_ty == tl.float16


@triton.jit
def _split(x: tl.tensor, GRID: tl.constexpr) -> tl.tuple:
    coarse = x
    if GRID:
        coarse = (x + 1.5 * 2**23 * GRID) - 1.5 * 2**23 * GRID
    high = coarse.to(tl.float16)
    return high, (x - high.to(tl.float32)).to(tl.float16)


@triton.jit
def split_rows(x: tl.tensor, ON_GRID: tl.constexpr = False) -> tl.tuple:
    """Any float32 tile as a left operand: (high, low, the factor that undoes both scales)."""
    shift = tl.maximum(exponent_of(tl.max(tl.abs(x), 1)) - 13, -126)[:, None]
    high, low = _split(x * power_of_two(-shift, x.dtype), 4 if ON_GRID else 0)
    return high, low, power_of_two(shift, x.dtype) * (1 / BOUNDED_SCALE)


@triton.jit
def split_bounded(x: tl.tensor, ON_GRID: tl.constexpr = False) -> tl.tuple:
    """A tile with entries of at most 4 as a right operand: (high, low)."""
    return _split(x * BOUNDED_SCALE, 2 if ON_GRID else 0)


@triton.jit
def left_operand(x: tl.tensor, stored: Matrices) -> tl.tuple:
    """Any tile as a left operand, of the same kind as `stored`."""
    return split_rows(x) if is_split(stored.data.dtype) else (x,)


@triton.jit
def bounded_operand(x: tl.tensor, stored: Matrices) -> tl.tuple:
    """A tile as a right operand, of the same kind as `stored`."""
    return split_bounded(x) if is_split(stored.data.dtype) else (x,)


@triton.jit
def value_of(right: tl.tuple) -> tl.tensor:
    if len(right) == 1:
        return right[0]
    else:
        return (right[0].to(tl.float32) + right[1].to(tl.float32)) * (1 / BOUNDED_SCALE)


@triton.jit
def as_left(right: tl.tuple) -> tl.tuple:
    """A right operand as a left one."""
    if len(right) == 1:
        return right
    else:
        return right[0], right[1], 1 / (BOUNDED_SCALE * BOUNDED_SCALE)


@triton.jit
def product(left: tl.tuple, right: tl.tuple, FAST: tl.constexpr = False) -> tl.tensor:
    """left @ right. Keep the inner dimension to 128 or less. `FAST` keeps 11 bits of a split."""
    if right[0].dtype == tl.float64:
        tile = tl.dot(left[0], right[0], out_dtype=tl.float64)
        # Keeps Triton from merging the caller's sum of tiles into one long, inaccurate chain.
        return tl.fma(tile, tl.full((), 1, tl.float64), tl.zeros_like(tile))
    elif len(right) == 1:
        return tl.dot(left[0], right[0], input_precision="tf32x3")
    elif FAST:
        return tl.dot(left[0], right[0]) * left[2]
    else:
        small_terms = tl.dot(left[0], right[1], tl.dot(left[1], right[0]))
        return tl.dot(left[0], right[0], small_terms) * left[2]


@triton.jit
def unbiased_product(left: tl.tuple, right: tl.tuple) -> tl.tensor:
    """`product` for long chains of orthogonal factors, on operands that were split `ON_GRID`.

    Truncation shrinks each `product` by about 1e-7, and along a chain that adds up. On the grid,
    high times high is exact in 24 bits, so only rounding to nearest remains. The low parts are
    larger, so their product counts too.
    """
    small_terms = tl.dot(left[0], right[1], tl.dot(left[1], right[0], tl.dot(left[1], right[1])))
    return tl.fma(tl.dot(left[0], right[0]), left[2], small_terms * left[2])


@triton.jit
def load_operand(
    stored: Matrices, index: tl.tensor, row: tl.tensor, column: tl.tensor, mask: tl.tensor = True
) -> tl.tuple:
    if is_split(stored.data.dtype):
        high = load(stored, 2 * index, row, column, mask)
        return high, load(stored, 2 * index + 1, row, column, mask)
    else:
        return (load(stored, index, row, column, mask),)


@triton.jit
def store_operand(
    stored: Matrices,
    index: tl.tensor,
    row: tl.tensor,
    column: tl.tensor,
    values: tl.tensor,
    mask: tl.tensor = True,
    ON_GRID: tl.constexpr = False,
) -> None:
    if is_split(stored.data.dtype):
        high, low = split_bounded(values, ON_GRID)
        store(stored, 2 * index, row, column, high, mask)
        store(stored, 2 * index + 1, row, column, low, mask)
    else:
        store(stored, index, row, column, values, mask)
