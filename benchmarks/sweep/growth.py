"""Checks that ten times the batch takes at most ten times the time and memory."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from benchmarks.sweep.calls import ours
from benchmarks.sweep.checks import check
from benchmarks.sweep.inputs import build, default_device
from benchmarks.sweep.problems import Problem
from benchmarks.sweep.timings import brief_ms
from benchmarks.sweep.verdicts import Verdict
from benchmarks.sweep.workers import Failure

FACTOR = 10
_ALLOWED = 1.1 * FACTOR
"""Timing noise, and the allocator's rounding."""
_NEGLIGIBLE_MB = 2

USUAL = """
geqrf f32 10000x32x32
geqrf f32 640x512x512
geqrf f32 8x2048x2048
geqrf f64 1000x128x128
qr f32 70000x3x3
qr f32 48x768x768
householder_product f32 60x512x512
ormqr f32 60x512x512 width=512
eigh f32 1000000x3x3
eigh f32 10000x32x32
eigh f32 1000x128x128
eigh f32 640x512x512
eigh f32 8x2048x2048
eigh f64 60x512x512
eigh c64 60x256x256
eigvalsh f32 640x512x512
tril f32 8192x64x64
var f32 32x256x64x64 dim=0,2,3
var f32 524288x64 dim=1
unique i64 1024x4096 kind=few_values return_inverse=True return_counts=True
unique f32 1024x4096 return_inverse=True return_counts=True
upsample_bilinear2d f32 16x32x128x128 scale_factor=2.0
upsample_nearest3d bf16 16x8x16x64x64 scale_factor=2.0
upsample_bilinear2d_backward f32 16x32x128x128 scale_factor=2.0
unfold_backward f32 16x512768 dim=1 size=1024 step=256
""".strip().splitlines()


class Cost(NamedTuple):
    ms: float
    megabytes: float | None
    """The peak beyond the input. torch counts it only on a GPU."""


class Growth(NamedTuple):
    usual: Cost
    tenfold: Cost

    @property
    def is_linear(self) -> bool:
        (ms, megabytes), (more_ms, more_megabytes) = self
        allowed_megabytes = _ALLOWED * (megabytes or 0) + _NEGLIGIBLE_MB
        return more_ms <= _ALLOWED * ms and (more_megabytes or 0) <= allowed_megabytes

    def __str__(self) -> str:
        (ms, megabytes), (more_ms, more_megabytes) = self
        time = f"{ms:.4g} to {more_ms:.4g} ms ({more_ms / ms:.1f}x)"
        return time if megabytes is None else f"{time} | {megabytes:.1f} to {more_megabytes:.1f} MB"


def tenfold(problem: Problem) -> Problem:
    return problem.with_batch(FACTOR * problem.shape[0])


def measure_growth(problem: Problem) -> Growth:
    return Growth(_cost(problem), _cost(tenfold(problem)))


def _cost(problem: Problem) -> Cost:
    inputs, function = build(problem, default_device()), ours(problem)
    check(problem, inputs, function(*inputs.arguments))
    if not inputs.source.is_cuda:
        return Cost(brief_ms(function, *inputs.arguments), None)
    ms = brief_ms(function, *inputs.arguments)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    function(*inputs.arguments)
    return Cost(ms, (torch.cuda.max_memory_allocated() - before) / 1e6)


def growth_verdict(results: Sequence[tuple[Problem, Growth | Failure]]) -> Verdict:
    bad = [f"{p} | {g}" for p, g in results if isinstance(g, Failure) or not g.is_linear]
    claim = f"time and memory grow no faster than the batch: {len(bad)} of {len(results)} miss"
    return Verdict(claim, not bad if results else None, bad)
