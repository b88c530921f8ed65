import dataclasses

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import registry
from eigh_twostage.bulge_chase.by_mail import chase_by_mail
from eigh_twostage.bulge_chase.lockstep import chase_in_lockstep
from eigh_twostage.solver import batched_eigh, solve
from eigh_twostage.tuning import Tuning
from registry.hardware import describe
from registry.ops.eigh import Request
from registry.testing import (
    KINDS,
    SCALES,
    assert_eigh_accurate,
    assert_eigvalsh_accurate,
    eigh_ratios,
    symmetric_matrices,
)
from registry.testing.compiling import GPUS, assert_compiles

eigh = registry.get("eigh", impl="eigh-twostage")
eigvalsh = registry.get("eigvalsh", impl="eigh-twostage")


DTYPES = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)


def plan(gpu, batch, n, vectors=True, count=None, dtype=torch.float32, precision="full"):
    request = Request(True, 0, count or n, vectors, precision)
    return batched_eigh.plan(GPUS[gpu], (batch, n, n), dtype, request)


@settings(max_examples=4, deadline=None, derandomize=True, database=None)
@given(
    n=st.integers(3, 50),
    kind=st.sampled_from(KINDS),
    exponent=st.integers(-30, 30),
    lower=st.booleans(),
    skipped=st.integers(0, 2),
    direct=st.booleans(),
)
def test_any_size_kind_scale_and_subset(device, small, n, kind, exponent, lower, skipped, direct):
    A = symmetric_matrices(kind, n, scales=[10.0**exponent], dtype=small.dtype, device=device)
    small = dataclasses.replace(small, direct=direct)
    request = Request(lower, skipped, n - skipped, True)
    values, vectors, info = solve(A.tril() if lower else A.triu(), request, small)
    assert not info.any()
    assert_eigh_accurate(A, values, vectors)
    assert_eigvalsh_accurate(A, values, skipped)


def test_values_alone(device):
    A = symmetric_matrices("covariance", 37, scales=[1e30], device=device)
    assert_eigvalsh_accurate(A, eigvalsh(A))


@pytest.mark.parametrize("scale", [2.0**-1000, 2.0**1000])
def test_the_ends_of_the_float64_range(device, scale):
    A = symmetric_matrices("gaussian", 5, dtype=torch.float64, device=device)
    values, vectors = eigh(A * scale)
    assert_eigh_accurate(A, values / scale, vectors)


def test_fast_precision_takes_fewer_products_in_both_stages(device):
    A, request = symmetric_matrices("gaussian", 40, device=device), Request(True, 0, 40, True)
    tuning = Tuning(describe(device), fast=True, direct=False)
    values, vectors, _ = solve(A, request, tuning)
    residual, orthogonality = eigh_ratios(A, values, vectors)
    assert 2 < residual < 200
    assert orthogonality < 100


@pytest.mark.gpu
@pytest.mark.parametrize("n", [511, 512, 1025])
def test_fast_precision_keeps_its_limits(device, n):
    A = symmetric_matrices(KINDS, n, scales=SCALES, device=device)
    residual, orthogonality = eigh_ratios(A, *eigh(A, precision="fast"))
    assert residual.max() < 200
    assert orthogonality.max() < 100


def test_the_identity_is_exact(device):
    identity = torch.eye(10, device=device)
    values, vectors = eigh(3 * identity)
    assert values.tolist() == eigvalsh(3 * identity).tolist() == [3] * 10
    assert torch.equal(vectors, identity)


def test_a_batch_over_the_workspace_cap_runs_in_slices(device, small):
    A, request = (
        symmetric_matrices(["gaussian"] * 3, 4, dtype=small.dtype, device=device),
        Request(True, 0, 4, True),
    )
    sliced = solve(A, request, dataclasses.replace(small, workspace_cap=50000))
    torch.testing.assert_close(sliced, solve(A, request, small), rtol=0, atol=0)


@pytest.mark.parametrize(("batch", "n"), [(640, 512), (1, 8192), (10**5, 33), (60, 1025)])
def test_workspace_is_at_most_six_inputs_plus_64_mb(batch, n):
    assert plan("sm_90", batch, n).workspace_bytes <= 6 * 4 * batch * n * n + 64e6


def test_values_alone_keep_no_reflectors():
    assert plan("sm_90", 1, 4096, vectors=False).workspace_bytes < 1.1 * 4 * 4096**2


def test_a_subset_back_transforms_only_its_own_vectors():
    whole, part = (plan("sm_90", 640, 512, count=count).launches[-1] for count in (512, 16))
    assert (whole.arguments[0].columns, part.arguments[0].columns) == (512, 16)


@pytest.mark.parametrize("gpu", GPUS)
@pytest.mark.parametrize(("batch", "n"), [(640, 512), (3, 4099), (5000, 193)])
def test_programs_that_wait_for_each_other_are_all_resident(gpu, batch, n):
    launches = [launch for launch in plan(gpu, batch, n).launches if launch.kernel is chase_by_mail]
    assert 0 < max(launch.programs for launch in launches) <= Tuning(GPUS[gpu]).resident_positions


@pytest.mark.parametrize("batch", [1, 640])
def test_each_team_of_the_chase_goes_on_where_the_last_one_stopped(batch):
    for n in (*range(193, 264), *range(500, 516)):
        launches = plan("sm_90", batch, n, vectors=False).launches
        teams = [x.arguments[4:7] for x in launches if x.kernel is chase_in_lockstep]
        handover = next(x.arguments[-1] for x in launches if x.kernel is chase_by_mail)
        times = [time for first, last, _ in teams for time in range(first, last)]
        assert times == list(range(handover, n))
        # No warp is short of sweep 0, and the team covers what is left of the band.
        assert all(first >= max(warps - 1, n - 63 * warps) for first, _, warps in teams)


@pytest.mark.gpu
@pytest.mark.parametrize("batch", [1, 300])
def test_every_size_around_the_changes_of_route(device, batch):
    for n in (*range(190, 196), *range(250, 262), *range(502, 516)):
        A = symmetric_matrices("gaussian", n, device=device).expand(batch, n, n)
        values, vectors = eigh(A)
        assert_eigh_accurate(A[-1], values[-1], vectors[-1])


@pytest.mark.gpu
@DTYPES
@pytest.mark.parametrize("n", [1, 2, 3, 17, 31, 32, 33, 64, 100, 128, 176, 193, 500, 512, 1025])
def test_catalogue(device, dtype, n):
    A = symmetric_matrices(KINDS, n, scales=SCALES, dtype=dtype, device=device)
    assert_eigh_accurate(A, *eigh(A))
    assert_eigvalsh_accurate(A, eigvalsh(A))


@pytest.mark.gpu
@DTYPES
@pytest.mark.parametrize("kind", KINDS)
def test_catalogue_at_4096(device, dtype, kind):
    A = symmetric_matrices(kind, 4096, dtype=dtype, device=device)
    assert_eigh_accurate(A, *eigh(A))


@pytest.mark.gpu
def test_16384(device):
    """CPU LAPACK is too slow at this size, so cuSOLVER stands in for it."""
    A = symmetric_matrices("gaussian", 16384, device=device)
    ours, theirs = eigh_ratios(A, *eigh(A)), eigh_ratios(A, *torch.linalg.eigh(A))
    assert all(mine <= 4 * other for mine, other in zip(ours, theirs, strict=True))


@pytest.mark.gpu
def test_offsets_past_2_to_the_31(device):
    A = symmetric_matrices(["gaussian"] * 2, 512, device=device).repeat(4100, 1, 1)
    values, vectors = eigh(A)
    assert torch.equal(values[:2], values[-2:])
    assert_eigh_accurate(A[-2:], values[-2:], vectors[-2:])


@pytest.mark.gpu
@DTYPES
@pytest.mark.parametrize(("batch", "n"), [(1, 5), (2, 203), (300, 45), (3, 101), (2, 131)])
def test_every_kernel_under_the_sanitizer(device, dtype, batch, n):
    A = symmetric_matrices(["gaussian"] * batch, n, dtype=dtype)
    assert_eigh_accurate(A, *(x.cpu() for x in eigh(A.to(device))))
    assert_eigvalsh_accurate(A, eigvalsh(A.to(device)).cpu())


@pytest.mark.gpu
@DTYPES
def test_the_kernels_of_a_full_gpu_under_the_sanitizer(device, dtype):
    """Five matrices fill two multiprocessors. Enough for a whole GPU would take many minutes."""
    A = symmetric_matrices(["gaussian"] * 5, 195, dtype=dtype)
    tuning = Tuning(dataclasses.replace(describe(device), multiprocessors=2), dtype)
    values, vectors, _ = solve(A.to(device), Request(True, 0, 195, True), tuning)
    assert_eigh_accurate(A, values.cpu(), vectors.cpu())
    values, *_ = solve(A.to(device), Request(True, 0, 195, False), tuning)
    assert_eigvalsh_accurate(A, values.cpu())


@pytest.mark.compiles
@pytest.mark.parametrize("gpu", GPUS)
@pytest.mark.parametrize(("batch", "n", "vectors"), [(640, 256, True), (1, 251, False)])
def test_compiles(gpu, batch, n, vectors):
    assert_compiles(plan(gpu, batch, n, vectors))


@pytest.mark.compiles
@pytest.mark.parametrize(("n", "precision"), [(251, "full"), (177, "full"), (512, "fast")])
def test_compiles_for_one_matrix(n, precision):
    assert_compiles(plan("sm_90", 1, n, precision=precision))


@pytest.mark.compiles
@pytest.mark.parametrize(("gpu", "n"), [("sm_80", 256), ("sm_90", 256), ("sm_90", 32)])
def test_compiles_in_float64(gpu, n):
    assert_compiles(plan(gpu, 640, n, dtype=torch.float64))
