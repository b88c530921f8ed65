"""Turns the tridiagonal matrix's eigenvectors into the dense matrix's.

One position's reflectors from `BAND` consecutive sweeps of the chase multiply out to an orthogonal
tile of twice that size. A program slides these tiles down its strip of eigenvectors: the groups of
sweeps from last to first, and within a group from top to bottom.
"""

import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from eigh_twostage.tuning import BAND
from qr_householder.block_reflector import BlockReflector, load_rows
from qr_householder.product import allocate_operands, split_rows, store_operand, unbiased_product
from qr_householder.reflector_blocks import apply_blocks
from qr_householder.t_factor import merge_t
from qr_householder.tuning import Tuning
from registry.launch import Matrices, Plan
from registry.launch.device import address, follow_previous, store
from registry.registers import coalesced, indices, reshape_to

_BAND = tl.constexpr(BAND)
_TILE = tl.constexpr(2 * BAND)
_STRIP = 64


def undo_chase(plan: Plan, log: Matrices, vectors: Matrices) -> None:
    groups = triton.cdiv(vectors.rows, BAND)
    with plan.scope():
        tiles = allocate_operands(plan, log.batch, 2 * BAND, BAND * groups * (groups + 1))
        plan.launch(_form_tile, log.batch * groups**2, log, tiles, groups, num_warps=2)
        strips = triton.cdiv(vectors.columns, _STRIP)
        plan.launch(_slide_tiles, log.batch * strips, tiles, vectors, groups, strips, STRIP=_STRIP)


def undo_band_reduction(
    plan: Plan, blocks: list[BlockReflector], vectors: Matrices, tuning: Tuning
) -> None:
    for block in blocks:
        merge_t(plan, block.v, block.t, tuning)
    apply_blocks(plan, blocks, vectors.block(BAND, 0), tuning)


@triton.jit
def _tile_start(group: tl.tensor, position: tl.tensor, groups: tl.tensor) -> tl.tensor:
    """Each group of sweeps has one position fewer than the last."""
    return (group * groups - group * (group - 1) // 2 + position) * _TILE


@gluon.jit
def _form_tile(log: Matrices, tiles: Matrices, groups: gl.tensor, CHAINED: gl.constexpr) -> None:
    """Stores the tile's transpose."""
    SHAPE: gl.constexpr = (1, _TILE, _TILE)
    LAYOUT: gl.constexpr = gl.BlockedLayout([1, 1, 1], [1, 4, 8], [1, 1, 2], [2, 1, 0])
    PHASE: gl.constexpr = 8
    follow_previous(CHAINED)
    matrix = gl.program_id(0) // (groups * groups)
    group, position = gl.program_id(0) // groups % groups, gl.program_id(0) % groups
    if group + position >= groups:
        return
    row = indices(SHAPE, 1, LAYOUT)
    tile = (row == indices(SHAPE, 2, LAYOUT)).to(log.data.dtype.element_ty)
    # Later sweeps find this position outside the matrix, and log nothing.
    sweeps = log.columns - (group + position) * _BAND
    for phase in gl.static_range(0, _BAND, PHASE):
        # This mask is known at compile time, so the other rows cost nothing.
        touched = (row >= phase) & (row < phase + PHASE + _BAND)
        for sweep in range(phase, gl.minimum(phase + PHASE, sweeps)):
            start = address(log, matrix, position * _BAND - sweep - 1, group * _BAND + sweep)
            v = gl.load(start + row, touched & (row > sweep) & (row <= sweep + _BAND), 0.0)
            dots = gl.sum(gl.where(touched, v * tile, 0.0), 1, keep_dims=True)
            tile = gl.where(touched, tile - v * dots, tile)
    OUTPUT: gl.constexpr = coalesced(SHAPE, 1, gl.num_warps())
    column = _tile_start(group, position, groups) + indices(SHAPE, 2, OUTPUT)
    tile = reshape_to(tile, SHAPE, OUTPUT)
    store_operand(tiles, matrix, indices(SHAPE, 1, OUTPUT), column, tile, ON_GRID=True)


@triton.jit
def _slide_tiles(
    tiles: Matrices,
    vectors: Matrices,
    groups: tl.tensor,
    strips: tl.tensor,
    STRIP: tl.constexpr,
    CHAINED: tl.constexpr,
) -> None:
    """The strip is held transposed. The lower half of each result stays for the next tile."""
    follow_previous(CHAINED)
    matrix = tl.program_id(0) // strips
    column = tl.program_id(0) % strips * STRIP + tl.arange(0, STRIP)[:, None]
    row, index = tl.arange(0, _BAND)[None, :], tl.arange(0, _TILE)
    high = address(tiles, 2 * matrix, index[:, None], index[None, :])
    low = address(tiles, 2 * matrix + 1, index[:, None], index[None, :])
    for done in range(groups):
        group = groups - 1 - done
        upper = load_rows(vectors, matrix, group * _BAND, row, column)
        for position in tl.range(groups - group, num_stages=2):
            top = (group + position) * _BAND
            lower = load_rows(vectors, matrix, top + _BAND, row, column)
            window = tl.reshape(tl.permute(tl.join(upper, lower), (0, 2, 1)), (STRIP, _TILE))
            offset = _tile_start(group, position, groups) * tiles.column_stride
            tile = (tl.load(high + offset), tl.load(low + offset))
            window = unbiased_product(split_rows(window, ON_GRID=True), tile)
            finished, upper = tl.split(tl.permute(tl.reshape(window, (STRIP, 2, _BAND)), (0, 2, 1)))
            store(vectors, matrix, top + row, column, finished)
        # The next group reads what other threads have just written.
        tl.debug_barrier()
