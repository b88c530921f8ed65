"""The cost of a cached selection: a whole call, around a function that is free."""

import pytest
import torch

import registry
from registry import Implementation
from registry.dispatch import forget
from registry.plugins import installed

CALLS = {
    "geqrf": ((), {}),
    "tril": ((1,), {}),
    "var": (((0, 2, 3),), {"correction": 0}),
    "upsample_bilinear2d": ((), {"scale_factor": 2}),
}


@pytest.fixture
def free():
    forget()
    installed().add(Implementation(op, "free", lambda: lambda x, *_: x, priority=9) for op in CALLS)
    yield
    forget()


@pytest.mark.parametrize("op", CALLS)
def test_cached_selection(benchmark, device, free, op):
    x, (args, kwargs) = torch.empty(2, 4, 8, 8, device=device), CALLS[op]
    assert (
        benchmark.pedantic(registry.get(op), (x, *args), kwargs, rounds=100, iterations=1000) is x
    )
