"""Right-looking blocked QR on two levels.

Narrow panels keep the serial work small. Their reflectors reach only the rest of their own block;
the trailing matrix gets one wide update for each block, so it is streamed few times. The corner
that fits in registers is finished in one launch.
"""

import triton
import triton.language as tl

from qr_householder.block_reflector import BlockReflector, apply_transposed
from qr_householder.panel import factor_panel
from qr_householder.t_factor import merge_t
from qr_householder.tile_qr import factor_tile
from qr_householder.tuning import PANEL, Tuning
from registry.launch import Matrices, Plan
from registry.launch.device import follow_previous, load, store


def factor(plan: Plan, source: Matrices, packed: Matrices, tau: Matrices, tuning: Tuning) -> None:
    """Plans `geqrf` of `source` into the column-major `packed` and the column vectors `tau`."""
    batch, m, n = source.batch, source.rows, source.columns
    if tile := tuning.strip_tile(batch, m, n):
        return factor_tile(plan, source, packed, tau, tile)
    rank = min(m, n)
    corner = next((k for k in range(0, rank, PANEL) if tuning.tile(batch, m - k, n - k)), rank)
    if corner:
        _copy(plan, source, packed)
        source = packed
    width = tuning.block_width(batch, m, n)
    for first in range(0, corner, width):
        remaining = packed.block(first, first)
        _factor_block(plan, remaining, tau.block(first, 0), min(width, corner - first), tuning)
    if corner < rank and (tile := tuning.tile(batch, m - corner, n - corner)):
        views = (source.block(corner, corner), packed.block(corner, corner), tau.block(corner, 0))
        factor_tile(plan, *views, tile)


def _factor_block(plan: Plan, a: Matrices, tau: Matrices, width: int, tuning: Tuning) -> None:
    """Factors the first `width` columns of `a` and updates the rest."""
    block, trailing = a.block(0, 0, columns=width), a.block(0, width)
    with plan.scope():
        reflector = BlockReflector.allocate(plan, a.batch, a.rows, width)
        for first in range(0, width, PANEL):
            panel = block.block(first, first, columns=PANEL)
            factor_panel(
                plan, panel, tau.block(first, 0, panel.columns), reflector.panel(first), tuning
            )
            rest = block.block(first, first + panel.columns)
            apply_transposed(plan, reflector.panel(first), rest, tuning)
        if trailing.columns:
            merge_t(plan, *reflector, tuning)
            apply_transposed(plan, reflector, trailing, tuning)


def _copy(plan: Plan, source: Matrices, target: Matrices) -> None:
    """torch's own copy is several times slower when it has to transpose."""
    columns = 64 if source.columns > 16 else 8
    rows = 4096 // columns
    tiles = triton.cdiv(source.rows, rows) * triton.cdiv(source.columns, columns)
    plan.launch(_copy_tile, source.batch * tiles, source, target, ROWS=rows, COLUMNS=columns)


@triton.jit
def _copy_tile(
    source: Matrices,
    target: Matrices,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    CHAINED: tl.constexpr,
) -> None:
    follow_previous(CHAINED)
    down, across = tl.cdiv(source.rows, ROWS), tl.cdiv(source.columns, COLUMNS)
    tile = tl.program_id(0)
    matrix = tile // (down * across)
    row = tile // across % down * ROWS + tl.arange(0, ROWS)[:, None]
    column = tile % across * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    store(target, matrix, row, column, load(source, matrix, row, column))
