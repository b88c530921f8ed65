"""`geqrf` beside torch's, through the public interface. Each timed result is checked."""

import pytest
import torch

import registry
from registry.testing import KINDS, assert_qr_accurate, qr_ratios
from registry.testing.rows import gaussian, hard_batch, sample

pytestmark = pytest.mark.gpu

SEVEN = "20x32x32 40x176x176 40x352x352 640x512x512 60x1024x1024 8x2048x2048 2x4096x4096"
MORE = """
    1x512x512 1x1024x1024 1x4096x4096 1x8192x8192
    100000x8x8 10000x32x32 2000x64x64 1000x128x128 256x256x256 64x4096x128 1x1000000x64
"""
BETWEEN = """
    1x3x3 70000x3x3 5000x33x33 300x129x129 48x769x769 1x3001x3001 20000x100x5 16x100x3000
    1x1000001x96
"""
FLOAT64 = ["f64 1000x128x128", "f64 1x4096x4096", "f64 1x700x700", "f64 1x100000x64"]

geqrf = registry.get("geqrf", impl="qr-householder")


@pytest.mark.parametrize("row", [*f"{SEVEN} {MORE} {BETWEEN}".split(), *FLOAT64])
def test_gaussian(gpu_benchmark, device, row):
    A = gaussian(row, device)
    gpu_benchmark(lambda: geqrf(A), torch=lambda: torch.geqrf(A))
    assert_qr_accurate(*sample(A, *geqrf(A)))


@pytest.mark.parametrize("kind", ["covariance", "low_rank", "nearly_collinear", "ones", "mixed"])
@pytest.mark.parametrize("row", ["40x352x352", "640x512x512", "8x2048x2048", "2x4096x4096"])
def test_hard(gpu_benchmark, device, kind, row):
    easy = gaussian(row, device)
    A = hard_batch(kind, *easy.shape[:2], device)
    gpu_benchmark(lambda: geqrf(A), gaussian=lambda: geqrf(easy))
    assert_qr_accurate(*sample(A, *geqrf(A), most=len(KINDS) if kind == "mixed" else 2))


@pytest.mark.parametrize("row", SEVEN.split())
def test_fast(gpu_benchmark, device, row):
    A = gaussian(row, device)
    gpu_benchmark(lambda: geqrf(A, precision="fast"))
    residual, _, orthogonality = qr_ratios(*sample(A, *geqrf(A, precision="fast")))
    assert residual.max() <= 20
    assert orthogonality.max() <= 100
