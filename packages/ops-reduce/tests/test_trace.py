import random

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

import registry
from ops_reduce.trace import LONGEST_IN_ONE_PROGRAM
from registry.testing.tensors import (
    FLOATS,
    INTEGERS,
    assert_captures,
    assert_keeps_promises,
    cases,
    opinfo_samples,
    random_tensor,
    random_view,
)

DTYPES = (*FLOATS, *INTEGERS, torch.bool)


def trace(x):
    return registry.get("trace", impl="ops-reduce")(x)


def check(x):
    diagonal = x.diagonal()
    expected = diagonal.double().sum().to(x.dtype) if x.is_floating_point() else diagonal.sum()
    torch.testing.assert_close(trace(x), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int32], ids=str)
def test_opinfo_samples(device, dtype):
    for sample in opinfo_samples("trace", device, dtype):
        torch.testing.assert_close(trace(sample.input), torch.trace(sample.input))


@pytest.mark.parametrize("seed", cases(20))
def test_random_shapes_strides_and_dtypes(device, seed):
    rng = random.Random(seed)
    check(random_view(rng, rng.choices([0, 1, 7, 16, 300], k=2), DTYPES[seed % 10], device))


@pytest.mark.parametrize("dtype", [torch.float16, torch.int64], ids=str)
@pytest.mark.parametrize("n", [LONGEST_IN_ONE_PROGRAM, LONGEST_IN_ONE_PROGRAM + 1])
def test_long_diagonals(device, dtype, n):
    check(random_tensor([n], dtype, device).expand(n, n))


def test_only_a_matrix_has_a_trace():
    with pytest.raises(RuntimeError, match="expected a matrix"):
        trace(torch.ones(2, 2, 2))


def test_gradients_and_promises(device):
    x = random_tensor((3, 2), torch.float64, device)
    assert_keeps_promises(trace, x)
    assert gradcheck(trace, x.requires_grad_())
    assert gradgradcheck(trace, x)


@pytest.mark.gpu
def test_offsets_past_2_to_the_31_in_a_cuda_graph(device):
    x = torch.zeros(46341, 46341, dtype=torch.int8, device=device)
    x.diagonal().copy_(random_tensor([46341], torch.int8, device))
    check(x)
    assert registry.get("trace")(x) == trace(x)
    assert_captures(trace, random_tensor((5000, 5000), torch.float32, device))
