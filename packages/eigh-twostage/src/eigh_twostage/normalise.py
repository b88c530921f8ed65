"""Copies the named triangle to a full matrix (A - shift I) / scale, of Frobenius norm below 1.

The later stages rely on that bound, and never meet overflow, NaN or Inf: a matrix that holds one of
the latter becomes zero, and its `info` says so. Their errors are relative to the matrix that they
see, so the mean eigenvalue is subtracted if that makes it much smaller.
"""

import torch
import triton
import triton.language as tl

from registry.floats import exponent_of, power_of_two
from registry.launch import Matrices, Plan
from registry.launch.device import follow_previous, load, store
from registry.ops.eigh import NOT_FINITE

_NOT_FINITE = tl.constexpr(NOT_FINITE)
_STRIP = 32
_TILE = 64


def normalise(plan: Plan, source: Matrices, a: Matrices, scaling: Matrices, info: Matrices) -> None:
    """Fills `a`, which may be larger, from the lower triangle of `source`.

    `scaling` gets (scale, shift) in float64, for `restore`.
    """
    strips = triton.cdiv(source.columns, _STRIP)
    with plan.scope():
        sums = plan.allocate(torch.float64, source.batch, 2, strips)
        plan.launch(_measure, source.batch * strips, source, sums, STRIP=_STRIP, ROWS=128)
        tiles = triton.cdiv(a.rows, _TILE) ** 2
        plan.launch(_write, source.batch * tiles, source, sums, a, scaling, info, TILE=_TILE)


@triton.jit
def restore(values: tl.tensor, scaling: Matrices, info: Matrices, matrix: tl.tensor) -> tl.tensor:
    """The original matrix's eigenvalues, or NaN if it failed."""
    restored = values.to(tl.float64) * load(scaling, matrix, 0, 0) + load(scaling, matrix, 1, 0)
    return tl.where(load(info, matrix, 0, 0) == 0, restored.to(values.dtype), float("nan"))


@triton.jit
def _measure(
    source: Matrices, sums: Matrices, STRIP: tl.constexpr, ROWS: tl.constexpr, CHAINED: tl.constexpr
) -> None:
    """One strip's share of the squared Frobenius norm and of the trace."""
    follow_previous(CHAINED)
    matrix, strip = tl.program_id(0) // sums.columns, tl.program_id(0) % sums.columns
    own = strip * STRIP + tl.arange(0, STRIP)
    squares = tl.zeros((ROWS, STRIP), tl.float64)
    for top in range(strip * STRIP, source.rows, ROWS):
        row = top + tl.arange(0, ROWS)[:, None]
        below = load(source, matrix, row, own[None, :], row > own[None, :]).to(tl.float64)
        squares += below * below
    diagonal = load(source, matrix, own, own).to(tl.float64)
    store(sums, matrix, 0, strip, 2 * tl.sum(squares) + tl.sum(diagonal * diagonal))
    store(sums, matrix, 1, strip, tl.sum(diagonal))


@triton.jit
def _total(sums: Matrices, matrix: tl.tensor, row: tl.constexpr) -> tl.tensor:
    total = tl.zeros((128,), tl.float64)
    for first in range(0, sums.columns, 128):
        total += load(sums, matrix, row, first + tl.arange(0, 128))
    return tl.sum(total)


@triton.jit
def _write(
    source: Matrices,
    sums: Matrices,
    a: Matrices,
    scaling: Matrices,
    info: Matrices,
    TILE: tl.constexpr,
    CHAINED: tl.constexpr,
) -> None:
    follow_previous(CHAINED)
    across = tl.cdiv(a.rows, TILE)
    matrix, tile = tl.program_id(0) // (across * across), tl.program_id(0) % (across * across)
    squared, trace = _total(sums, matrix, 0), _total(sums, matrix, 1)
    finite = squared < float("inf")
    mean = trace / source.rows
    shift = tl.where(mean * trace > squared / 2, mean, 0.0)
    # The last term covers the rounding of the subtraction.
    exponent = exponent_of(tl.sqrt(squared - shift * trace + squared * 2.0**-40)) + 1
    if tile == 0:
        store(
            scaling, matrix, 0, 0, tl.where(squared == 0, 0.0, power_of_two(exponent, tl.float64))
        )
        store(scaling, matrix, 1, 0, shift)
        store(info, matrix, 0, 0, tl.where(finite, 0, _NOT_FINITE))

    row = tile % across * TILE + tl.arange(0, TILE)[:, None]
    column = tile // across * TILE + tl.arange(0, TILE)[None, :]
    entries = load(source, matrix, row, column, row >= column)
    entries += load(source, matrix, column, row, row < column)
    shifted = entries.to(tl.float64) - tl.where((row == column) & (row < source.rows), shift, 0.0)
    scaled = (shifted * power_of_two(-exponent, tl.float64)).to(entries.dtype)
    store(a, matrix, row, column, tl.where(finite, scaled, 0.0))
