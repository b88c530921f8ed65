"""`geqrf` beside torch's, through the public interface. Each timed result is checked."""

import pytest
import torch

import registry
from registry.testing import assert_qr_accurate, matrices

pytestmark = pytest.mark.gpu

SHAPES = """
    20x32x32 40x176x176 40x352x352 640x512x512 60x1024x1024 8x2048x2048 2x4096x4096
    1x512x512 1x1024x1024 1x4096x4096 1x8192x8192
    100000x8x8 10000x32x32 2000x64x64 1000x128x128 256x256x256 64x4096x128 1x1000000x64
"""
ODD_SHAPES = "1x3x3 70000x3x3 5000x33x33 300x129x129 48x769x769 1x3001x3001 20000x100x5 16x100x3000"


def run(gpu_benchmark, A):
    geqrf = registry.get("geqrf", impl="qr-householder")
    gpu_benchmark(lambda: geqrf(A), torch=lambda: torch.geqrf(A))
    packed, tau = geqrf(A)
    sample = slice(None, None, -(-len(A) // 8))
    assert_qr_accurate(A[sample], packed[sample], tau[sample])


@pytest.mark.parametrize("shape", SHAPES.split() + ODD_SHAPES.split())
def test_gaussian(gpu_benchmark, device, shape):
    torch.manual_seed(0)
    run(gpu_benchmark, torch.randn(*map(int, shape.split("x")), device=device))


@pytest.mark.parametrize("kind", ["covariance", "low_rank", "nearly_collinear", "ones"])
def test_hard_4096(gpu_benchmark, device, kind):
    run(gpu_benchmark, matrices(kind, 4096, 4096, device=device))
