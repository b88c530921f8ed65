import pytest
import torch

from eigh_twostage.tuning import Tuning
from registry.hardware import describe


@pytest.fixture(scope="session", params=[torch.float32, torch.float64], ids=str)
def small(device, request):
    """A tuning for each dtype, under which small matrices reach every stage, level and block."""
    sizes = {
        "leaf": 8,
        "block": 64,
        "tallest_tile": 32 * request.param.itemsize,
        "longest_chunk": 64,
    }
    return Tuning(describe(device), request.param, direct=False, lockstep_warps=2, **sizes)
