"""What the plugin's guards cost, beside cuSOLVER without them. Each timed result is checked."""

import pytest

from eigh_cusolver.peer import compare
from registry.testing.rows import hermitian

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("row", ["f64 8x33", "f64 640x512", "f64 1x1024", "c64 60x256"])
def test_eigh(gpu_benchmark, device, row):
    compare(gpu_benchmark, "eigh-cusolver", "eigh", hermitian(row, device))
