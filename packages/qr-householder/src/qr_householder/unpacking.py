"""Block reflectors from LAPACK's format.

The reflectors that a caller gives need not be orthogonal, so nothing bounds V or T. To be split,
each column of V is scaled by a power of two, which its tau makes up for, and each T by one more.
"""

import triton
import triton.language as tl

from qr_householder.block_reflector import BlockReflector
from qr_householder.product import allocate_operands, planes, store_operand
from qr_householder.t_factor import merge_t
from qr_householder.tuning import PANEL, SPLIT, Tuning
from registry.floats import exponent_of, power_of_two
from registry.launch import Matrices, Plan
from registry.launch.device import follow_previous, load, store

_ROWS, _COLUMNS = 512, 8


def unpack(plan: Plan, packed: Matrices, tau: Matrices, tuning: Tuning) -> list[BlockReflector]:
    """All blocks of all matrices are prepared as one batch, with V at full height."""
    batch, width = tau.batch, min(tuning.widest_block, tau.rows)
    count = triton.cdiv(tau.rows, width)
    splits, given = tuning.operands == SPLIT, packed.block(0, 0, columns=tau.rows)
    v, t, _ = BlockReflector.allocate(plan, count * batch, packed.rows, width, tuning.operands)
    scales = plan.allocate(tuning.dtype, count * batch, 1, 1) if splits else None
    with plan.scope():
        taus, peaks, plain_t = plan.allocate(tuning.dtype, count * batch, width, 1), None, t
        if splits:
            plain_t = allocate_operands(plan, taus.batch, t.rows, t.columns, tuning.dtype)
            peaks = plan.allocate(tuning.dtype, batch, tau.rows, 1)
            strips = triton.cdiv(tau.rows, _COLUMNS)
            plan.launch(_find_peaks, batch * strips, given, peaks, _ROWS, _COLUMNS, num_warps=8)
        columns = PANEL if width > _COLUMNS else _COLUMNS
        rows = _ROWS * _COLUMNS // columns
        tiles = triton.cdiv(v.rows, rows) * triton.cdiv(width, columns)
        plan.launch(_write_v, taus.batch * tiles, given, tau, peaks, v, taus, rows, columns)
        merge_t(plan, v, plain_t, tuning, taus)
        if splits:
            size = triton.next_power_of_2(t.rows)
            plan.launch(_split_t, taus.batch, plain_t, t, scales, size, num_warps=8)
    stored = planes(tuning.operands) * batch
    return [
        BlockReflector(
            v.part(k * stored, stored).block(k * width, 0),
            t.part(k * stored, stored),
            scales and scales.part(k * batch, batch),
        )
        for k in range(count)
    ]


@triton.jit
def _find_peaks(
    packed: Matrices,
    peaks: Matrices,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    CHAINED: tl.constexpr,
) -> None:
    """The largest magnitude in each reflector."""
    follow_previous(CHAINED)
    strips = tl.cdiv(packed.columns, COLUMNS)
    matrix, left = tl.program_id(0) // strips, tl.program_id(0) % strips * COLUMNS
    column = left + tl.arange(0, COLUMNS)[None, :]
    peak = tl.full((ROWS, COLUMNS), 1, tl.float32)
    for top in range(left // ROWS * ROWS, packed.rows, ROWS):
        row = top + tl.arange(0, ROWS)[:, None]
        below = tl.where(row > column, load(packed, matrix, row, column), 0.0)
        peak = tl.maximum(peak, tl.abs(below))
    store(peaks, matrix, column, 0, tl.max(peak, 0, keep_dims=True))


@triton.jit
def _write_v(
    packed: Matrices,
    tau: Matrices,
    peaks: Matrices,
    v: Matrices,
    taus: Matrices,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    CHAINED: tl.constexpr,
) -> None:
    """`v` and `taus` hold the first block of every matrix, then the second, and so on."""
    follow_previous(CHAINED)
    down, across = tl.cdiv(v.rows, ROWS), tl.cdiv(v.columns, COLUMNS)
    block, tile = tl.program_id(0) // (down * across), tl.program_id(0) % (down * across)
    matrix, first = block % tau.batch, block // tau.batch * v.columns
    top, left = tile // across * ROWS, tile % across * COLUMNS
    row, own = top + tl.arange(0, ROWS)[:, None], left + tl.arange(0, COLUMNS)[None, :]
    column = first + own
    values = load(packed, matrix, row, column, top + ROWS > first + left)
    weight = load(tau, matrix, column, 0)
    # Beside a tau of 0 anything may stand, and must not overflow V'V.
    values = tl.where((row > column) & (weight != 0), values, (row == column).to(values.dtype))
    if peaks is not None:
        exponent = exponent_of(load(peaks, matrix, column, 0))
        values *= power_of_two(-tl.maximum(exponent, 0), tl.float32)
        weight = weight * power_of_two(exponent, tl.float32) * power_of_two(exponent, tl.float32)
    store_operand(v, block, row, own, values)
    store(taus, block, own, 0, weight, top == 0)


@triton.jit
def _split_t(
    plain: Matrices, t: Matrices, scales: Matrices, SIZE: tl.constexpr, CHAINED: tl.constexpr
) -> None:
    follow_previous(CHAINED)
    block, row, column = tl.program_id(0), tl.arange(0, SIZE)[:, None], tl.arange(0, SIZE)[None, :]
    values = load(plain, block, row, column)
    exponent = exponent_of(tl.max(tl.abs(values)))
    store_operand(t, block, row, column, values * power_of_two(-exponent, tl.float32))
    store(scales, block, 0, 0, power_of_two(exponent, tl.float32))
