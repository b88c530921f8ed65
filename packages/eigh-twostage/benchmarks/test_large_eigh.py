"""The two-stage solver beside cuSOLVER, and its stages. Each timed result is checked."""

import functools
import itertools

import pytest
import torch

import registry
from eigh_cusolver.peer import compare
from eigh_twostage.solver import batched_eigh
from registry.hardware import describe
from registry.launch import Replay
from registry.ops.eigh import Request
from registry.testing import KINDS, assert_eigh_accurate, eigh_ratios, median_ms
from registry.testing.catalogue import symmetrised
from registry.testing.rows import hard_batch, hermitian, sample

pytestmark = pytest.mark.gpu
eigh = registry.get("eigh", impl="eigh-twostage")

HEADLINE = """
    40x176 40x352 640x512 60x1024 8x2048 1x512 1x1024 1x2048 1x4096 1x8192 2000x64 1000x128 256x256
"""
BETWEEN = "1x33 8x33 10000x33 1x100 1x257 300x97 48x769 3x1500 3000x17 10000x32 1000x193"
COMPLEX64 = ["1000x32", "100x192", "1x256", "60x512", "1x1024", "1x1100", "1x2048", "1x4096"]
COMPLEX = [
    *(f"c64 {row}" for row in COMPLEX64),
    "c128 100x128",
    "c128 1x512",
    "c128 8x1024",
    "c128 1x1024",
    "c128 1x2048",
    "c128 1x4096",
]
FLOAT64 = ["f64 640x512", "f64 10000x32", "f64 8x33", "f64 1000x100", "f64 1x1024", "f64 1x4096"]


@pytest.mark.parametrize("row", HEADLINE.split() + BETWEEN.split() + FLOAT64 + COMPLEX)
def test_eigh(gpu_benchmark, device, row):
    compare(gpu_benchmark, "eigh-twostage", "eigh", hermitian(row, device))


@pytest.mark.parametrize("row", ["640x512", "1x4096", "2000x64", "1x100"])
def test_eigvalsh(gpu_benchmark, device, row):
    compare(gpu_benchmark, "eigh-twostage", "eigvalsh", hermitian(row, device))


@pytest.mark.parametrize("row", ["640x512", "60x1024", "8x2048", "1x4096"])
def test_fast(gpu_benchmark, device, row):
    A = hermitian(row, device)
    gpu_benchmark(lambda: eigh(A, precision="fast"), full=lambda: eigh(A))
    residual, orthogonality = eigh_ratios(*sample(A, *eigh(A, precision="fast")))
    assert residual.max() < 200
    assert orthogonality.max() < 100


def test_top_16_of_640x512(gpu_benchmark, device):
    A = hermitian("640x512", device)
    top = functools.partial(eigh, A, subset_by_index=(496, 511))
    gpu_benchmark(top, all=lambda: eigh(A))
    assert_eigh_accurate(*sample(A, *top()))


@pytest.mark.parametrize(
    "kind", ["clustered_spectrum", "geometric_spectrum", "low_rank", "covariance", "mixed"]
)
@pytest.mark.parametrize("row", ["1000x128", "640x512", "60x1024"])
def test_hard(gpu_benchmark, device, kind, row):
    easy = hermitian(row, device)
    A = symmetrised(hard_batch(kind, *easy.shape[:2], device))
    gpu_benchmark(lambda: eigh(A), gaussian=lambda: eigh(easy))
    assert_eigh_accurate(*sample(A, *eigh(A), most=len(KINDS) if kind == "mixed" else 2))


@pytest.mark.parametrize("row", ["40x352", "640x512", "60x1024", "1x4096"])
def test_stages(gpu_benchmark, benchmark, device, capsys, row):
    """Records and prints what each stage adds to the time of the stages before it."""
    A, ends = hermitian(row, device), {}
    request = Request(True, 0, A.shape[-1], True)

    def finished(stage, plan):
        ends[stage] = len(plan.launches), len(plan.forks)

    plan = batched_eigh.plan(describe(device), A.shape, A.dtype, request, None, finished)
    expected = batched_eigh(A, request)
    results, elapsed = [torch.empty_like(x) for x in expected], [0]
    launches, forks = plan.launches, plan.forks
    for launched, forked in ends.values():
        plan.launches, plan.forks = launches[:launched], forks[:forked]
        elapsed.append(median_ms(functools.partial(Replay(plan, device), A, *results)))
    torch.testing.assert_close(results, expected, rtol=0, atol=0)
    added = (after - before for before, after in itertools.pairwise(elapsed))
    benchmark.extra_info["stage_ms"] = stage_ms = dict(zip(ends, added, strict=True))
    # pytest-benchmark keeps `extra_info` only beside a timing of its own.
    gpu_benchmark(lambda: batched_eigh(A, request))
    with capsys.disabled():
        print(f"\neigh {row}, ms")
        for stage, ms in stage_ms.items():
            print(f"  {stage:<52}{ms:8.2f}")
