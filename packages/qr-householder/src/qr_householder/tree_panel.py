"""QR of a tall panel by Householder reflectors alone, for float64: TSQR (Demmel et al., 2012).

The panel is a square top and a long tail. The tail is cut into leaves, each factored in registers
as Q R. The stack of the top and all the R has the panel's R, tau and T. Each leaf's part of V is
its Q times its rows of the stack's V.
"""

from collections.abc import Callable

import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from qr_householder.block_reflector import BlockReflector
from qr_householder.tile_apply import ITEM_COLUMNS, item_layout, reflect_items
from qr_householder.tile_qr import factor_in_registers, store_taus
from qr_householder.tuning import PANEL, Tuning
from registry.launch import Matrices, Plan
from registry.launch.device import address, follow_previous, load, store
from registry.registers import coalesced, indices

_PANEL = gl.constexpr(PANEL)


def factor_tree_panel(
    plan: Plan,
    panel: Matrices,
    tau: Matrices,
    reflector: BlockReflector,
    tuning: Tuning,
    factor_stack: Callable[[Plan, Matrices, Matrices, BlockReflector, Tuning], None],
) -> None:
    """As `factor_panel`, which `factor_stack` is too. The reflector must be plain."""
    # Full leaves would leave no registers to load a reflector ahead.
    tile = tuning.panel_tile(tuning.tallest_panel // 2)
    leaves, dtype = triton.cdiv(panel.rows - PANEL, tile.rows), panel.data.dtype
    programs = panel.batch * leaves
    with plan.scope():
        stack = plan.allocate(dtype, panel.batch, PANEL * (1 + leaves), panel.columns)
        taus = plan.allocate(dtype, programs, panel.columns, 1)
        plan.launch(_factor_leaf, programs, panel, stack, taus, leaves, **tile.parameters)
        # The stack's V lands in the first rows of the panel's. Only its top is final.
        short = reflector._replace(v=reflector.v.block(0, 0, stack.rows))
        factor_stack(plan, stack, tau, short, tuning)
        plan.launch(
            _expand_leaf,
            programs,
            *(panel, stack, taus, reflector.v, leaves, tile.rows),
            num_warps=PANEL // ITEM_COLUMNS.value,
        )


@gluon.jit
def _in_panel(leaf: gl.tensor, row: gl.tensor, rows: gl.tensor, ROWS: gl.constexpr) -> gl.tensor:
    """Where a leaf's row lies. The panel's `rows` may need 64 bits."""
    return _PANEL + leaf.to(rows.dtype) * ROWS + row


@gluon.jit
def _factor_leaf(
    panel: Matrices,
    stack: Matrices,
    taus: Matrices,
    leaves: gl.tensor,
    SHAPE: gl.constexpr,
    LANES: gl.constexpr,
    WARPS: gl.constexpr,
    CHAINED: gl.constexpr,
) -> None:
    FLAT: gl.constexpr = (1, SHAPE[1] * SHAPE[2], _PANEL)
    LAYOUT: gl.constexpr = coalesced(FLAT, 1, gl.num_warps())
    follow_previous(CHAINED)
    matrix, leaf = gl.program_id(0) // leaves, gl.program_id(0) % leaves
    row, column = indices(FLAT, 1, LAYOUT), indices(FLAT, 2, LAYOUT)
    if leaf == 0:
        store(
            stack, matrix, row, column, load(panel, matrix, row, column, row < _PANEL), row < _PANEL
        )
    own = _in_panel(leaf, row, panel.rows, FLAT[1])
    a = load(panel, matrix, own, column)
    a, tau, _ = factor_in_registers(a, panel.columns, None, SHAPE, LANES, WARPS)
    store_taus(taus, gl.program_id(0), tau, True)
    store(panel, matrix, own, column, a)
    r = gl.where(row <= column, a, 0.0)
    store(stack, matrix, (1 + leaf) * _PANEL + row, column, r, row < _PANEL)


@gluon.jit
def _expand_leaf(
    panel: Matrices,
    stack: Matrices,
    taus: Matrices,
    v: Matrices,
    leaves: gl.tensor,
    ROWS: gl.constexpr,
    CHAINED: gl.constexpr,
) -> None:
    """Overwrites the panel with the factored stack's top and the tail of V."""
    SHAPE: gl.constexpr = (_PANEL // ITEM_COLUMNS, ROWS, ITEM_COLUMNS)
    LAYOUT: gl.constexpr = item_layout(32, gl.num_warps())
    follow_previous(CHAINED)
    matrix, leaf = gl.program_id(0) // leaves, gl.program_id(0) % leaves
    row = indices(SHAPE, 1, LAYOUT)
    column = indices(SHAPE, 0, LAYOUT) * ITEM_COLUMNS + indices(SHAPE, 2, LAYOUT)
    if leaf == 0:
        store(
            panel, matrix, row, column, load(stack, matrix, row, column, row < _PANEL), row < _PANEL
        )
    own = _in_panel(leaf, row, panel.rows, ROWS)
    tail = reflect_items(
        load(stack, matrix, (1 + leaf) * _PANEL + row, column, row < _PANEL),
        address(panel, matrix, own, 0),
        panel.column_stride,
        address(taus, gl.program_id(0), 0, 0),
        1,
        own < panel.rows,
        taus.rows,
        0,
    )
    # Every warp must be done with the leaf's reflectors before any overwrites them.
    tl.debug_barrier()
    store(panel, matrix, own, column, tail)
    store(v, matrix, own, column, tail)
