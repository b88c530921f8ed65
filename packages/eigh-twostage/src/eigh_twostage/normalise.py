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
from registry.parts import load_parts

_NOT_FINITE = tl.constexpr(NOT_FINITE)
_STRIP = 32

SCALING_ROWS = 3
"""An eigenvalue w of the copy stands for (w scale + shift) unit."""


def normalise(
    plan: Plan,
    source: Matrices,
    a: tuple[Matrices, ...],
    scaling: Matrices,
    info: Matrices,
    lower: bool,
    upper: int,
) -> None:
    """Fills the parts `a`, which may be larger, from the `lower` or other triangle of `source`.

    Of the superdiagonals, the first `upper` are filled. `scaling` gets (scale, shift, unit) in
    float64, for `restore`.
    """
    parts = (source if lower else source.transposed()).parts()
    size = a[0].rows
    strips, tile = triton.cdiv(source.columns, _STRIP), 64 if size > 32 else 32
    with plan.scope():
        sums = plan.allocate(torch.float64, source.batch, 3, strips)
        small = {"num_warps": 1} if size <= 64 else {}
        rows = 32 if small else 128
        plan.launch(_measure, source.batch * strips, parts, sums, _STRIP, rows, **small)
        tiles = triton.cdiv(size, tile) ** 2
        arguments = parts, sums, a, scaling, info, int(lower), upper, tile
        plan.launch(_write, source.batch * tiles, *arguments, num_warps=tile**2 // 1024)


@triton.jit
def restore(values: tl.tensor, scaling: Matrices, info: Matrices, matrix: tl.tensor) -> tl.tensor:
    """The original matrix's eigenvalues, or NaN if it failed."""
    restored = values.to(tl.float64) * load(scaling, matrix, 0, 0) + load(scaling, matrix, 1, 0)
    restored *= load(scaling, matrix, 2, 0)
    return tl.where(load(info, matrix, 0, 0) == 0, restored.to(values.dtype), float("nan"))


@triton.jit
def _load_below(
    source: Matrices, matrix: tl.tensor, top: tl.tensor, own: tl.tensor, ROWS: tl.constexpr
) -> tl.tensor:
    # As a mask on the load, the triangle would rule out vectors.
    row = top + tl.arange(0, ROWS)[:, None]
    return tl.where(row > own[None, :], load(source, matrix, row, own[None, :]), 0.0).to(tl.float64)


@triton.jit
def _measure(
    parts: tl.tuple, sums: Matrices, STRIP: tl.constexpr, ROWS: tl.constexpr, CHAINED: tl.constexpr
) -> None:
    """One strip's share of the squared Frobenius norm and of the trace, and their unit."""
    follow_previous(CHAINED)
    matrix, strip = tl.program_id(0) // sums.columns, tl.program_id(0) % sums.columns
    own, n = strip * STRIP + tl.arange(0, STRIP), parts[0].rows
    diagonal = load(parts[0], matrix, own, own)
    exponent = tl.zeros_like(strip)
    if diagonal.dtype == tl.float64:  # Squares of float32 are always in range.
        peak = tl.abs(diagonal)
        for top in range(strip * STRIP, n, ROWS):
            for part in tl.static_range(len(parts)):
                tile = _load_below(parts[part], matrix, top, own, ROWS)
                peak = tl.maximum(peak, tl.max(tl.abs(tile), 0))
        exponent = exponent_of(tl.max(peak))
    to_unit = power_of_two(-exponent, tl.float64)
    squares = tl.zeros((ROWS, STRIP), tl.float64)
    for top in range(strip * STRIP, n, ROWS):
        for part in tl.static_range(len(parts)):
            below = _load_below(parts[part], matrix, top, own, ROWS) * to_unit
            squares += below * below
    diagonal = diagonal.to(tl.float64) * to_unit
    store(sums, matrix, 0, strip, 2 * tl.sum(squares) + tl.sum(diagonal * diagonal))
    store(sums, matrix, 1, strip, tl.sum(diagonal))
    store(sums, matrix, 2, strip, power_of_two(exponent, tl.float64))


@triton.jit
def _totals(sums: Matrices, matrix: tl.tensor) -> tl.tuple:
    """The squared norm and the trace in the largest of the strips' units, and its exponent."""
    strip = tl.arange(0, 32)
    units = tl.zeros((32,), tl.float64)
    for first in range(0, sums.columns, 32):
        units = tl.maximum(units, load(sums, matrix, 2, first + strip))
    exponent = exponent_of(tl.max(units))
    squared, trace = tl.zeros_like(units), tl.zeros_like(units)
    for first in range(0, sums.columns, 32):
        unit = load(sums, matrix, 2, first + strip) * power_of_two(-exponent, tl.float64)
        squared += load(sums, matrix, 0, first + strip) * unit * unit
        trace += load(sums, matrix, 1, first + strip) * unit
    return tl.sum(squared), tl.sum(trace), exponent


@triton.jit
def _write(
    parts: tl.tuple,
    sums: Matrices,
    a: tl.tuple,
    scaling: Matrices,
    info: Matrices,
    lower: tl.tensor,
    upper: tl.tensor,
    TILE: tl.constexpr,
    CHAINED: tl.constexpr,
) -> None:
    """A tile of the lower triangle, and its mirror image."""
    follow_previous(CHAINED)
    across, n = tl.cdiv(a[0].rows, TILE), parts[0].rows
    matrix, tile = tl.program_id(0) // (across * across), tl.program_id(0) % (across * across)
    top, left = tile % across * TILE, tile // across * TILE
    if top < left:
        return
    row, column = top + tl.arange(0, TILE)[:, None], left + tl.arange(0, TILE)[None, :]
    entries = load_parts(parts, matrix, row, column)
    squared, trace, unit_exponent = _totals(sums, matrix)
    finite = squared < float("inf")
    mean = trace / n
    shift = tl.where(mean * trace > squared / 2, mean, 0.0)
    # The last term covers the rounding of the subtraction.
    exponent = exponent_of(tl.sqrt(squared - shift * trace + squared * 2.0**-40)) + 1
    if tile == 0:
        scale = tl.where(squared == 0, 0.0, power_of_two(exponent, tl.float64))
        store(scaling, matrix, 0, 0, scale)
        store(scaling, matrix, 1, 0, shift)
        store(scaling, matrix, 2, 0, power_of_two(unit_exponent, tl.float64))
        store(info, matrix, 0, 0, tl.where(finite, 0, _NOT_FINITE))

    for part in tl.static_range(len(parts)):
        wide = entries[part].to(tl.float64) * power_of_two(-unit_exponent, tl.float64)
        if part == 0:
            wide -= tl.where((row == column) & (row < n), shift, 0.0)
        else:
            # The transposed upper triangle is the lower one's conjugate.
            wide = tl.where(row == column, 0.0, tl.where(lower != 0, wide, -wide))
        scaled = (wide * power_of_two(-exponent, tl.float64)).to(entries[0].dtype)
        scaled = tl.where(finite, scaled, 0.0)
        mirrored = -scaled if part == 1 else scaled
        if top == left:
            scaled = tl.where(row >= column, scaled, tl.trans(mirrored))
        elif top - left - TILE < upper:
            store(a[part], matrix, column, row, mirrored)
        store(a[part], matrix, row, column, scaled)
