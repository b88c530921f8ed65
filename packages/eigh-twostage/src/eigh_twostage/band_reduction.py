"""Dense to band: QR of each panel below the band, applied to the rest from both sides.

With Q = I - V T V' and X = A V T, Q'AQ = A - (X - V T'V'X) V' - V X'. The matrix's norm is below 1,
so every operand here is small enough for the fixed-scale split.

Memory bounds this stage, so only the lower triangle is kept, and the blocks of `BAND` just over the
diagonal. Each strip's own square is then whole, although the strips move by `BAND` with each panel.
"""

import triton
import triton.language as tl

from eigh_twostage.tuning import BAND, Tuning
from qr_householder.block_reflector import (
    BlockReflector,
    load_operand_rows,
    load_rows,
    load_weights,
    project,
)
from qr_householder.panel import factor_panel
from qr_householder.partial_sums import Chunks, condense, load_sum, locate
from qr_householder.product import (
    allocate_operands,
    as_left,
    bounded_operand,
    load_operand,
    product,
    store_operand,
    value_of,
)
from registry.launch import Matrices, Plan
from registry.launch.device import follow_previous, store

_STRIP = 64
_BAND = tl.constexpr(BAND)


def reduce_to_band(plan: Plan, a: Matrices, kept: list[BlockReflector], tuning: Tuning) -> None:
    """Leaves the band in the lower triangle of `a`, whose size must be a multiple of `BAND`.

    The reflectors go to `kept`, from `allocate_blocks`, unless that is empty.
    """
    for column in range(0, a.columns - BAND, BAND):
        panel = a.block(column + BAND, column, columns=BAND)
        with plan.scope():
            if kept:
                block, offset = divmod(column, kept[0].v.columns)
                reflector = kept[block].panel(offset)
            else:
                reflector = BlockReflector.allocate(
                    plan, a.batch, panel.rows, BAND, tuning.qr.operands
                )
            tau = plan.allocate(a.data.dtype, a.batch, BAND, 1)
            factor_panel(plan, panel, tau, reflector, tuning.qr)
            _apply_on_both_sides(plan, reflector, a.block(column + BAND, column + BAND), tuning)


def _apply_on_both_sides(plan: Plan, q: BlockReflector, a: Matrices, tuning: Tuning) -> None:
    mirror = a.transposed()
    partials, terms, strips, _, parameters = project(
        plan, q.v, a, _STRIP, tuning.band(writes=False), tuning.fast, mirror
    )
    parameters["FAST"] = tuning.fast
    x = allocate_operands(plan, a.batch, a.rows, BAND, tuning.qr.operands)
    overlaps = plan.allocate(a.data.dtype, a.batch * strips, BAND, BAND)
    arguments = a, mirror, q.v, q.t, partials, terms, x, overlaps, strips
    plan.launch(_form_x, overlaps.batch, *arguments, **parameters)
    overlaps = condense(plan, overlaps, a.batch)
    stream = tuning.band(writes=True)
    chunks = Chunks.of(a.rows, a.batch * strips, stream)
    plan.launch(
        _subtract,
        a.batch * strips * chunks.count,
        *(a, q.v, q.t, x, overlaps, overlaps.batch // a.batch, strips, *chunks),
        **parameters | stream.parameters,
    )


@triton.jit
def _form_x(
    a: Matrices,
    mirror: Matrices,
    v: Matrices,
    t: Matrices,
    partials: Matrices,
    terms: tl.tensor,
    x: Matrices,
    overlaps: Matrices,
    strips: tl.tensor,
    STRIP: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    STAGES: tl.constexpr,
    FAST: tl.constexpr,
    CHAINED: tl.constexpr,
) -> None:
    """A strip of X, and its share of X'V."""
    follow_previous(CHAINED)
    matrix, strip = tl.program_id(0) // strips, tl.program_id(0) % strips
    own, across = strip * STRIP + tl.arange(0, STRIP)[:, None], tl.arange(0, WIDTH)
    own_x = load_weights(a, mirror, v, t, partials, terms, matrix, strip, STRIP, WIDTH, ROWS, FAST)
    store_operand(x, matrix, own, across[None, :], own_x)
    left = as_left(bounded_operand(tl.trans(own_x), v))
    overlap = product(left, load_operand(v, matrix, own, across[None, :]))
    store(overlaps, tl.program_id(0), across[:, None], across[None, :], overlap)


@triton.jit
def _subtract(
    a: Matrices,
    v: Matrices,
    t: Matrices,
    x: Matrices,
    overlaps: Matrices,
    terms: tl.tensor,
    strips: tl.tensor,
    chunks: tl.tensor,
    chunk_tiles: tl.tensor,
    STRIP: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    STAGES: tl.constexpr,
    FAST: tl.constexpr,
    CHAINED: tl.constexpr,
) -> None:
    follow_previous(CHAINED)
    matrix, _, strip, first, last = locate(strips, chunks, chunk_tiles, a.rows, ROWS)
    if last * ROWS <= strip * STRIP:
        return
    own = strip * STRIP + tl.arange(0, STRIP)[:, None]
    down, across = tl.arange(0, WIDTH)[:, None], tl.arange(0, WIDTH)[None, :]
    # T'V'X is symmetric, so it is also X'V T.
    overlap = load_sum(overlaps, matrix, terms, down, across, 8)
    middle = product(as_left(bounded_operand(overlap, v)), load_operand(t, matrix, down, across))
    own_v = as_left(load_operand(v, matrix, own, across))
    own_x = value_of(load_operand(x, matrix, own, across))
    own_w = as_left(bounded_operand(own_x - product(own_v, bounded_operand(middle, v)), v))
    row = tl.arange(0, ROWS)[None, :]
    raised = tl.minimum(strip, 1) * _BAND
    start = tl.maximum(first, strip * (STRIP // ROWS)) * ROWS - raised
    end = tl.where(last * ROWS < a.rows, last * ROWS - raised, a.rows)
    for top in tl.range(start, end, ROWS, num_stages=STAGES):
        change = product(own_w, load_operand_rows(v, matrix, top, row, down), FAST)
        change += product(own_v, load_operand_rows(x, matrix, top, row, down), FAST)
        store(a, matrix, top + row, own, load_rows(a, matrix, top, row, own) - change)
