"""What the plugin's guards cost, beside cuSOLVER without them. Each timed result is checked."""

import pytest

from eigh_cusolver.peer import compare
from registry.testing.rows import hermitian

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize(
    "row", ["c64 1x200", "c64 60x256", "c64 1x2048", "c128 1x129", "c128 1x1024"]
)
def test_eigh(gpu_benchmark, device, row):
    compare(gpu_benchmark, "eigh-cusolver", "eigh", hermitian(row, device))
