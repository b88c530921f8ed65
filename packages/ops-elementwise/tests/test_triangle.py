import math
import random

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

import registry
from ops_elementwise.triangle import plan_triangle
from registry import Problem
from registry.launch.strided import plan_call
from registry.plugins import installed
from registry.selection import select
from registry.testing.compiling import GPUS, assert_compiles
from registry.testing.tensors import (
    FLOATS,
    INTEGERS,
    assert_captures,
    assert_keeps_promises,
    assert_same,
    cases,
    opinfo_samples,
    random_tensor,
    random_view,
)

DTYPES = (*FLOATS, *INTEGERS, torch.bool, torch.complex64, torch.complex128)


def ours(op):
    return registry.get(op, impl="ops-elementwise")


@pytest.mark.parametrize("op", ["tril", "triu"])
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_opinfo_samples(device, op, dtype):
    for sample in opinfo_samples(op, device, dtype):
        expected = getattr(torch, op)(sample.input, *sample.args)
        assert_same(ours(op)(sample.input, *sample.args), expected)
        assert_same(ours(f"{op}_")(sample.input, *sample.args), expected)


@pytest.mark.parametrize("seed", cases(40))
def test_random_shapes_strides_and_dtypes(device, seed):
    rng = random.Random(seed)
    op, dtype = rng.choice(["tril", "triu"]), rng.choice(DTYPES)
    shape = rng.choices([1, 2, 3], k=rng.randrange(3)) + rng.choices([1, 2, 5, 12, 16, 32, 33], k=2)
    diagonal = rng.choice([0, 1, -1, rng.randint(-35, 35), 2**40, -(2**40)])
    x = random_view(rng, shape, dtype, device)
    result = ours(op)(x, diagonal)
    assert_same(result, getattr(torch, op)(x.contiguous(), diagonal))
    assert result.is_contiguous()

    x = random_view(rng, shape, dtype, device, broadcast=False)
    storage = x._base.clone()
    twin = storage.as_strided(x.shape, x.stride(), x.storage_offset())
    twin.copy_(getattr(torch, op)(x.contiguous(), diagonal))
    assert ours(f"{op}_")(x, diagonal=diagonal) is x
    assert_same(x._base, storage)


@pytest.mark.parametrize("op", ["tril_", "triu_"])
@pytest.mark.parametrize(
    ("dtype", "shape"),
    [(torch.int16, (2, 19, 24)), (torch.float32, (2, 13, 6)), (torch.complex128, (2, 4, 7))],
    ids=str,
)
def test_in_place_at_every_diagonal(device, op, dtype, shape):
    for diagonal in range(-shape[1] - 1, shape[2] + 2):
        x = torch.ones(shape, dtype=dtype, device=device)
        expected = getattr(x.clone(), op)(diagonal)
        assert_same(ours(op)(x, diagonal), expected)


@pytest.mark.parametrize(("lower", "diagonal"), [(True, 0), (False, -8000)])
def test_in_place_visits_only_the_corner_that_it_zeroes(lower, diagonal):
    def launch(rows, k):
        x = torch.empty(9, rows, 512, dtype=torch.int8, device="meta")
        return plan_call(plan_triangle, GPUS["sm_90"], x, lower, True, k)[0].launches[0]

    assert launch(8192, diagonal).programs <= launch(512, 0).programs


def test_integers_do_not_pass_through_float(device):
    x = torch.full((2, 2), 2**53 + 1, device=device)
    assert ours("tril")(x).tolist() == [[2**53 + 1, 0], [2**53 + 1, 2**53 + 1]]


def test_nan_and_inf_are_zeroed(device):
    x = torch.tensor([[1, math.nan, math.inf], [-math.inf, 2, math.nan]], device=device)
    assert ours("tril")(x).tolist() == [[1, 0, 0], [-math.inf, 2, 0]]


@pytest.mark.parametrize("impl", ["ops-elementwise", "torch"])
def test_in_place_refuses_overlapping_memory(device, impl):
    triu_, line = registry.get("triu_", impl=impl), torch.arange(1.0, 30, device=device)
    for x in line[:3].expand(3, 3), line.unfold(0, 3, 1), line.as_strided((3, 4), (6, 4)):
        with pytest.raises(RuntimeError, match="single memory location"):
            triu_(x)
    assert_same(line, torch.arange(1.0, 30, device=device))
    interleaved = line.as_strided((3, 2), (2, 3))
    assert triu_(interleaved).tolist() == [[1, 4], [0, 6], [0, 0]]


@pytest.mark.parametrize("arguments", [([[1]],), (torch.ones(3),), (torch.ones(2, 2), 0.5)])
def test_bad_arguments_raise_what_torch_raises(arguments):
    with pytest.raises((TypeError, RuntimeError)) as expected:
        torch.tril(*arguments)
    with pytest.raises(expected.type, match=r"tril: .* must"):
        ours("tril")(*arguments)


def test_gradients_to_the_second_order(device):
    x = random_tensor((2, 3), torch.complex128, device).requires_grad_()
    assert gradcheck(lambda x: ours("triu")(x, 1), x)
    assert gradgradcheck(lambda x: ours("tril")(x), x)


def test_in_place_never_corrupts_a_gradient(device):
    x = torch.ones(2, 2, device=device, requires_grad=True)
    factor = torch.ones(2, 2, device=device)
    product = (x * factor).sum()
    ours("tril_")(factor)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.backward()
    registry.get("tril_")(x * 2).sum().backward()
    assert x.grad.tolist() == [[2, 0], [2, 2]]
    changed = x * 2
    ours("tril_")(changed)
    assert torch.autograd.grad(changed.sum(), x)[0].tolist() == [[2, 0], [2, 2]]


def test_promises(device):
    assert_keeps_promises(ours("tril"), random_tensor((3, 9, 8), torch.float32, device))


@pytest.mark.parametrize(("n", "winner"), [(8, "torch"), (4096, "ops-elementwise")])
def test_torch_gets_the_small_inputs(n, winner):
    problem = Problem((n, n), torch.float32, GPUS["sm_90"])
    assert select(installed(), "tril", problem, None).winner == winner


@pytest.mark.gpu
def test_a_cuda_graph_captures_it(device):
    assert_captures(ours("triu"), random_tensor((70000, 4, 4), torch.float32, device))


@pytest.mark.gpu
def test_past_2_to_the_32_entries(device):
    n = 65537
    x = torch.ones(n, n, dtype=torch.bool, device=device)
    lower = ours("tril")(x)
    ours("triu_")(x)
    columns = torch.arange(n, device=device)
    for rows in columns.split(4096):
        part = slice(int(rows[0]), int(rows[-1]) + 1)
        assert torch.equal(x[part], columns >= rows[:, None])
        assert torch.equal(lower[part], columns <= rows[:, None])


@pytest.mark.compiles
@pytest.mark.parametrize("gpu", ["sm_80", "sm_90", "sm_100"])
@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize(
    ("dtype", "n"),
    [
        (torch.bool, 65537),
        (torch.bfloat16, 64),
        (torch.float32, 6),
        (torch.float64, 64),
        (torch.complex128, 3),
    ],
    ids=str,
)
def test_compiles(gpu, in_place, dtype, n):
    x = torch.empty(n, n, dtype=dtype, device="meta")
    assert_compiles(plan_call(plan_triangle, GPUS[gpu], x, True, in_place, 0)[0])
