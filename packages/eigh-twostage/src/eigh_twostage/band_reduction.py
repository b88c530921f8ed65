"""Dense to band: QR of each panel below the band, applied to the rest from both sides.

With Q = I - V T V' and X = A V T, Q'AQ = A - (X - V T'V'X) V' - V X'. Both triangles are kept.
The matrix's norm is below 1, so every operand here is small enough for the fixed-scale split.
"""

import torch
import triton
import triton.language as tl

from eigh_twostage.tuning import BAND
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
    load_operand,
    product,
    split_bounded,
    store_operand,
    value_of,
)
from qr_householder.tuning import Stream, Tuning
from registry.launch import Matrices, Plan
from registry.launch.device import follow_previous, store

_STRIP = 64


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
                reflector = BlockReflector.allocate(plan, a.batch, panel.rows, BAND)
            tau = plan.allocate(a.data.dtype, a.batch, BAND, 1)
            factor_panel(plan, panel, tau, reflector, tuning)
            _apply_on_both_sides(plan, reflector, a.block(column + BAND, column + BAND), tuning)


def _apply_on_both_sides(plan: Plan, q: BlockReflector, a: Matrices, tuning: Tuning) -> None:
    # Three stages take 104 KB of shared memory, which sm_86 and its kin lack.
    stages = 3 if plan.hardware.capability in (80, 90, 100) else 2
    stream = Stream(64, 4, stages, 3 * plan.hardware.multiprocessors, 128, tuning.longest_chunk)
    partials, terms, strips, _, parameters = project(plan, q.v, a, _STRIP, stream)
    x = allocate_operands(plan, a.batch, a.rows, BAND)
    overlaps = plan.allocate(torch.float32, a.batch * strips, BAND, BAND)
    plan.launch(_form_x, overlaps.batch, a, *q, partials, terms, x, overlaps, strips, **parameters)
    overlaps = condense(plan, overlaps, a.batch)
    chunks = Chunks.of(a.rows, a.batch * strips, stream)
    plan.launch(
        _subtract,
        a.batch * strips * chunks.count,
        *(a, *q, x, overlaps, overlaps.batch // a.batch, strips, *chunks),
        **parameters,
    )


@triton.jit
def _form_x(
    a: Matrices,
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
    CHAINED: tl.constexpr,
) -> None:
    """A strip of X, and its share of X'V."""
    follow_previous(CHAINED)
    matrix = tl.program_id(0) // strips
    own = tl.program_id(0) % strips * STRIP + tl.arange(0, STRIP)[:, None]
    across = tl.arange(0, WIDTH)
    strip = load_weights(a, v, t, partials, terms, matrix, own, WIDTH, ROWS)
    store_operand(x, matrix, own, across[None, :], strip)
    left = as_left(split_bounded(tl.trans(strip)))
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
    CHAINED: tl.constexpr,
) -> None:
    follow_previous(CHAINED)
    matrix, _, strip, first, last = locate(strips, chunks, chunk_tiles, a.rows, ROWS)
    own = strip * STRIP + tl.arange(0, STRIP)[:, None]
    down, across = tl.arange(0, WIDTH)[:, None], tl.arange(0, WIDTH)[None, :]
    # T'V'X is symmetric, so it is also X'V T.
    overlap = load_sum(overlaps, matrix, terms, down, across, 8)
    middle = product(as_left(split_bounded(overlap)), load_operand(t, matrix, down, across))
    own_v = as_left(load_operand(v, matrix, own, across))
    own_x = value_of(load_operand(x, matrix, own, across))
    own_w = as_left(split_bounded(own_x - product(own_v, split_bounded(middle))))
    row = tl.arange(0, ROWS)[None, :]
    for top in tl.range(first * ROWS, last * ROWS, ROWS, num_stages=STAGES):
        change = product(own_w, load_operand_rows(v, matrix, top, row, down))
        change += product(own_v, load_operand_rows(x, matrix, top, row, down))
        store(a, matrix, top + row, own, load_rows(a, matrix, top, row, own) - change)
