import math
import random
import statistics

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

import registry
from ops_reduce.variance import Tuning, variance
from registry.testing.tensors import (
    FLOATS,
    assert_captures,
    assert_keeps_promises,
    cases,
    opinfo_samples,
    random_tensor,
    random_view,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*degrees of freedom")

OPS = ["var", "std", "var_mean"]
# Cuts slices of a few hundred entries into parts.
IN_PARTS = Tuning(warps=1, unroll=2, programs_per_multiprocessor=24, fewest_steps=1)


def ours(op):
    return registry.get(op, impl="ops-reduce")


def as_if_plenty(op):
    return in_parts(op, IN_PARTS._replace(plenty_of_slices=1))


def in_parts(op, tuning=IN_PARTS):
    return lambda x, dim, correction=1, keepdim=False: variance(op, tuning)(
        x, tuple(sorted(dim)), correction, keepdim
    )


def assert_matches_float64(result, op, x, *args, **kwargs):
    expected = getattr(torch, op)(x.double(), *args, **kwargs)
    assert type(result) is type(expected)
    rtol, pairs = max(2 * torch.finfo(x.dtype).eps, 1e-13), [(result, expected)]
    for ours, exact in zip(result, expected, strict=True) if op == "var_mean" else pairs:
        atol = max(torch.finfo(x.dtype).tiny * rtol, 1e-14)
        torch.testing.assert_close(ours, exact.to(x.dtype), rtol=rtol, atol=atol, equal_nan=True)
        assert ours.is_contiguous()


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("variant", ["", "unbiased"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_opinfo_samples(device, op, variant, dtype):
    for sample in opinfo_samples(op, device, dtype, variant):
        result = ours(op)(sample.input, *sample.args, **sample.kwargs)
        assert_matches_float64(result, op, sample.input, *sample.args, **sample.kwargs)


@pytest.mark.parametrize("seed", cases(50))
def test_random_shapes_strides_dims_and_dtypes(device, seed):
    rng = random.Random(seed)
    op, shape = rng.choice(OPS), rng.choices([1, 2, 3, 8], k=rng.randrange(4))
    shape.insert(rng.randint(0, len(shape)), rng.choice([4, 24, 67, 136]))
    x = random_view(rng, shape, rng.choice(FLOATS), device)
    dim = rng.sample(range(x.ndim), rng.randint(1, x.ndim))
    options = {"correction": rng.choice([0, 1, 1.5, -2]), "keepdim": rng.random() < 0.5}
    function = rng.choice([ours, in_parts, as_if_plenty])(op)
    assert_matches_float64(function(x, dim, **options), op, x, dim, **options)


def test_cancellation(device):
    assert ours("var")(1e4 + torch.arange(4.0, device=device)).item() == pytest.approx(5 / 3, 1e-7)
    assert ours("var")(torch.full((100,), 1000.1, device=device)) == 0


@pytest.mark.parametrize(
    ("dtype", "size"),
    [
        (torch.float32, 4e20),
        (torch.float32, 2e-28),
        (torch.float32, 3e38),
        (torch.float64, 1e308),
        (torch.float64, 2e-200),
    ],
)
def test_squares_leave_the_range(device, dtype, size):
    x = torch.tensor([-size, 0, size], dtype=dtype, device=device)
    assert ours("std")(x).item() == pytest.approx(x[2].item(), rel=1e-15, abs=0)


def test_float64_is_not_computed_in_float32(device):
    x = torch.tensor([1e60, 3e60], dtype=torch.float64, device=device)
    assert ours("var")(x).item() == pytest.approx(2e120, rel=1e-15)


HARD = {
    "far from zero": lambda x: x + 1e13,
    "first entry far out": lambda x: torch.cat([x[:1] + 1e8, x[1:]]),
    "sorted": lambda x: x.sort().values,
    "huge": lambda x: x * 1e300,
    "tiny": lambda x: x * 1e-300,
    "graded": lambda x: x * torch.logspace(-300, 300, len(x), dtype=x.dtype, device=x.device),
    "constant": lambda x: x * 0 + 1e300 / 3,
}


@pytest.mark.parametrize("kind", HARD)
@pytest.mark.parametrize("function", [ours, in_parts])
@pytest.mark.parametrize("across", [False, True])
def test_hard_float64_data_against_exact_arithmetic(device, kind, function, across):
    easy = random_tensor([400], torch.float64, device)
    x = torch.stack([HARD[kind](easy), easy], int(across))
    expected = [statistics.stdev(row.tolist()) for row in x.unbind(int(across))]
    result = function("std")(x, [1 - across]).tolist()
    assert result == pytest.approx(expected, rel=1e-14, abs=0)


@pytest.mark.parametrize("function", [ours, in_parts])
@pytest.mark.parametrize("bad", [math.nan, math.inf])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_a_bad_entry_spoils_only_its_own_slice(device, function, bad, dtype):
    x = random_tensor((3, 400), dtype, device)
    x[0, 0] = x[1, 399] = bad
    spread, mean = function("var_mean")(x, [1])
    assert spread[:2].isnan().all()
    assert not mean[:2].isfinite().any()
    assert_matches_float64((spread[2], mean[2]), "var_mean", x[2])


def test_no_degrees_of_freedom(device):
    x = torch.tensor([1.0, 2, 3], device=device)
    with pytest.warns(UserWarning, match="degrees of freedom is <= 0"):
        assert ours("var")(x, correction=5) == math.inf
    with pytest.warns(UserWarning, match="degrees of freedom is <= 0"):
        assert ours("var")(x[:0]).isnan()


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        (torch.int64, {}),
        (torch.float32, {"dim": 2}),
        (torch.float32, {"dim": (0, -2)}),
        (torch.float32, {"dim": 1.0}),
        (torch.float32, {"correction": "1"}),
        (torch.float32, {"dim": 0, "keepdim": 1}),
        (torch.float32, {"dim": 0, "unbiased": True, "correction": 1}),
    ],
)
def test_bad_arguments_raise_what_torch_raises(dtype, options):
    x = torch.ones(2, 3, dtype=dtype)
    with pytest.raises((TypeError, RuntimeError, IndexError)) as expected:
        torch.var(x, **options)
    with pytest.raises(expected.type, match="var: "):
        ours("var")(x, **options)


@pytest.mark.parametrize("op", OPS)
def test_gradients_to_the_second_order(device, op):
    x = random_tensor((2, 3), torch.float64, device).requires_grad_()
    assert gradcheck(lambda x: ours(op)(x, 1, correction=0.5), x)
    assert gradgradcheck(lambda x: ours(op)(x, 0, keepdim=True), x, fast_mode=True)


def test_the_gradient_of_a_constants_std_is_zero(device):
    x = torch.full((5,), 2.0, device=device, requires_grad=True)
    ours("std")(x).backward()
    assert x.grad.tolist() == [0] * 5


@pytest.mark.parametrize("size", [4e20, 2e-28, 3e38])
def test_the_gradient_of_std_stays_in_range(device, size):
    x = torch.tensor([-size, 0, size], device=device, requires_grad=True)
    ours("std")(x).backward()
    assert x.grad.tolist() == pytest.approx([-0.5, 0, 0.5])


def test_promises(device):
    x = random_tensor((400, 8), torch.float32, device)
    assert_keeps_promises(lambda x: in_parts("var_mean")(x, [0]), x)


@pytest.mark.gpu
def test_a_cuda_graph_captures_it(device):
    assert_captures(ours("var_mean"), random_tensor((2000, 2000), torch.float32, device))


@pytest.mark.gpu
@pytest.mark.parametrize("dim", [0, 1, None])
def test_past_2_to_the_31_entries(device, dim):
    x = torch.zeros(2**16, 2**15 + 8, dtype=torch.bfloat16, device=device)
    x[-1, -1] = 2**15
    result = ours("var")(x, dim).flatten()
    length = x.numel() // len(result)
    assert result[-1].item() == pytest.approx(2**30 / length, rel=2**-8)
    assert not result[:-1].any()
