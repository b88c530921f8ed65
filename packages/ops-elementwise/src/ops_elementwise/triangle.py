"""`tril` and `triu`: keep the band `lowest <= column - row <= highest`, and zero the rest.

Entries move as bits, so one kernel serves every dtype. A vector outside the band is never read, and
the in-place forms read nothing.
"""

import functools

import torch
import triton
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from registry.launch import Plan
from registry.launch.arguments import VECTOR_BYTES
from registry.launch.indexing import divide, offset_of, own_vectors
from registry.launch.strided import Divisor, Indexing, Planned, Strided, result

_WARPS = 4


@gluon.jit
def _keep_band(
    x: gl.tensor,
    out: gl.tensor | None,
    axes: gl.tuple,
    count: gl.tensor,
    rows: Divisor,
    row_vectors: Divisor,
    lowest: gl.tensor,
    highest: gl.tensor,
    ITEMS: gl.constexpr,
    ENTRIES: gl.constexpr,
    WORDS: gl.constexpr,
    INDEX: gl.constexpr,
) -> None:
    """A vector has `ENTRIES` entries of `WORDS` words each. Without `out`, this works in place."""
    LANES: gl.constexpr = ENTRIES * WORDS
    item, lane = own_vectors(ITEMS, LANES, INDEX)
    line, position = divide(item, row_vectors)
    _, row = divide(line, rows)
    first = position * ENTRIES - row
    diagonal = first + lane // WORDS
    kept = (lowest <= diagonal) & (diagonal <= highest)
    any_kept = (lowest < first + ENTRIES) & (first <= highest)
    source, live = x + (offset_of(item, axes) * LANES + lane), item < count
    if out is None:
        gl.store(source, 0, live & ~any_kept)
        if ENTRIES > 1:
            gl.store(source, 0, live & any_kept & ~kept)
    else:
        values = gl.load(source, live & any_kept)
        gl.store(out + (item * LANES + lane), gl.where(kept, values, 0), live)


def _zeroed_corner(x: Strided, lower: bool, k: int) -> tuple[Strided, int]:
    """A block of each matrix that holds all that is zeroed, and the diagonal's number in it."""
    *batch, rows, columns = x.shape
    # Cuts fall on whole vectors, so that the block can use them if x can.
    step = VECTOR_BYTES // x.data.dtype.itemsize if x.lanes(len(batch) + 1) > 1 else 1
    top, left = (max(edge, 0) // step * step for edge in ((0, k + 1) if lower else (1 - k, 0)))
    bottom = min(columns - 1 - k, rows) if lower else rows
    right = columns if lower else min(step * triton.cdiv(rows - 1 + k, step), columns)
    height, width = max(bottom - top, 0), max(right - left, 0)
    # A block's strides do not merge, which costs divisions.
    if 2 * height * width > rows * columns:
        return x, k
    data = x.data + (top * x.strides[-2] + left * x.strides[-1])
    return Strided(data, (*batch, height, width), x.strides), k + top - left


def plan_triangle(plan: Plan, x: Strided, lower: bool, in_place: bool, k: int) -> list[Strided]:
    results = [] if in_place else [result(plan, x.shape, x.data.dtype)]
    if in_place:
        if x.strides[-2] < x.strides[-1]:
            x = Strided(x.data, *((*values[:-2], values[-1], values[-2]) for values in x[1:]))
            lower, k = not lower, -k
        x, k = _zeroed_corner(x, lower, k)
    if not x.numel:
        return results
    rows, columns = x.shape[-2:]
    k = min(max(k, -rows), columns)
    words = x.data.dtype.itemsize // x.bits.dtype.itemsize
    indexing, last = Indexing(x, words=words), len(x.shape) - 1
    entries = x.lanes(last)
    vectors = x.in_vectors(last, entries)
    # Up to 32 bytes a thread.
    items = 32 * _WARPS * min(32 // (entries * x.data.dtype.itemsize), 8)
    plan.launch(
        _keep_band,
        triton.cdiv(vectors.numel, items),
        x.bits,
        None if in_place else results[0].bits,
        indexing.axes(vectors, range(last + 1)),
        vectors.numel,
        indexing.divisor(rows),
        indexing.divisor(columns // entries),
        *((-rows, k) if lower else (k, columns)),
        ITEMS=items,
        ENTRIES=entries,
        WORDS=words,
        INDEX=indexing.dtype,
        num_warps=_WARPS,
    )
    return results


_run = Planned(plan_triangle)


def _copy(lower: bool, x: torch.Tensor, diagonal: int) -> torch.Tensor:
    return _run(x, lower, False, diagonal)[0]


def _in_place(lower: bool, x: torch.Tensor, diagonal: int) -> torch.Tensor:
    if x.is_inference() and not torch.is_inference_mode_enabled():
        raise RuntimeError("an inference tensor cannot be updated in place outside InferenceMode")
    # Tells autograd that anything which saved x is out of date.
    torch.autograd.graph.increment_version(x)
    _run(x, lower, True, diagonal)
    return x


tril, triu = functools.partial(_copy, True), functools.partial(_copy, False)
tril_, triu_ = functools.partial(_in_place, True), functools.partial(_in_place, False)
