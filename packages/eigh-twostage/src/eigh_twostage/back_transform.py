"""Turns the tridiagonal matrix's eigenvectors into the dense matrix's.

One position's reflectors from `BAND` consecutive sweeps of the chase multiply out to an orthogonal
tile of twice that size. A program slides these tiles down its strip of eigenvectors: the groups of
sweeps from last to first, and within a group from top to bottom. The cache bounds that, so two
groups go down together, one a block behind the other.
"""

import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from eigh_twostage.tuning import BAND, Tuning
from qr_householder.block_reflector import BlockReflector, load_rows
from qr_householder.product import (
    allocate_operands,
    as_left,
    bounded_operand,
    is_split,
    product,
    split_rows,
    store_operand,
    unbiased_product,
)
from qr_householder.reflector_blocks import apply_blocks
from qr_householder.t_factor import merge_t
from registry.launch import Matrices, Plan
from registry.launch.device import address, follow_previous, store
from registry.registers import indices, reshape_to, shift_left

_BAND = tl.constexpr(BAND)
_TILE = tl.constexpr(2 * BAND)


def allocate_tiles(plan: Plan, log: Matrices, tuning: Tuning) -> Matrices:
    groups = log.rows // BAND
    columns = BAND * groups * (groups + 1)
    return allocate_operands(plan, log.batch, 2 * BAND, columns, tuning.qr.operands)


def prepare(
    plan: Plan, log: Matrices, tiles: Matrices, blocks: list[BlockReflector], tuning: Tuning
) -> None:
    """Multiplies out the reflectors of both stages. It needs no eigenvector."""
    groups, warps = log.rows // BAND, tuning.dtype.itemsize // 4
    plan.launch(
        _form_tile,
        log.batch * groups**2,
        log,
        tiles,
        groups,
        num_warps=warps,
        maxnreg=tuning.registers(128),
    )
    for block in blocks:
        merge_t(plan, block.v, block.t, tuning.qr)


def undo_chase(plan: Plan, tiles: Matrices, vectors: Matrices, tuning: Tuning) -> None:
    parameters = tuning.slide(vectors.batch, vectors.columns)
    strips = triton.cdiv(vectors.columns, parameters["STRIP"])
    arguments = tiles, vectors, triton.cdiv(vectors.rows, BAND), strips
    plan.launch(_slide_tiles, vectors.batch * strips, *arguments, FAST=tuning.fast, **parameters)


def undo_band_reduction(
    plan: Plan, blocks: list[BlockReflector], vectors: Matrices, tuning: Tuning
) -> None:
    apply_blocks(plan, blocks, vectors.block(BAND, 0), tuning.qr)


@triton.jit
def _tile_start(group: tl.tensor, position: tl.tensor, groups: tl.tensor) -> tl.tensor:
    """Each group of sweeps has one position fewer than the last."""
    return (group * groups - group * (group - 1) // 2 + position) * _TILE


@gluon.jit
def _form_tile(log: Matrices, tiles: Matrices, groups: gl.tensor, CHAINED: gl.constexpr) -> None:
    """Reflects the rows of the identity. A thread keeps the `BAND` entries that are in reach."""
    SHAPE: gl.constexpr = (_TILE, _BAND)
    WARPS: gl.constexpr = gl.num_warps()
    LAYOUT: gl.constexpr = gl.BlockedLayout([2 // WARPS, 1], [32, 1], [WARPS, 1], [0, 1])
    ALONG_ROWS: gl.constexpr = gl.BlockedLayout([1, 4], [32, 1], [WARPS, 1], [1, 0])
    follow_previous(CHAINED)
    matrix = gl.program_id(0) // (groups * groups)
    group, position = gl.program_id(0) // groups % groups, gl.program_id(0) % groups
    if group + position >= groups:
        return
    row, column = indices(SHAPE, 0, LAYOUT), indices(SHAPE, 1, LAYOUT)
    window = (row == column).to(log.data.dtype.element_ty)
    start = _tile_start(group, position, groups)
    logged = address(log, matrix, position * _BAND + indices(SHAPE, 1, ALONG_ROWS), group * _BAND)
    # Later sweeps find this position outside the matrix, and log nothing.
    sweeps = gl.minimum(log.columns - (group + position) * _BAND, _BAND)
    upcoming = gl.load(logged)
    for pair in range(0, _BAND, 2):
        # Unrolled, so that the two reflectors in flight need not change registers.
        for offset in gl.static_range(2):
            sweep, v = pair + offset, gl.convert_layout(upcoming, LAYOUT)
            upcoming = gl.load(logged + gl.minimum(sweeps - 1, sweep + 1) * log.column_stride)
            finished, window = shift_left(window, (row == sweep + _BAND).to(v.dtype))
            finished = gl.convert_layout(finished, LAYOUT)
            store_operand(tiles, matrix, row, start + sweep, finished, ON_GRID=True)
            dots = gl.sum(gl.sum(gl.reshape(window * v, (_TILE, 4, _BAND // 4)), 2), 1)
            window -= gl.where(sweeps > sweep, reshape_to(dots, (_TILE, 1), LAYOUT), 0.0) * v
    store_operand(tiles, matrix, row, start + _BAND + column, window, ON_GRID=True)


@triton.jit
def _apply_tile(
    upper: tl.tensor,
    lower: tl.tensor,
    tiles: Matrices,
    matrix: tl.tensor,
    start: tl.tensor,
    FAST: tl.constexpr,
) -> tl.tuple:
    """Two blocks of rows, held transposed, times the tile."""
    STRIP: tl.constexpr = upper.shape[0]
    window = tl.reshape(tl.permute(tl.join(upper, lower), (0, 2, 1)), (STRIP, _TILE))
    SPLIT: tl.constexpr = is_split(tiles.data.dtype)
    index = tl.arange(0, _TILE)
    high = address(tiles, 2 * matrix if SPLIT else matrix, index[None, :], index[:, None])
    high += start * tiles.column_stride
    tile = (tl.load(high), tl.load(high + tiles.batch_stride)) if SPLIT else (tl.load(high),)
    if FAST or not SPLIT:
        window = product(as_left(bounded_operand(window, tiles)), tile)
    else:
        window = unbiased_product(split_rows(window, ON_GRID=True), tile)
    return tl.split(tl.permute(tl.reshape(window, (STRIP, 2, _BAND)), (0, 2, 1)))


@triton.jit
def _slide_tiles(
    tiles: Matrices,
    vectors: Matrices,
    groups: tl.tensor,
    strips: tl.tensor,
    STRIP: tl.constexpr,
    STAGES: tl.constexpr,
    FAST: tl.constexpr,
    CHAINED: tl.constexpr,
) -> None:
    """The lower half of each result stays for the group's next tile. The upper half goes on."""
    follow_previous(CHAINED)
    matrix = tl.program_id(0) // strips
    column = tl.program_id(0) % strips * STRIP + tl.arange(0, STRIP)[:, None]
    row, passes = tl.arange(0, _BAND)[None, :], tl.cdiv(groups, 2)
    final = _tile_start(groups - 1, 0, groups)
    for done in range(passes):
        group = (passes - 1 - done) * 2
        held = load_rows(vectors, matrix, group * _BAND, row, column)
        held_ahead = load_rows(vectors, matrix, (group + 1) * _BAND, row, column)
        for position in tl.range(groups - group, num_stages=STAGES):
            top = (group + position) * _BAND
            block = load_rows(vectors, matrix, top + 2 * _BAND, row, column)
            # Past the last row there are only zeros, for which any tile will do.
            start = tl.minimum(_tile_start(group + 1, position, groups), final)
            block, held_ahead = _apply_tile(held_ahead, block, tiles, matrix, start, FAST)
            start = _tile_start(group, position, groups)
            block, held = _apply_tile(held, block, tiles, matrix, start, FAST)
            store(vectors, matrix, top + row, column, block)
        # The next pass reads what other threads have just written.
        tl.debug_barrier()
