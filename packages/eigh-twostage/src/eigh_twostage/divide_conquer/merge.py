"""Multiplies the halves' eigenvectors by the rank-one problem's, which are never stored."""

import triton
import triton.language as tl

from eigh_twostage.divide_conquer import table as field
from eigh_twostage.divide_conquer.secular import load_roots, vector_entries
from eigh_twostage.tuning import Tuning
from qr_householder.product import as_left, bounded_operand, load_operand, product, store_operand
from registry.launch import Matrices, Plan
from registry.launch.device import follow_previous, load, store


def merge_vectors(
    plan: Plan,
    table: Matrices,
    halves: Matrices,
    merged: Matrices,
    info: Matrices | None,
    tuning: Tuning,
) -> None:
    """`info` is given for the last merge. That forms only the chosen columns, unsplit."""
    size, parameters = 2 * halves.rows, tuning.merge(halves.rows)
    strips = triton.cdiv(min(size, merged.columns), parameters["STRIP"])
    tiles = triton.cdiv(halves.columns, size) * 2 * triton.cdiv(halves.rows, parameters["ROWS"])
    arguments = table, halves, merged, info, strips
    plan.launch(_merge, table.batch * tiles * strips, *arguments, **parameters)


@triton.jit
def _merge(
    table: Matrices,
    halves: Matrices,
    merged: Matrices,
    info: Matrices,
    strips: tl.tensor,
    STRIP: tl.constexpr,
    ROWS: tl.constexpr,
    DEPTH: tl.constexpr,
    CHAINED: tl.constexpr,
) -> None:
    """A tile of the result, transposed. Its rows lie in one half, whose poles alone count."""
    follow_previous(CHAINED)
    half, n = halves.rows, halves.columns
    tiles, blocks = tl.cdiv(half, ROWS), 2 * tl.cdiv(n, 2 * half)
    program = tl.program_id(0) // strips
    matrix, block = program // (tiles * blocks), program // tiles % blocks
    row = program % tiles * ROWS + tl.arange(0, ROWS)[None, :]
    own = tl.program_id(0) % strips * STRIP + tl.arange(0, STRIP)[:, None]
    column = block // 2 * 2 * half + own
    root = column
    if info is not None:
        root = load(table, matrix, column, field.CHOSEN_ROOT, column < merged.columns).to(tl.int32)
    roots, factor = load_roots(table, matrix, root), load(table, matrix, root, field.FACTOR)

    total = tl.zeros((STRIP, ROWS), factor.dtype)
    end = tl.minimum((block + 1) * half, n)
    for first in range(block * half, end, DEPTH):
        index = first + tl.arange(0, DEPTH)
        entries = vector_entries(table, matrix, index[None, :], end, roots, factor)
        old = load_operand(halves, matrix, row, index[:, None])
        total += product(as_left(bounded_operand(entries, halves)), old)

    wanted = (row < half) & (own < 2 * half)
    if info is None:
        store_operand(merged, matrix, block % 2 * half + row, column, total, wanted)
    else:
        total = tl.where(load(info, matrix, 0, 0) == 0, total, float("nan"))
        store(merged, matrix, block % 2 * half + row, column, total, wanted)
