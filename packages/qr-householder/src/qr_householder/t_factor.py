"""The T of the compact WY form H1 H2 ... Hk = I - V T V' (Schreiber and Van Loan, 1989).

T is upper triangular, and inv(T) = diag(1 / tau) + the strict upper triangle of V'V. Both routines
here solve that by substitution without dividing by tau, so tau = 0 is no special case.
"""

import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from qr_householder.partial_sums import Chunks, condense, locate
from qr_householder.product import (
    as_left,
    bounded_operand,
    load_operand,
    planes,
    product,
    store_operand,
    value_of,
)
from qr_householder.tuning import PANEL, Tuning
from registry.launch import Matrices, Plan
from registry.launch.device import address, follow_previous, load, store
from registry.registers import indices, reshape_to

_PANEL = tl.constexpr(PANEL)
_STRIP = 64


@gluon.jit
def form_panel_t(
    t: Matrices,
    first: gl.tensor,
    overlaps: gl.tensor,
    stride: gl.tensor,
    matrix: gl.tensor,
    tau: gl.tensor,
    to_unit: gl.tensor,
    reflectors: gl.tensor,
) -> None:
    """Stores the T of the panel at `first`, given v_i'v_k = to_unit[i] overlaps[stride k + i]."""
    SHAPE: gl.constexpr = (_PANEL, _PANEL)
    LAYOUT: gl.constexpr = gl.BlockedLayout([1, 1], [32, 1], [1, gl.num_warps()], [0, 1])
    row, column = indices(SHAPE, 0, LAYOUT), indices(SHAPE, 1, LAYOUT)
    weight = reshape_to(tau * to_unit, (_PANEL, 1), LAYOUT)
    result = gl.where(row == column, reshape_to(tau, (_PANEL, 1), LAYOUT), 0.0)
    for k in gl.static_range(_PANEL - 1, 0, -1):
        overlap = gl.load(overlaps + k * stride + row, (row < k) & (k < reflectors), 0.0)
        result -= weight * overlap * gl.gather(result, gl.full((1, _PANEL), k, gl.int32, LAYOUT), 0)
    store_operand(t, matrix, first + row, first + column, result)


def merge_t(
    plan: Plan, v: Matrices, t: Matrices, tuning: Tuning, tau: Matrices | None = None
) -> None:
    """Completes `t`, whose diagonal blocks hold the T of each panel of `v`.

    Given `tau`, it forms those blocks too.
    """
    if v.columns <= PANEL and not tau:
        return
    batch, width = v.batch // planes(v.data.dtype), triton.next_power_of_2(t.columns)
    strips = triton.cdiv(v.columns, _STRIP)
    chunks = Chunks.of(v.rows, batch * strips, tuning.overlaps)
    with plan.scope():
        overlaps = plan.allocate(tuning.dtype, batch * chunks.count, width, width)
        plan.launch(
            _overlaps,
            batch * chunks.count * strips,
            *(v, overlaps, strips, *chunks),
            STRIP=_STRIP,
            WIDTH=width,
            **tuning.overlaps.parameters,
        )
        overlaps = condense(plan, overlaps, batch, at_most=1)
        if tau:
            plan.launch(_panel_t, batch * t.columns // PANEL, t, overlaps, tau, num_warps=1)
        plan.launch(
            _merge,
            batch * strips,
            *(v, t, overlaps, strips),
            STRIP=_STRIP,
            WIDTH=width,
            num_stages=1,
        )


@gluon.jit
def _panel_t(t: Matrices, overlaps: Matrices, tau: Matrices, CHAINED: gl.constexpr) -> None:
    follow_previous(CHAINED)
    panels = t.columns // _PANEL
    matrix, first = gl.program_id(0) // panels, gl.program_id(0) % panels * _PANEL
    own = first + gl.arange(0, _PANEL, gl.BlockedLayout([1], [32], [1], [0]))
    taus = load(tau, matrix, own, 0)
    start = address(overlaps, matrix, first, first)
    form_panel_t(t, first, start, overlaps.column_stride, matrix, taus, 1.0, _PANEL)


@triton.jit
def _load_v(v: Matrices, matrix: tl.tensor, row: tl.tensor, column: tl.tensor) -> tl.tuple:
    """Entries of V, before `_merge` has written the zeros above each panel."""
    return load_operand(v, matrix, row, column, row >= column // _PANEL * _PANEL)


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
    total = tl.zeros((STRIP, WIDTH), overlaps.data.dtype.element_ty)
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
    result = value_of(load_operand(t, matrix, row, every[None, :], on_diagonal))
    for panel in range(1, tl.cdiv(t.columns, _PANEL)):
        own = panel * _PANEL + tl.arange(0, _PANEL)
        overlap = load(
            overlaps, matrix, every[:, None], own[None, :], every[:, None] < panel * _PANEL
        )
        coupling = product(as_left(bounded_operand(result, t)), bounded_operand(overlap, t))
        block = load_operand(
            t, matrix, own[:, None], every[None, :], every[None, :] // _PANEL == panel
        )
        result -= product(as_left(bounded_operand(coupling, t)), block)
    store_operand(t, matrix, row, every[None, :], result, ~on_diagonal)
    store_operand(
        v,
        matrix,
        row,
        every[None, :],
        tl.zeros_like(result),
        row < every[None, :] // _PANEL * _PANEL,
    )
