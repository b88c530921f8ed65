"""Copies of whole matrices or of their triangles. torch's is several times slower to transpose."""

import torch
import triton
import triton.language as tl

from qr_householder.tuning import Tuning
from registry.launch import Matrices, Plan
from registry.launch.arguments import in_whole_vectors
from registry.launch.device import follow_previous, load, store


def copy(
    plan: Plan, source: Matrices, target: Matrices, *, below: bool = True, above: bool = True
) -> None:
    """Fills `target`, with zeros where it is larger than `source`.

    Without `below`, entries under the diagonal become 0; this alone may be done in place. Without
    `above`, the diagonal and all over it become the identity's.
    """
    if source == target and below and above:
        return
    columns = 64 if target.columns > 16 else 8
    rows = 4096 // columns
    tiles = triton.cdiv(target.rows, rows) * triton.cdiv(target.columns, columns)
    in_place = int(source.data == target.data)
    plan.launch(
        _copy_tile, target.batch * tiles, source, target, in_place, below, above, rows, columns
    )


def aligned_rows(rows: int, dtype: torch.dtype, reflectors: int, tuning: Tuning) -> int:
    """Columns that cannot be read in vectors take twice as long. Added rows of zeros stay zero."""
    if reflectors < tuning.fewest_to_align or rows <= tuning.widest_tile:
        return rows
    # The copy takes the input's share of the workspace, so V must fit in the rest.
    if rows * min(reflectors, 2 * tuning.widest_block) * dtype.itemsize > 2**25:
        return rows
    return in_whole_vectors(rows, dtype)


def with_aligned_columns(plan: Plan, target: Matrices, reflectors: int, tuning: Tuning) -> Matrices:
    """Where to apply this many reflectors: in `target`, or in workspace to `copy` it from."""
    rows = aligned_rows(target.rows, target.data.dtype, reflectors, tuning)
    if rows == target.rows:
        return target
    return plan.allocate(target.data.dtype, target.batch, rows, target.columns)


def fill_identity(plan: Plan, target: Matrices) -> None:
    copy(plan, target, target, below=False, above=False)


@triton.jit
def _copy_tile(
    source: Matrices,
    target: Matrices,
    in_place: tl.tensor,
    BELOW: tl.constexpr,
    ABOVE: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    CHAINED: tl.constexpr,
) -> None:
    follow_previous(CHAINED)
    down, across = tl.cdiv(target.rows, ROWS), tl.cdiv(target.columns, COLUMNS)
    tile = tl.program_id(0)
    matrix, top, left = (
        tile // (down * across),
        tile // across % down * ROWS,
        tile % across * COLUMNS,
    )
    row, column = top + tl.arange(0, ROWS)[:, None], left + tl.arange(0, COLUMNS)[None, :]
    # Whole tiles are skipped, since a mask for each entry would rule out vectors.
    has_below, has_above = top + ROWS - 1 > left, top < left + COLUMNS
    if ABOVE and not BELOW:
        if (in_place != 0) & ~has_below:
            return
    values = load(source, matrix, row, column, (has_below & BELOW) | (has_above & ABOVE))
    if not BELOW:
        values = tl.where(row > column, 0.0, values)
    if not ABOVE:
        values = tl.where(row > column, values, (row == column).to(values.dtype))
    store(target, matrix, row, column, values)
