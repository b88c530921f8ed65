import random

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

import registry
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


def unfold_backward(*arguments):
    return registry.get("unfold_backward", impl="ops-resample")(*arguments)


def check(grad, *arguments):
    wide = grad.double() if grad.is_floating_point() else grad
    expected = torch.ops.aten.unfold_backward(wide, *arguments).to(grad.dtype)
    torch.testing.assert_close(unfold_backward(grad, *arguments), expected, check_stride=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64], ids=str)
def test_opinfo_samples(device, dtype):
    for sample in opinfo_samples("unfold", device, dtype):
        windows = sample.input.unfold(*sample.args)
        check(random_tensor(windows.shape, dtype, device), sample.input.shape, *sample.args)


@pytest.mark.parametrize("seed", cases(45))
def test_random_shapes_strides_steps_and_dtypes(device, seed):
    rng = random.Random(seed)
    sizes, unit = rng.choices([1, 2, 5], k=rng.randint(1, 3)), rng.choice([1, 1, 2, 8])
    dim = rng.choice([-1, rng.randrange(len(sizes))])
    size, step = unit * rng.randint(0, 9), unit * rng.choice([1, 2, 3, 9, 40])
    sizes[dim] = size + unit * rng.randint(0, 20)
    shape = torch.empty(sizes).unfold(dim, size, step).shape
    check(random_view(rng, shape, (*FLOATS, *INTEGERS)[seed % 9], device), sizes, dim, size, step)


def test_integers_do_not_pass_through_float(device):
    n = 2**24 + 1
    result = unfold_backward(torch.full((2, 2), n, device=device), [3], 0, 2, 1)
    assert result.tolist() == [n, 2 * n, n]


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        (([9], 0, 3, 2), RuntimeError, r"grad must have the shape \(4, 3\)"),
        (([5], 0, 6, 2), RuntimeError, "size must be"),
        (([5], 0, 3, 0), ValueError, "step must be"),
        (([5], 1, 3, 2), IndexError, "dim must be"),
        (([5], 0, 3.0, 2), TypeError, "size must be an int"),
    ],
)
def test_bad_arguments(arguments, error, cause):
    with pytest.raises(error, match=cause):
        unfold_backward(torch.ones(2, 3), *arguments)


def test_gradients_and_promises(device):
    def function(grad):
        return unfold_backward(grad, [6], 0, 3, 2)

    grad = random_tensor((2, 3), torch.float64, device)
    assert_keeps_promises(function, grad)
    assert gradcheck(function, grad.requires_grad_())
    assert gradgradcheck(function, grad)


@pytest.mark.gpu
def test_a_cuda_graph_captures_it(device):
    grad = random_tensor((70000, 3, 8), torch.float32, device)
    assert_captures(lambda grad: unfold_backward(grad, [70000, 16], 1, 8, 4), grad)


@pytest.mark.gpu
def test_past_2_to_the_31_entries(device):
    windows = 2**21 + 1
    grad = random_tensor((windows, 2048), torch.int8, device)
    halves = unfold_backward(grad, [1024 * (windows + 1)], 0, 2048, 1024).view(-1, 1024)
    assert torch.equal(halves[1:-1], grad[1:, :1024] + grad[:-1, 1024:])
    assert torch.equal(halves[-1], grad[-1, 1024:])
