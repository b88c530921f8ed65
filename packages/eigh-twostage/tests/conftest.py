import pytest

from eigh_twostage.tuning import Tuning
from registry.hardware import describe


@pytest.fixture(scope="session")
def small(device):
    """A tuning under which small matrices reach every level and block."""
    return Tuning(describe(device), leaf=8, block=64, tallest_tile=128, longest_chunk=64)
