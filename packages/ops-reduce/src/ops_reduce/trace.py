"""`trace`: a strided sum in float64 or int64, in one launch or, for a long diagonal, two."""

import torch
import triton
import triton.language as tl

from registry.launch import Plan, Pointer
from registry.launch.device import follow_previous
from registry.launch.indexing import store_rounded, widen
from registry.launch.strided import Planned, Strided, result

_BLOCK = 1024
# Each entry has a cache line of its own, and one multiprocessor fetches only so many at a time.
LONGEST_IN_ONE_PROGRAM = 4096
_MOST_PROGRAMS = 128


@triton.jit
def _sum(
    x: tl.tensor,
    sums: tl.tensor,
    count: tl.tensor,
    stride: tl.tensor,
    share: tl.tensor,
    BLOCK: tl.constexpr,
    CHAINED: tl.constexpr,
) -> None:
    """Each program sums `share` entries."""
    follow_previous(CHAINED)
    program = tl.program_id(0).to(tl.int64)
    end = tl.minimum((program + 1) * share, count)
    total = tl.zeros([BLOCK], tl.float64 if x.dtype.element_ty.is_floating() else tl.int64)
    for start in range(program * share, end, BLOCK):
        index = start + tl.arange(0, BLOCK).to(tl.int64)
        total += widen(tl.load(x + index * stride, index < end, 0)).to(total.dtype)
    store_rounded(sums + program, tl.sum(total), True)


def plan_trace(plan: Plan, x: Strided) -> list[Strided]:
    def add_sums(source: Pointer, sums: Pointer, count: int, stride: int, programs: int) -> None:
        share = triton.cdiv(count, programs)
        plan.launch(_sum, programs, source, sums, count, stride, share, _BLOCK, num_warps=8)

    floating = x.data.dtype.is_floating_point
    out = result(plan, (), x.data.dtype if floating else torch.int64)
    source, count, stride = x.numbers, min(x.shape), sum(x.strides)
    if count > LONGEST_IN_ONE_PROGRAM:
        sums = plan.allocate(torch.float64 if floating else torch.int64, 1, _MOST_PROGRAMS, 1).data
        add_sums(source, sums, count, stride, _MOST_PROGRAMS)
        source, count, stride = sums, _MOST_PROGRAMS, 1
    add_sums(source, out.data, count, stride, 1)
    return [out]


_run = Planned(plan_trace)


def trace(x: torch.Tensor) -> torch.Tensor:
    return _run(x)[0]
