"""`qr`, `householder_product` and `ormqr` beside torch's. Each timed result is checked."""

import pytest
import torch

import registry
from registry.testing import assert_factors_accurate
from registry.testing.rows import gaussian, sample

pytestmark = pytest.mark.gpu

HEADLINE = ["70000x3x3", "640x512x512", "1x1024x1024", "1x2048x2048"]
BETWEEN = [
    "1x8x8",
    "1x128x128",
    "1000x64x64",
    "1x20000x3",
    "1x100000x64",
    "1x2000000x4",
    "12x768x768",
    "f64 1x1500x1500",
]
GIVEN_REFLECTORS = ["1x32x32", "1000x32x32", "1x300x300", "60x512x512", "1x4096x4096"]

geqrf, qr, householder_product, ormqr = (
    registry.get(op, impl="qr-householder")
    for op in ("geqrf", "qr", "householder_product", "ormqr")
)


@pytest.mark.parametrize("row", HEADLINE + BETWEEN)
def test_qr(gpu_benchmark, device, row):
    A = gaussian(row, device)
    gpu_benchmark(lambda: qr(A), torch=lambda: torch.linalg.qr(A))
    assert_factors_accurate(*sample(A, *qr(A)))


@pytest.mark.parametrize("row", GIVEN_REFLECTORS)
def test_householder_product(gpu_benchmark, device, row):
    A = gaussian(row, device)
    packed, tau = geqrf(A)
    gpu_benchmark(lambda: householder_product(packed, tau), torch=lambda: torch.orgqr(packed, tau))
    assert_factors_accurate(*sample(A, householder_product(packed, tau), packed.triu()))


@pytest.mark.parametrize("row", GIVEN_REFLECTORS)
def test_ormqr(gpu_benchmark, device, row):
    A = gaussian(row, device)
    packed, tau = geqrf(A)
    arguments = packed, tau, packed.triu()
    gpu_benchmark(lambda: ormqr(*arguments), torch=lambda: torch.ormqr(*arguments))
    torch.testing.assert_close(ormqr(*arguments), A, atol=1e-4, rtol=0)
