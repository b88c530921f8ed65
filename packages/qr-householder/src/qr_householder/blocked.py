"""Right-looking blocked QR on two levels.

Narrow panels keep the serial work small. Their reflectors reach only the rest of their own block;
the trailing matrix gets one wide update for each block, so it is streamed few times. The corner
that fits in registers is finished in one launch.
"""

from collections.abc import Sequence

from qr_householder.block_reflector import BlockReflector, apply_transposed
from qr_householder.copying import copy
from qr_householder.panel import factor_panel
from qr_householder.t_factor import merge_t
from qr_householder.tile_qr import factor_tile
from qr_householder.tuning import PANEL, Tuning
from registry.launch import Matrices, Plan


def factor(
    plan: Plan,
    source: Matrices,
    packed: Matrices,
    tau: Matrices,
    tuning: Tuning,
    kept: Sequence[BlockReflector] = (),
) -> None:
    """Plans `geqrf` of `source` into the column-major `packed` and the column vectors `tau`.

    If `kept` is given, from `allocate_blocks`, it receives all of Q.
    """
    batch, m, n = source.batch, source.rows, source.columns
    rank = corner = min(m, n)
    if not kept:
        if tile := tuning.whole_tile(batch, m, n):
            return factor_tile(plan, source, packed, tau, tile)
        corner = next((k for k in range(0, rank, PANEL) if tuning.tile(batch, m - k, n - k)), rank)
    copy(plan, source, packed)
    two_levels = tuning.uses_two_levels(batch, m, n)
    step = tuning.widest_block if kept or two_levels else PANEL
    for first in range(0, corner, step):
        a, width = packed.block(first, first), min(step, corner - first)
        near = a.block(0, 0, columns=width) if two_levels else a
        far = a.block(0, near.columns)
        # A last panel updates nothing, so stores past the top of its V may as well be dropped.
        rows = a.rows if a.columns > min(width, PANEL) else min(a.rows, PANEL)
        with plan.scope():
            reflector = (
                kept[first // step]
                if kept
                else BlockReflector.allocate(plan, batch, rows, width, tuning.operands)
            )
            _factor_panels(plan, near, tau.block(first, 0, width), reflector, tuning)
            if kept or far.columns:
                merge_t(plan, reflector.v, reflector.t, tuning)
            apply_transposed(plan, reflector, far, tuning)
    if corner < rank and (tile := tuning.tile(batch, m - corner, n - corner)):
        rest = packed.block(corner, corner)
        factor_tile(plan, rest, rest, tau.block(corner, 0), tile)


def _factor_panels(
    plan: Plan, a: Matrices, tau: Matrices, reflector: BlockReflector, tuning: Tuning
) -> None:
    """Factors a column of `a` for each entry of `tau`, and updates the rest after each panel."""
    for first in range(0, tau.rows, PANEL):
        own_tau, own = tau.block(first, 0, PANEL), reflector.panel(first)
        factor_panel(plan, a.block(first, first, columns=own_tau.rows), own_tau, own, tuning)
        apply_transposed(plan, own, a.block(first, first + own_tau.rows), tuning)
