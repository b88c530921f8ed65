"""Right-looking blocked QR on two levels, with look-ahead.

Narrow panels keep the serial work small. Their reflectors reach only the rest of their own block;
the trailing matrix gets one wide update for each block, so it is streamed few times. The next
block's columns are updated first, so that its panels can run beside the rest of that update. What
fits in the cache gets narrow updates alone, and the corner that fits in registers takes one launch.
"""

import functools
from collections.abc import Callable, Sequence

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

    `packed` may have more rows, which become zero. If `kept` is given, from `allocate_blocks`, it
    receives all of Q.
    """
    batch, m, n = packed.batch, packed.rows, source.columns
    rank = corner = tau.rows
    if m > source.rows:
        copy(plan, source, packed)
        source = packed
    if not kept:
        if tile := tuning.whole_tile(batch, m, n):
            return factor_tile(plan, source, packed, tau, tile)
        corner = next((k for k in range(0, rank, PANEL) if tuning.tile(batch, m - k, n - k)), rank)
    with plan.scope():
        _factor_blocks(plan, source, packed, tau.block(0, 0, corner), tuning, kept)
    if corner < rank and (tile := tuning.tile(batch, m - corner, n - corner)):
        rest = packed.block(corner, corner)
        factor_tile(plan, rest, rest, tau.block(corner, 0), tile)


def _factor_blocks(
    plan: Plan,
    source: Matrices,
    a: Matrices,
    tau: Matrices,
    tuning: Tuning,
    kept: Sequence[BlockReflector],
) -> None:
    """Factors a column for each entry of `tau`, and updates the rest."""
    two_levels = tuning.uses_two_levels(a.batch, a.rows, a.columns)
    step = tuning.widest_block if kept or two_levels else PANEL
    looks_ahead = two_levels and tuning.looks_ahead(a.batch, a.columns)
    size = a.batch, _rows_of_v(a), min(step, tau.rows), tuning.operands
    rooms = [BlockReflector.allocate(plan, *size) for _ in range(0 if kept else 1 + looks_ahead)]
    deferred: Callable[[], object] | None = None
    for block, first in enumerate(range(0, tau.rows, step)):
        rest, own_tau = a.block(first, first), tau.block(first, 0, step)
        reflector = (
            kept[block] if kept else rooms[block % len(rooms)].cut(_rows_of_v(rest), own_tau.rows)
        )
        is_wide = two_levels and tuning.uses_two_levels(a.batch, rest.rows, rest.columns)
        near = rest.block(0, 0, columns=own_tau.rows) if is_wide or deferred else rest
        if first == 0:
            # The wide update brings the other columns over.
            copy(plan, source, near)
        merged = bool(kept) or near.columns < rest.columns
        panels = functools.partial(_factor_panels, plan, near, own_tau, reflector, tuning, merged)
        if deferred:
            plan.concurrently(panels, deferred)
        else:
            panels()
        far, old = (x.block(0, near.columns) for x in (rest, rest if first else source))
        deferred = None
        if looks_ahead and is_wide and first + 2 * step <= tau.rows and far.columns > step:
            later = far.block(0, step), tuning.aside, old.block(0, step)
            deferred = functools.partial(apply_transposed, plan, reflector, *later)
            far, old = (x.block(0, 0, columns=step) for x in (far, old))
        apply_transposed(plan, reflector, far, tuning, old)


def _rows_of_v(a: Matrices) -> int:
    """A last panel updates nothing, so stores past the top of its V may as well be dropped."""
    return a.rows if a.columns > PANEL else min(a.rows, PANEL)


def _factor_panels(
    plan: Plan, a: Matrices, tau: Matrices, reflector: BlockReflector, tuning: Tuning, merged: bool
) -> None:
    """Updates the rest of `a` after each panel. If `merged`, it completes the block's T."""
    for first in range(0, tau.rows, PANEL):
        own_tau, own = tau.block(first, 0, PANEL), reflector.panel(first)
        factor_panel(plan, a.block(first, first, columns=own_tau.rows), own_tau, own, tuning)
        apply_transposed(plan, own, a.block(first, first + own_tau.rows), tuning)
    if merged:
        merge_t(plan, reflector.v, reflector.t, tuning)
