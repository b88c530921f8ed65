"""`var`, `std` and `var_mean` over any dims: sorts the dims by stride and shares out the slices."""

import functools
import math
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from triton import cdiv, next_power_of_2

from ops_reduce.moments import Results, Slices, measure, merge
from registry.launch import Plan
from registry.launch.arguments import VECTOR_BYTES
from registry.launch.strided import Indexing, Planned, Strided, float64_bits, result
from registry.ops.reductions import reduced_shape
from registry.records import ByLayout

_MERGE_WARPS = 8
_MOST_PARTS = 2048


class Tuning(NamedTuple):
    """Launch parameters. Tests replace them to reach every path at a small size."""

    warps: int = 4
    unroll: int = 8
    """Vectors that a thread has in flight."""
    programs_per_multiprocessor: int = 4
    """Slices are cut into parts until there are this many programs."""
    fewest_steps: int = 4
    """A part gets at least this many steps of the loop, to pay for its merge."""
    widest_across: int = 32
    """Threads side by side on neighbouring slices."""
    fewest_along: int = 8
    """Threads side by side in one slice, which then read whole cache lines."""
    plenty_of_slices: int = 2**16
    """From this many on, threads do not share a short slice that lies beside others."""
    longest_alone: int = 384
    """The terms of such a slice."""
    most_each: int = 2
    """With plenty of slices, a thread with too few terms to keep the memory busy takes more."""
    registers: int = 128
    """Without vectors a thread has less in flight, so twice the programs get half of these."""


def _tile(
    slices: int, terms: int, vector_bytes: int, across: bool, tuning: Tuning
) -> tuple[int, int, int]:
    """The threads across slices and along each, and the terms that each loads in a step.

    With `across`, slices lie side by side in memory. Without it, a slice's own terms do.
    """
    threads = 32 * tuning.warps
    along = min(next_power_of_2(cdiv(terms, tuning.unroll)), threads)
    plenty = slices >= tuning.plenty_of_slices
    if plenty and across and terms <= tuning.longest_alone:
        along = 1
    elif across:
        # Threads that a short slice cannot use take more slices.
        along = threads // min(next_power_of_2(slices), max(tuning.widest_across, threads // along))
    else:
        shared = next_power_of_2(cdiv(terms, 2 if vector_bytes == VECTOR_BYTES else 4))
        along = max(along, min(shared, tuning.fewest_along))
    unroll = min(tuning.unroll, next_power_of_2(cdiv(terms, along)))
    each = min(tuning.unroll // unroll, tuning.most_each) if plenty and not across else 1
    return threads // along * each, along, unroll


def plan_variance(
    plan: Plan,
    x: Strided,
    op: str,
    dims: tuple[int, ...],
    correction: float,
    keepdim: bool,
    tuning: Tuning,
) -> list[Strided]:
    shape = reduced_shape(x.shape, dims, keepdim)
    outputs = [result(plan, shape, x.data.dtype) for _ in range(2 if op == "var_mean" else 1)]
    if not x.numel:
        return outputs
    spreads, means = outputs[0].data, outputs[1].data if op == "var_mean" else None
    count, indexing = outputs[0].numel, Indexing(x)
    length = x.numel // count

    # A broadcast dim has no locality to offer, so it counts as the slowest.
    order = sorted(range(len(x.shape)), key=lambda d: -(x.strides[d] or math.inf))
    order = [d for d in order if x.shape[d] > 1]
    kept, reduced = [d for d in order if d not in dims], [d for d in order if d in dims]
    across = bool(order) and order[-1] not in dims
    lanes = x.lanes(order[-1]) if order else 1
    vectors = x.in_vectors(order[-1], lanes) if order else x
    slices, terms = (count // lanes, length) if across else (count, length // lanes)

    tile_slices, tile_terms, unroll = _tile(
        slices, terms, lanes * x.data.dtype.itemsize, across, tuning
    )
    tiles, step = cdiv(slices, tile_slices), tile_terms * unroll
    crowding = 2 if lanes == 1 else 1
    wanted = crowding * tuning.programs_per_multiprocessor * plan.hardware.multiprocessors // tiles
    part = step * max(cdiv(terms, step * min(max(wanted, 1), _MOST_PARTS)), tuning.fewest_steps)
    parts = cdiv(terms, part)
    partials = plan.allocate(torch.float64, 3, parts, count).data if parts > 1 else None

    places = [
        math.prod(n for e, n in enumerate(x.shape) if e > d and e not in dims)
        for d in range(len(x.shape))
    ]
    bessel = length / (length - correction) if length > correction else math.inf
    results = Results(
        count, indexing.axes(x._replace(strides=tuple(places)), kept), float64_bits(bessel)
    )
    shared = {"ROOT": op == "std", "INDEX": indexing.dtype}
    plan.launch(
        measure,
        tiles * parts,
        x.data,
        spreads,
        means,
        partials,
        Slices(slices, terms, part, indexing.axes(vectors, kept), indexing.axes(vectors, reduced)),
        results,
        indexing.divisor(tiles),
        SLICES=tile_slices,
        TERMS=tile_terms,
        LANES=lanes,
        ACROSS=across,
        UNROLL=unroll,
        num_warps=tuning.warps,
        maxnreg=tuning.registers // crowding,
        **shared,
    )
    if partials:
        tile_parts = next(size for size in (8, 64, 512, _MOST_PARTS) if size >= parts)
        merged = _MOST_PARTS // tile_parts
        plan.launch(
            merge,
            cdiv(count, merged),
            partials,
            spreads,
            means,
            results,
            terms,
            part,
            SLICES=merged,
            PARTS=tile_parts,
            num_warps=_MERGE_WARPS,
            **shared,
        )
    return outputs


_run = Planned(plan_variance)


def variance(op: str, tuning: Tuning) -> ByLayout:
    def prepare(
        x: Tensor, dims: tuple[int, ...], correction: float, keepdim: bool
    ) -> Callable[[Tensor], Any]:
        run = _run.for_layout(x, op, dims, correction, keepdim, tuning)
        count = math.prod(n for d, n in enumerate(x.shape) if d not in dims)
        if x.numel() > max(correction * count, 0):
            return run
        return functools.partial(_without_freedom, op, run, correction, count)

    return ByLayout(prepare)


def _without_freedom(
    op: str, run: Callable[[Tensor], Any], correction: float, count: int, x: Tensor
) -> Any:
    outputs = run(x)
    if x.numel() <= correction * count:
        warnings.warn(
            f"{op}(): degrees of freedom is <= 0. The correction ({correction:g}) should be less "
            "than the number of entries that are reduced to one.",
            stacklevel=3,
        )
    if not x.numel():
        for output in outputs if op == "var_mean" else [outputs]:
            output.fill_(math.nan)
    return outputs


var, std, var_mean = (variance(op, Tuning()) for op in ("var", "std", "var_mean"))
