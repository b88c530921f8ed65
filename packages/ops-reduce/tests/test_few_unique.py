"""`unique` of floats at the sizes that take one launch, and just past them."""

import math
import random

import pytest
import torch

import registry
from ops_reduce.in_registers import LARGEST
from registry.testing.tensors import FLOATS, assert_keeps_promises, assert_same, cases, random_view

unique = registry.get("unique", impl="ops-reduce")
EVERYTHING = {"return_inverse": True, "return_counts": True}


@pytest.mark.parametrize("seed", cases(12))
def test_random_shapes_strides_and_dtypes(device, seed):
    rng = random.Random(seed)
    x = random_view(
        rng,
        rng.choices([1, 3, 16, 64 if device.type == "cuda" else 5], k=2),
        FLOATS[seed % 4],
        device,
    )
    if rng.random() < 0.6:
        x._base.mul_(4).round_().add_(0)
    options = {name: rng.random() < 0.7 for name in EVERYTHING}
    assert_same(unique(x, **options), torch.unique(x, **options))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("n", [9, 256, pytest.param(LARGEST, marks=pytest.mark.gpu), LARGEST + 1])
def test_nan_infinity_zeros_and_subnormal_numbers(device, dtype, n):
    tiny = torch.finfo(dtype).tiny / 4
    x = torch.full((n,), 4, dtype=dtype, device=device)
    x[:8] = x.new_tensor([math.nan, 0, -math.inf, math.nan, -0.0, math.inf, tiny, -tiny])
    values, inverse, counts = unique(x, **EVERYTHING)
    expected = [-math.inf, -tiny, 0, tiny, 4, math.inf, math.nan, math.nan]
    assert_same(values, x.new_tensor(expected))
    assert counts.tolist() == [1, 1, 2, 1, n - 8, 1, 1, 1]
    assert_same(values[inverse], x)
    assert torch.equal(inverse.bincount(), counts)


def test_one_number(device):
    x = torch.tensor(2.5, device=device)
    assert_same(unique(x, **EVERYTHING), torch.unique(x, **EVERYTHING))


def test_promises(device):
    assert_keeps_promises(lambda x: unique(x, **EVERYTHING), torch.arange(50.0, device=device) % 7)
