"""Jacobi beside cuSOLVER, through the public interface. Each timed result is checked."""

import pytest

from eigh_cusolver.peer import compare
from registry.testing.rows import hermitian

pytestmark = pytest.mark.gpu

HEADLINE = ["20x32", "1000000x3", "30000x8", "10000x16", "10000x32", "f64 10000x32"]
BETWEEN = ["1x2", "1x32", "f64 1x32", "100000x5", "500x9", "3000x17", "300x27"]
COMPLEX = ["c64 100000x4", "c64 10000x16", "c128 1x16"]


@pytest.mark.parametrize("row", HEADLINE + BETWEEN + COMPLEX)
def test_eigh(gpu_benchmark, device, row):
    compare(gpu_benchmark, "eigh-jacobi", "eigh", hermitian(row, device))


@pytest.mark.parametrize("row", ["1000000x3", "10000x32"])
def test_eigvalsh(gpu_benchmark, device, row):
    compare(gpu_benchmark, "eigh-jacobi", "eigvalsh", hermitian(row, device))
