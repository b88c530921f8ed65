"""`unfold_backward` as a gather: each entry sums the windows that cover it, last to first."""

import math

import triton
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from registry.launch import Plan
from registry.launch.indexing import divide, offset_of, own_vectors, store_rounded, widen
from registry.launch.strided import Divisor, Indexing, Planned, Strided, result
from registry.records import ByLayout

_WARPS = 4
_VECTORS_PER_THREAD = 2
_MOST_UNROLLED = 4


@gluon.jit
def _overlap_add(
    grad: gl.tensor,
    out: gl.tensor,
    others: gl.tuple,
    count: gl.tensor,
    inner: Divisor,
    length: Divisor,
    step: Divisor,
    size: gl.tensor,
    windows: gl.tensor,
    window_stride: gl.tensor,
    entry_stride: gl.tensor,
    overlap: gl.tensor,
    ITEMS: gl.constexpr,
    LANES: gl.constexpr,
    UNROLL: gl.constexpr,
    INDEX: gl.constexpr,
) -> None:
    """The result is (outer, length, inner) vectors. `others` are the outer and the inner axes."""
    item, lane = own_vectors(ITEMS, LANES, INDEX)
    line, within = divide(item, inner)
    outer, position = divide(line, length)
    start = offset_of(outer * inner.value + within, others)
    last = gl.minimum(divide(position, step)[0], windows - 1)
    total = widen(gl.zeros_like(item + lane).to(gl.float32).to(grad.dtype.element_ty))
    for back in range(0, overlap, UNROLL):
        for more in gl.static_range(UNROLL):
            window = last - (back + more)
            entry = position - window * step.value
            offset = start + window * window_stride + entry * entry_stride
            covers = (item < count) & (window >= 0) & (entry < size)
            total += widen(gl.load(grad + (offset * LANES + lane), covers, 0))
    store_rounded(out + (item * LANES + lane), total, item < count)


def plan_overlap_add(
    plan: Plan, grad: Strided, sizes: tuple[int, ...], dim: int, size: int, step: int
) -> list[Strided]:
    out = result(plan, sizes, grad.data.dtype)
    if not out.numel:
        return [out]
    if not sizes:
        sizes, grad = (1,), Strided(grad.data, (1, *grad.shape), (0, *grad.strides))
    indexing, rank = Indexing(grad, out), len(sizes)
    inner, length, step = math.prod(sizes[dim + 1 :]), sizes[dim], min(step, sizes[dim])
    lanes = grad.lanes(rank, length, step) if inner == 1 else 1
    vectors, overlap = grad.in_vectors(rank, lanes), min(triton.cdiv(size, step), grad.shape[dim])
    items = 32 * _WARPS * _VECTORS_PER_THREAD
    plan.launch(
        _overlap_add,
        triton.cdiv(out.numel // lanes, items),
        grad.data,
        out.data,
        indexing.axes(vectors, (d for d in range(rank) if d != dim)),
        out.numel // lanes,
        *map(indexing.divisor, (inner, length // lanes, step // lanes)),
        size // lanes,
        grad.shape[dim],
        vectors.strides[dim],
        vectors.strides[rank],
        overlap,
        ITEMS=items,
        LANES=lanes,
        UNROLL=min(triton.next_power_of_2(max(overlap, 1)), _MOST_UNROLLED),
        INDEX=indexing.dtype,
        num_warps=_WARPS,
    )
    return [out]


unfold_backward = ByLayout(Planned(plan_overlap_add).for_layout)
