"""A product of Householder reflectors in compact WY form, Q = I - V T V', and its application.

The kernels hold C transposed: C' -= ((C' V) T) V'. That makes the operand which must be split on
the fly the left one, and V and T go from memory to the tensor cores as they are.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from qr_householder.partial_sums import Chunks, condense, load_sum, locate
from qr_householder.product import (
    allocate_operands,
    as_left,
    bounded_operand,
    is_split,
    left_operand,
    load_operand,
    product,
)
from qr_householder.tuning import PANEL, SPLIT, Stream, Tuning
from registry.launch import Matrices, Plan
from registry.launch.arguments import in_whole_vectors
from registry.launch.device import address, follow_previous, load, store


class BlockReflector(NamedTuple):
    """V, with its ones and zeros written out, and T. Both are stored operands; see `product`."""

    v: Matrices
    t: Matrices
    t_scale: Matrices | None = None
    """For a T without a bound: the factor that the stored one lacks."""

    @classmethod
    def allocate(
        cls, plan: Plan, batch: int, rows: int, width: int, dtype: torch.dtype = SPLIT
    ) -> "BlockReflector":
        """T is padded to whole panels. It is zero there, so V needs no such columns."""
        padded = triton.cdiv(width, PANEL) * PANEL
        v = allocate_operands(plan, batch, rows, width, dtype)
        return cls(v, allocate_operands(plan, batch, padded, padded, dtype))

    def cut(self, rows: int, width: int) -> "BlockReflector":
        """Room for a smaller one, in the same memory."""
        padded = triton.cdiv(width, PANEL) * PANEL
        v = self.v.block(0, 0, in_whole_vectors(rows, self.v.data.dtype), width)
        return BlockReflector(v, self.t.block(0, 0, padded, padded))

    def panel(self, first: int) -> "BlockReflector":
        """The panel whose first column is `first`. It acts on the rows from `first` on."""
        return BlockReflector(
            self.v.block(first, first, columns=PANEL), self.t.block(first, first, PANEL, PANEL)
        )

    def transposed(self) -> "BlockReflector":
        """Q' = I - V T' V'."""
        return self._replace(t=self.t.transposed())


class Projection(NamedTuple):
    """How C'V is shared among programs, and its partial results if the rows are cut."""

    partials: Matrices | None
    terms: int
    """Partial results for each matrix."""
    strips: int
    chunks: Chunks
    parameters: dict[str, int]


def project(
    plan: Plan,
    v: Matrices,
    c: Matrices,
    strip: int,
    stream: Stream,
    fast: bool = False,
    mirror: Matrices | None = None,
) -> Projection:
    """Prepares `load_weights`. If one program can take all the rows, that needs no launch.

    A `mirror` is the transpose of a symmetric C with bounded entries. The rows above each strip's
    own square are read from there.
    """
    width, strips = max(triton.next_power_of_2(v.columns), PANEL), triton.cdiv(c.columns, strip)
    chunks = Chunks.of(c.rows, c.batch * strips, stream)
    parameters = {"STRIP": strip, "WIDTH": width, **stream.parameters}
    if chunks.count == 1:
        return Projection(None, 0, strips, chunks, parameters)
    partials = plan.allocate(c.data.dtype, c.batch * chunks.count, width, c.columns)
    plan.launch(
        _project_chunk,
        partials.batch * strips,
        *(c, mirror, v, partials, strips, *chunks),
        FAST=fast,
        **parameters,
    )
    partials = condense(plan, partials, c.batch)
    return Projection(partials, partials.batch // c.batch, strips, chunks, parameters)


def apply_transposed(
    plan: Plan,
    reflector: BlockReflector,
    c: Matrices,
    tuning: Tuning,
    source: Matrices | None = None,
) -> None:
    """C = Q'C in place, or C = Q' source."""
    source = source or c
    if c.columns == 0:
        return
    # Narrow updates are bound by latency and memory, so they would gain nothing.
    fast = tuning.fast and reflector.v.columns > PANEL
    with plan.scope():
        partials, terms, strips, chunks, parameters = project(
            plan, reflector.v, source, *tuning.update(c.batch, reflector.t.columns, c.columns), fast
        )
        plan.launch(
            _update,
            c.batch * chunks.count * strips,
            *(source, c, *reflector, partials, terms, strips, *chunks),
            FAST=fast,
            **parameters,
        )


def write_transposed(plan: Plan, reflector: BlockReflector, c: Matrices, tuning: Tuning) -> None:
    """C = the first columns of Q'. Projecting the identity gives V, so nothing else is read."""
    strip, stream = tuning.update(c.batch, reflector.t.columns, c.columns)
    strips, width = triton.cdiv(c.columns, strip), triton.next_power_of_2(reflector.t.columns)
    chunks = Chunks.of(c.rows, c.batch * strips, stream)
    plan.launch(
        _update,
        c.batch * chunks.count * strips,
        *(None, c, *reflector, None, 0, strips, *chunks),
        STRIP=strip,
        WIDTH=width,
        FAST=False,
        **stream.parameters,
    )


@triton.constexpr_function
def _is_unit(stride: object) -> bool:
    """The compiler is told a stride only if it is 1."""
    return isinstance(stride, int) and stride == 1


@triton.jit
def load_rows(
    a: Matrices, index: tl.tensor, first: tl.tensor, row: tl.tensor, column: tl.tensor
) -> tl.tensor:
    """Rows `first + row`. Columns past the edge hold anything."""
    if _is_unit(a.column_stride):
        return load(a, index, first + row, column)
    else:
        # Repeating the last column is cheaper than a mask, unless it breaks up vectors.
        start = address(a, index, row, tl.minimum(column, a.columns - 1))
        return tl.load(start + first * a.row_stride, row < a.rows - first, 0.0)


@triton.jit
def load_operand_rows(
    v: Matrices, matrix: tl.tensor, first: tl.tensor, row: tl.tensor, column: tl.tensor
) -> tl.tuple:
    if is_split(v.data.dtype):
        high = load_rows(v, 2 * matrix, first, row, column)
        return high, load_rows(v, 2 * matrix + 1, first, row, column)
    else:
        return (load_rows(v, matrix, first, row, column),)


@triton.jit
def _add_rows(
    total: tl.tensor,
    c: Matrices,
    v: Matrices,
    matrix: tl.tensor,
    column: tl.tensor,
    first: tl.tensor,
    last: tl.tensor,
    ROWS: tl.constexpr,
    FAST: tl.constexpr,
    BOUNDED: tl.constexpr,
) -> tl.tensor:
    row, reflector = tl.arange(0, ROWS), tl.arange(0, total.shape[1])[None, :]
    for top in range(first * ROWS, last * ROWS, ROWS):
        tile = load_rows(c, matrix, top, row[None, :], column)
        left = as_left(bounded_operand(tile, v)) if BOUNDED else left_operand(tile, v)
        total += product(left, load_operand_rows(v, matrix, top, row[:, None], reflector), FAST)
    return total


@triton.jit
def _project(
    c: Matrices,
    mirror: Matrices,
    v: Matrices,
    matrix: tl.tensor,
    strip: tl.tensor,
    first: tl.tensor,
    last: tl.tensor,
    STRIP: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    FAST: tl.constexpr,
) -> tl.tensor:
    """C'V for a strip of C's columns, over a range of row tiles."""
    total = tl.zeros((STRIP, WIDTH), c.data.dtype.element_ty)
    column = strip * STRIP + tl.arange(0, STRIP)[:, None]
    if mirror is not None:
        own = tl.minimum(tl.maximum(strip * (STRIP // ROWS), first), last)
        total = _add_rows(total, mirror, v, matrix, column, first, own, ROWS, FAST, True)
        first = own
    return _add_rows(total, c, v, matrix, column, first, last, ROWS, FAST, mirror is not None)


@triton.jit
def _project_chunk(
    c: Matrices,
    mirror: Matrices,
    v: Matrices,
    partials: Matrices,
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
    matrix, chunk, strip, first, last = locate(strips, chunks, chunk_tiles, c.rows, ROWS)
    column = strip * STRIP + tl.arange(0, STRIP)[:, None]
    projection = _project(c, mirror, v, matrix, strip, first, last, STRIP, WIDTH, ROWS, FAST)
    store(partials, matrix * chunks + chunk, tl.arange(0, WIDTH)[None, :], column, projection)


@triton.jit
def load_weights(
    c: Matrices,
    mirror: Matrices,
    v: Matrices,
    t: Matrices,
    partials: Matrices,
    terms: tl.tensor,
    matrix: tl.tensor,
    strip: tl.tensor,
    STRIP: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    FAST: tl.constexpr,
) -> tl.tensor:
    """C'VT for a strip of C's columns. Without `partials`, it projects all the rows itself."""
    reflector = tl.arange(0, WIDTH)
    if partials is None:
        tiles = tl.cdiv(c.rows, ROWS)
        projection = _project(c, mirror, v, matrix, strip, 0, tiles, STRIP, WIDTH, ROWS, FAST)
    else:
        column = strip * STRIP + tl.arange(0, STRIP)[:, None]
        projection = load_sum(partials, matrix, terms, reflector[None, :], column, 256 // WIDTH)
    factor = load_operand(t, matrix, reflector[:, None], reflector[None, :])
    return product(left_operand(projection, t), factor)


@triton.jit
def _update(
    source: Matrices,
    c: Matrices,
    v: Matrices,
    t: Matrices,
    t_scale: Matrices,
    partials: Matrices,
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
    matrix, _, strip, first, last = locate(strips, chunks, chunk_tiles, c.rows, ROWS)
    column = strip * STRIP + tl.arange(0, STRIP)[:, None]
    reflector = tl.arange(0, WIDTH)
    if source is None:
        projection = as_left(load_operand(v, matrix, column, reflector[None, :]))
        factor = load_operand(t, matrix, reflector[:, None], reflector[None, :])
        weights = product(projection, factor)
    else:
        weights = load_weights(
            source, None, v, t, partials, terms, matrix, strip, STRIP, WIDTH, ROWS, FAST
        )
    if t_scale is not None:
        weights *= load(t_scale, matrix, 0, 0)
    left = left_operand(weights, v)
    # Bottom up, because the rows that were read last are the likeliest to be in the cache.
    row = tl.arange(0, ROWS)[None, :]
    for done in tl.range(last - first, num_stages=STAGES):
        top = (last - 1 - done) * ROWS
        change = product(left, load_operand_rows(v, matrix, top, row, reflector[:, None]), FAST)
        if source is None:
            before = (top + row == column).to(change.dtype)
        else:
            before = load_rows(source, matrix, top, row, column)
        store(c, matrix, top + row, column, before - change)
