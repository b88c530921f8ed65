"""`qr`, in all its modes."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import registry
from qr_householder.qr import batched_qr
from registry.testing import KINDS, SCALES, assert_factors_accurate, matrices
from registry.testing.compiling import GPUS
from registry.testing.tensors import assert_captures, assert_keeps_promises, opinfo_samples

DTYPES = [torch.float32, torch.float64]
MODES = ["reduced", "complete", "r"]

qr = registry.get("qr", impl="qr-householder")


@pytest.fixture(scope="module")
def blocked(tuned):
    return tuned("qr", widest_tile=32, tallest_tile=128, tallest_applied=16, block=64)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("op", ["geqrf", "qr"])
def test_opinfo_samples(device, op, dtype):
    name, theirs = ("linalg.qr", torch.linalg.qr) if op == "qr" else (op, torch.geqrf)
    for sample in opinfo_samples(name, device, dtype):
        result = registry.get(op, impl="qr-householder")(sample.input)
        torch.testing.assert_close(result, theirs(sample.input))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("shape", [(2, 5, 3), (3, 5), (1, 1), (2, 4, 0), (0, 3, 3), (20, 150)])
def test_results_are_torchs_in_type_shape_and_stride(device, mode, shape):
    A = torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(device)
    result, expected = qr(A, mode), torch.linalg.qr(A, mode)
    assert type(result) is type(expected)
    torch.testing.assert_close(result, expected, check_stride=True, atol=1e-4, rtol=0)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("m", "n"), [(70, 35), (35, 70)])
def test_blocked_results_are_torchs(blocked, device, mode, m, n):
    A = matrices("gaussian", m, n, device=device)
    expected = torch.linalg.qr(A, mode)
    torch.testing.assert_close(blocked(A, mode), expected, check_stride=True, atol=1e-4, rtol=0)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(("m", "n"), [(1, 1), (3, 3), (6, 2), (7, 13), (32, 32)])
def test_catalogue_in_registers(device, dtype, m, n):
    A = matrices(KINDS, m, n, scales=SCALES if m < 32 else [1], dtype=dtype, device=device)
    assert_factors_accurate(A, *qr(A))


@settings(max_examples=10, deadline=None, derandomize=True, database=None)
@given(
    m=st.integers(17, 150),
    n=st.integers(1, 100),
    kind=st.sampled_from(KINDS),
    exponent=st.integers(-30, 30),
    mode=st.sampled_from(MODES[:2]),
    dtype=st.sampled_from(DTYPES),
)
def test_any_shape_kind_scale_and_dtype(blocked, device, m, n, kind, exponent, mode, dtype):
    A = matrices(kind, m, n, scales=[10.0**exponent], dtype=dtype, device=device)
    assert_factors_accurate(A, *blocked(A, mode))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(("m", "n"), [(1025, 1), (700, 64), (515, 128)])
def test_complete_q_of_a_thin_matrix(device, dtype, m, n):
    A = matrices(KINDS, m, n, dtype=dtype, device=device)
    assert_factors_accurate(A, *qr(A, "complete"))


def test_blocks_that_are_merged_only_for_q(tuned, device):
    A = matrices("gaussian", 140, 135, device=device)
    assert_factors_accurate(A, *tuned("qr")(A))


def test_a_zero_column(device):
    A = torch.tensor([[3.0, 0, 1], [4, 0, 1], [0, 0, 1]], device=device)
    Q, R = qr(A)
    assert (R[0, 0], R[1, 1]) == (-5, 0)
    assert_factors_accurate(A, Q, R)


@pytest.mark.parametrize("shape", [(6, 5), (40, 34)])
def test_promises(blocked, device, shape):
    assert_keeps_promises(blocked, matrices(["gaussian"] * 2, *shape, device=device))


def test_a_tiny_matrix_takes_two_launches():
    assert len(batched_qr.plan(GPUS["sm_90"], (9, 3, 3), torch.float32, "reduced").launches) == 2


def test_a_bad_mode_is_named():
    with pytest.raises(RuntimeError, match=r"mode must be .* not 'economic'"):
        qr(torch.eye(2), "economic")


def test_a_gradient_agrees_with_torchs(device):
    A = matrices("gaussian", 4, 3, dtype=torch.float64, device=device).requires_grad_()
    assert torch.autograd.gradcheck(registry.get("qr"), A)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(
    ("m", "n"),
    [(64, 64), (128, 128), (129, 129), (512, 512), (1025, 1025), (4099, 130), (300, 1001)],
)
def test_catalogue_at_real_sizes(device, dtype, m, n):
    A = matrices(KINDS, m, n, scales=SCALES, dtype=dtype, device=device)
    assert_factors_accurate(A, *qr(A))


@pytest.mark.gpu
def test_an_optimizers_power_iteration_stays_orthonormal(device):
    M = matrices("geometric_spectrum", 256, 256, device=device)[0]
    Q = qr(M @ qr(matrices("gaussian", 256, 256, device=device, seed=1)[0]).Q).Q.double()
    assert (Q.T @ Q - torch.eye(256, device=device)).abs().max() < 1e-6


@pytest.mark.gpu
def test_a_cuda_graph_captures_it(device):
    assert_captures(qr, matrices(["gaussian"] * 2, 1100, 200, device=device))


@pytest.mark.xfail(raises=AssertionError, strict=True, reason="T and T V' need double precision")
def test_reflectors_that_are_nearly_parallel(device):
    identity = torch.eye(160, device=device)
    A = identity.roll(-1, 0) + 0.05 * identity
    assert_factors_accurate(A, *qr(A))
