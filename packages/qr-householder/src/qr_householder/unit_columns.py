"""Restores the length of Q's columns.

The tensor cores truncate, which leaves a column short by up to 1e-6. Its direction is far better.
"""

import triton
import triton.language as tl

from registry.launch import Matrices, Plan
from registry.launch.device import follow_previous, load, store

_TILE_ENTRIES = 4096


def restore_unit_columns(plan: Plan, q: Matrices) -> None:
    rows = 256 if q.rows <= 1024 else _TILE_ENTRIES
    columns = _TILE_ENTRIES // rows
    strips = triton.cdiv(q.columns, columns)
    plan.launch(_rescale, q.batch * strips, q, strips, ROWS=rows, COLUMNS=columns, num_warps=8)


@triton.jit
def _rescale(
    q: Matrices, strips: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr, CHAINED: tl.constexpr
) -> None:
    follow_previous(CHAINED)
    matrix, row = tl.program_id(0) // strips, tl.arange(0, ROWS)[:, None]
    column = tl.program_id(0) % strips * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    squares = tl.zeros((ROWS, COLUMNS), tl.float64)
    for top in range(0, q.rows, ROWS):
        wide = load(q, matrix, top + row, column).to(tl.float64)
        squares += wide * wide
    shortfall = (0.5 - 0.5 * tl.sum(squares, 0, keep_dims=True)).to(tl.float32)
    for top in range(0, q.rows, ROWS):
        x = load(q, matrix, top + row, column)
        store(q, matrix, top + row, column, tl.fma(x, shortfall, x))
