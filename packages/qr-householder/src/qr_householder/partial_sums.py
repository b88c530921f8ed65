"""Long products, cut over their rows.

Chunks let one tall matrix fill the GPU, and keep each running sum short enough to stay accurate.
Every chunk stores its partial result, and these are added in a fixed order, so the bits repeat.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from qr_householder.tuning import Stream
from registry.launch import Matrices, Plan
from registry.launch.device import follow_previous, load, store

_ADDED_BY_THE_READER = 16


class Chunks(NamedTuple):
    """How the rows of each matrix are shared among programs."""

    count: int  # type: ignore[assignment]
    tiles: int
    """Row tiles in each chunk."""

    @classmethod
    def of(
        cls, rows: int, programs: int, stream: Stream, most: float = _ADDED_BY_THE_READER
    ) -> "Chunks":
        """`programs` is how many there would be without any cut. Only length forces over `most`."""
        tiles = triton.cdiv(rows, stream.rows)
        wanted = int(min(max(stream.programs // programs, 1), most))
        length = max(triton.cdiv(tiles, wanted), stream.shortest // stream.rows)
        length = min(length, stream.longest // stream.rows)
        return cls(triton.cdiv(tiles, length), length)


def condense(
    plan: Plan, partials: Matrices, batch: int, at_most: int = _ADDED_BY_THE_READER
) -> Matrices:
    """The dense `partials`, added up in float64 if a matrix has more than `at_most` of them."""
    count, size = partials.batch // batch, partials.rows * partials.columns
    if count <= at_most:
        return partials
    sums = plan.allocate(partials.data.dtype, batch, partials.rows, partials.columns)
    terms = 128 if count > 32 else 16
    entries = 4096 // terms
    plan.launch(
        _add_columns,
        batch * triton.cdiv(size, entries),
        Matrices.column_major(partials.data, batch, size, count),
        Matrices.column_major(sums.data, batch, size, 1),
        ENTRIES=entries,
        TERMS=terms,
    )
    return sums


@triton.jit
def _add_columns(
    terms: Matrices,
    sums: Matrices,
    ENTRIES: tl.constexpr,
    TERMS: tl.constexpr,
    CHAINED: tl.constexpr,
) -> None:
    follow_previous(CHAINED)
    blocks = tl.cdiv(terms.rows, ENTRIES)
    matrix = tl.program_id(0) // blocks
    row = tl.program_id(0) % blocks * ENTRIES + tl.arange(0, ENTRIES)
    total = tl.zeros((ENTRIES, TERMS), tl.float64)
    for first in range(0, terms.columns, TERMS):
        column = first + tl.arange(0, TERMS)
        total += load(terms, matrix, row[:, None], column[None, :]).to(tl.float64)
    store(sums, matrix, row, 0, tl.sum(total, 1))


@triton.jit
def locate(
    strips: tl.tensor,
    chunks: tl.tensor,
    chunk_tiles: tl.tensor,
    rows: tl.tensor,
    ROWS: tl.constexpr,
) -> tl.tuple:
    """This program's matrix, chunk and strip, and its range of row tiles.

    Strips of columns vary fastest, so that programs which read the same rows of V run together.
    """
    strip = tl.program_id(0) % strips
    chunk = tl.program_id(0) // strips % chunks
    first = chunk.to(rows.dtype) * chunk_tiles
    last = tl.minimum(first + chunk_tiles, tl.cdiv(rows, ROWS))
    return tl.program_id(0) // strips // chunks, chunk, strip, first, last


@triton.jit
def load_sum(
    partials: Matrices,
    matrix: tl.tensor,
    count: tl.tensor,
    row: tl.tensor,
    column: tl.tensor,
    IN_FLIGHT: tl.constexpr,
) -> tl.tensor:
    """The sum of a matrix's `count` partial results, with several loads in flight at a time."""
    total = load(partials, matrix * count, row, column)
    for first in range(1, count, IN_FLIGHT):
        for offset in tl.static_range(IN_FLIGHT):
            term = first + offset
            total += load(partials, matrix * count + term, row, column, term < count)
    return total
