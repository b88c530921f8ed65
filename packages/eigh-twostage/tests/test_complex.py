import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import registry
from eigh_twostage.solver import batched_eigh, solve
from eigh_twostage.tuning import Tuning
from registry.hardware import describe
from registry.ops.eigh import Request
from registry.testing import (
    KINDS,
    SCALES,
    assert_eigh_accurate,
    assert_eigvalsh_accurate,
    hermitian_matrices,
)
from registry.testing.compiling import GPUS, assert_compiles

eigh = registry.get("eigh", impl="eigh-twostage")
eigvalsh = registry.get("eigvalsh", impl="eigh-twostage")

DTYPES = [torch.complex64, torch.complex128]
TUNINGS = {
    "in registers": {},
    "by columns": {"direct": False},
    "by tiles": {"direct": False, "most_fused": 0},
    "by tiles, then columns": {"direct": False, "most_fused": 32},
}
SHORT_ROUTES = ["in registers", "by columns", "by tiles"]


def solve_by(route, A, request):
    return solve(A, request, Tuning(describe(A.device), A.dtype.to_real(), **TUNINGS[route]))


def plan(gpu, batch, n, dtype=torch.complex64, vectors=True):
    return batched_eigh.plan(GPUS[gpu], (batch, n, n), dtype, Request(True, 0, n, vectors))


@pytest.mark.parametrize(
    ("route", "dtype", "n", "lower"),
    [
        *((route, DTYPES[0], 2, False) for route in SHORT_ROUTES),
        *((route, DTYPES[1], 7, True) for route in SHORT_ROUTES),
        *((route, DTYPES[0], 35, False) for route in TUNINGS if route != "by tiles"),
    ],
    ids=str,
)
def test_each_route_reads_only_the_named_triangle(device, dtype, route, n, lower):
    A = hermitian_matrices("gaussian", n, dtype=dtype, device=device)[1]
    # Nor is the diagonal's imaginary part read.
    given = A.tril() + torch.full_like(A, torch.nan).triu(1) + 1j * torch.eye(n, device=device)
    given = given if lower else given.mH
    assert_eigh_accurate(A, *solve_by(route, given, Request(lower, 0, n, True))[:2])
    assert_eigvalsh_accurate(A, solve_by(route, given, Request(lower, 0, n, False)).eigenvalues)


@settings(max_examples=6, deadline=None, derandomize=True, database=None)
@given(
    n=st.integers(3, 12),
    kind=st.sampled_from(KINDS),
    exponent=st.integers(-30, 30),
    skipped=st.integers(0, 2),
    route=st.sampled_from(SHORT_ROUTES),
)
def test_any_subset_of_any_matrix_is_accurate(device, n, kind, exponent, skipped, route):
    A = hermitian_matrices(kind, n, scales=[10.0**exponent], device=device)
    values, vectors, info = solve_by(route, A, Request(True, skipped, n - skipped, True))
    assert not info.any()
    assert_eigh_accurate(A, values, vectors)
    assert_eigvalsh_accurate(A, values, skipped)


@pytest.mark.parametrize("route", SHORT_ROUTES)
def test_nan_in_an_imaginary_part_fails_that_matrix_alone(device, route):
    A = hermitian_matrices("gaussian", 4, device=device)
    A.imag[0, 2, 1] = torch.nan
    values, vectors, info = solve_by(route, A, Request(True, 0, 4, True))
    assert info.tolist() == [-1, 0]
    assert torch.view_as_real(vectors[0]).isnan().all()
    assert_eigh_accurate(A[1], values[1], vectors[1])


def test_workspace_is_at_most_six_inputs_plus_64_mb():
    assert plan("sm_90", 1, 2049).workspace_bytes <= 6 * 8 * 2049**2 + 64e6


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("n", [1, 2, 3, 17, 32, 33, 64, 100, 128, 129, 192, 193, 257])
def test_catalogue(device, dtype, n):
    A = hermitian_matrices(KINDS, n, scales=SCALES, dtype=dtype, device=device)
    assert_eigh_accurate(A, *eigh(A))
    assert_eigvalsh_accurate(A, eigvalsh(A))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("n", [545, 1100], ids=["by columns", "by tiles first"])
def test_catalogue_of_large_pairs(device, dtype, kind, n):
    A = hermitian_matrices(kind, n, dtype=dtype, device=device)
    assert_eigh_accurate(A, *eigh(A))


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["gaussian", "ones"])
def test_2100(device, kind):
    A = hermitian_matrices(kind, 2100, device=device)[1]
    assert_eigh_accurate(A, *eigh(A))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(
    ("n", "route"),
    [(5, "in registers"), (101, "in registers"), (70, "by tiles, then columns")],
)
def test_every_kernel_under_the_sanitizer(device, dtype, n, route):
    A = hermitian_matrices("gaussian", n, dtype=dtype)
    values, vectors, _ = solve_by(route, A.to(device), Request(True, 0, n, True))
    assert_eigh_accurate(A, values.cpu(), vectors.cpu())


@pytest.mark.compiles
@pytest.mark.parametrize(
    ("gpu", "batch", "n"), [("sm_90", 640, 32), ("sm_90", 640, 256), ("sm_100", 1, 256)]
)
def test_compiles(gpu, batch, n):
    assert_compiles(plan(gpu, batch, n, vectors=batch > 1))
