"""The two-stage solver beside cuSOLVER, and its stages. Each timed result is checked."""

import functools
import itertools

import pytest
import torch

from eigh_cusolver.peer import compare
from eigh_twostage.solver import batched_eigh
from registry.hardware import describe
from registry.launch import Replay
from registry.ops.eigh import Request
from registry.testing import median_ms, symmetric_matrices
from registry.testing.rows import hermitian

pytestmark = pytest.mark.gpu

HEADLINE = """
    40x176 40x352 640x512 60x1024 8x2048 1x512 1x1024 1x2048 1x4096 1x8192 2000x64 1000x128 256x256
"""
BETWEEN = "1x33 8x33 10000x33 1x100 1x257 300x97 48x769 3x1500"


@pytest.mark.parametrize("row", HEADLINE.split() + BETWEEN.split())
def test_eigh(gpu_benchmark, device, row):
    compare(gpu_benchmark, "eigh-twostage", "eigh", hermitian(row, device))


@pytest.mark.parametrize("row", ["640x512", "1x4096", "2000x64", "1x100"])
def test_eigvalsh(gpu_benchmark, device, row):
    compare(gpu_benchmark, "eigh-twostage", "eigvalsh", hermitian(row, device))


@pytest.mark.parametrize(
    "kind", ["clustered_spectrum", "geometric_spectrum", "low_rank", "covariance"]
)
def test_hard_60x1024(gpu_benchmark, device, kind):
    A = symmetric_matrices(kind, 1024, device=device).repeat(60, 1, 1)
    compare(gpu_benchmark, "eigh-twostage", "eigh", A)


@pytest.mark.parametrize("row", ["40x352", "640x512", "60x1024", "1x4096"])
def test_stages(device, capsys, row):
    """Prints what each stage adds to the time of the stages before it."""
    A, ends = hermitian(row, device), {}
    request = Request(True, 0, A.shape[-1], True)

    def finished(stage, plan):
        ends[stage] = len(plan.launches)

    plan = batched_eigh.plan(describe(device), A.shape, A.dtype, request, None, finished)
    expected = batched_eigh(A, request)
    results, launches, elapsed = [torch.empty_like(x) for x in expected], plan.launches, [0]
    for end in ends.values():
        plan.launches = launches[:end]
        elapsed.append(median_ms(functools.partial(Replay(plan, device), A, *results)))
    torch.testing.assert_close(results, expected, rtol=0, atol=0)
    with capsys.disabled():
        print(f"\neigh {row}, ms")
        for stage, (before, after) in zip(ends, itertools.pairwise(elapsed), strict=True):
            print(f"  {stage:<24}{after - before:8.2f}")
