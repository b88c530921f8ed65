"""The T of the compact WY form H1 H2 ... Hk = I - V T V' (Schreiber and Van Loan, 1989).

T is upper triangular, and inv(T) = diag(1 / tau) + the strict upper triangle of V'V. Both routines
here solve that by substitution without dividing by tau, so tau = 0 is no special case.
"""

import torch
import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from qr_householder.partial_sums import Chunks, condense, locate
from qr_householder.product import (
    as_left,
    load_split,
    product,
    split_bounded,
    store_split,
    unsplit,
)
from qr_householder.tuning import PANEL, Tuning
from registry.launch import Matrices, Plan
from registry.launch.device import follow_previous, load, store
from registry.registers import indices, reshape_to

_PANEL = tl.constexpr(PANEL)
_STRIP = 64


@gluon.jit
def form_panel_t(
    t: Matrices,
    overlaps: gl.tensor,
    matrix: gl.tensor,
    tau: gl.tensor,
    to_unit: gl.tensor,
    reflectors: gl.tensor,
) -> None:
    """Stores one panel's T, given v_i'v_k = to_unit[i] * overlaps[PANEL k + i] for i < k."""
    SHAPE: gl.constexpr = (_PANEL, _PANEL)
    LAYOUT: gl.constexpr = gl.BlockedLayout([1, 1], [32, 1], [1, gl.num_warps()], [0, 1])
    row, column = indices(SHAPE, 0, LAYOUT), indices(SHAPE, 1, LAYOUT)
    weight = reshape_to(tau * to_unit, (_PANEL, 1), LAYOUT)
    result = gl.where(row == column, reshape_to(tau, (_PANEL, 1), LAYOUT), 0.0)
    for k in gl.static_range(_PANEL - 1, 0, -1):
        overlap = gl.load(overlaps + k * _PANEL + row, (row < k) & (k < reflectors), 0.0)
        result -= weight * overlap * gl.gather(result, gl.full((1, _PANEL), k, gl.int32, LAYOUT), 0)
    store_split(t, matrix, row, column, result)


def merge_t(plan: Plan, v: Matrices, t: Matrices, tuning: Tuning) -> None:
    """Completes the split `t`, whose diagonal blocks hold the T of each panel of the split `v`."""
    if v.columns <= PANEL:
        return
    batch, width = v.batch // 2, triton.next_power_of_2(v.columns)
    strips = triton.cdiv(v.columns, _STRIP)
    chunks = Chunks.of(v.rows, batch * strips, tuning.overlaps)
    with plan.scope():
        overlaps = plan.allocate(torch.float32, batch * chunks.count, width, width)
        plan.launch(
            _overlaps,
            batch * chunks.count * strips,
            *(v, overlaps, strips, *chunks),
            STRIP=_STRIP,
            WIDTH=width,
            **tuning.overlaps.parameters,
        )
        overlaps = condense(plan, overlaps, batch, at_most=1)
        plan.launch(
            _merge,
            batch * strips,
            *(v, t, overlaps, strips),
            STRIP=_STRIP,
            WIDTH=width,
            num_stages=1,
        )


@triton.jit
def _load_v(v: Matrices, matrix: tl.tensor, row: tl.tensor, column: tl.tensor) -> tl.tuple:
    """Entries of the split V, before `_merge` has written the zeros above each panel."""
    return load_split(v, matrix, row, column, row >= column // _PANEL * _PANEL)


@triton.jit
def _overlaps(
    v: Matrices,
    overlaps: Matrices,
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
    matrix, chunk, strip, first, last = locate(strips, chunks, chunk_tiles, v.rows, ROWS)
    own = strip * STRIP + tl.arange(0, STRIP)[:, None]
    every = tl.arange(0, WIDTH)[None, :]
    total = tl.zeros((STRIP, WIDTH), tl.float32)
    for tile in tl.range(first, last, num_stages=STAGES):
        row = tile * ROWS + tl.arange(0, ROWS)
        left = as_left(_load_v(v, matrix, row[None, :], own))
        total += product(left, _load_v(v, matrix, row[:, None], every))
    store(overlaps, matrix * chunks + chunk, own, every, total)


@triton.jit
def _merge(
    v: Matrices,
    t: Matrices,
    overlaps: Matrices,
    strips: tl.tensor,
    STRIP: tl.constexpr,
    WIDTH: tl.constexpr,
    CHAINED: tl.constexpr,
) -> None:
    """T[:, j] = -T[:, :j] (V'V)[:j, j] T[j, j] for each panel j. Rows of T are independent."""
    follow_previous(CHAINED)
    matrix = tl.program_id(0) // strips
    row = tl.program_id(0) % strips * STRIP + tl.arange(0, STRIP)[:, None]
    every = tl.arange(0, WIDTH)
    on_diagonal = row // _PANEL == every[None, :] // _PANEL
    result = unsplit(load_split(t, matrix, row, every[None, :], on_diagonal))
    for panel in range(1, tl.cdiv(t.columns, _PANEL)):
        own = panel * _PANEL + tl.arange(0, _PANEL)
        overlap = load(
            overlaps, matrix, every[:, None], own[None, :], every[:, None] < panel * _PANEL
        )
        coupling = product(as_left(split_bounded(result)), split_bounded(overlap))
        block = load_split(
            t, matrix, own[:, None], every[None, :], every[None, :] // _PANEL == panel
        )
        result -= product(as_left(split_bounded(coupling)), block)
    store_split(t, matrix, row, every[None, :], result, ~on_diagonal)
    store_split(
        v,
        matrix,
        row,
        every[None, :],
        tl.zeros_like(result),
        row < every[None, :] // _PANEL * _PANEL,
    )
