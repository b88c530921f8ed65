import itertools

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import registry
from eigh_jacobi.solver import batched_eigh, solve
from eigh_jacobi.tuning import choose_tile
from registry.ops.eigh import Request
from registry.testing import (
    KINDS,
    SCALES,
    assert_eigh_accurate,
    assert_eigvalsh_accurate,
    hermitian_matrices,
    symmetric_matrices,
)
from registry.testing.compiling import GPUS, assert_compiles

DTYPES = [torch.float32, torch.float64, torch.complex64, torch.complex128]

eigh = registry.get("eigh", impl="eigh-jacobi")
eigvalsh = registry.get("eigvalsh", impl="eigh-jacobi")


def catalogue(kinds, n, dtype, **options):
    build = hermitian_matrices if dtype.is_complex else symmetric_matrices
    return build(kinds, n, dtype=dtype, **options)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("n", [1, 2, 3, 7])
def test_catalogue_of_tiny_matrices(device, n, dtype):
    A = catalogue(KINDS, n, dtype, scales=SCALES, device=device)
    assert_eigh_accurate(A, *eigh(A))
    assert_eigvalsh_accurate(A, eigvalsh(A))


@pytest.mark.parametrize(
    ("n", "dtype"), [(13, torch.float32), (31, torch.float32), (13, torch.complex64)]
)
@pytest.mark.parametrize("batch", [1, 10**4], ids=["warps share a matrix", "a warp has its own"])
def test_both_ways_to_hold_a_matrix(device, n, dtype, batch):
    A = catalogue(["gaussian", "clustered_spectrum"], n, dtype, device=device)
    values, vectors, info = solve(
        A, Request(True, 0, n, True), choose_tile(GPUS["sm_90"], batch, n, A.dtype)
    )
    assert not info.any()
    assert_eigh_accurate(A, values, vectors)


@pytest.mark.parametrize("UPLO", "LU")
def test_a_complex_matrix_is_read_from_one_triangle(device, UPLO):
    A = hermitian_matrices("gaussian", 5, device=device)
    given = A.tril() + torch.full_like(A, torch.nan).triu(1)
    given.imag.diagonal(0, 1, 2).fill_(torch.inf)
    given.imag[0, 2, 1] = torch.nan
    eigh_ex = registry.get("eigh_ex", impl="eigh-jacobi")
    values, vectors, info = eigh_ex(given if UPLO == "L" else given.mH, UPLO)
    assert info.tolist() == [-1, 0]
    assert torch.view_as_real(vectors[0]).isnan().all()
    assert_eigh_accurate(A[1], values[1], vectors[1])


def test_a_diagonal_matrix_is_only_sorted(device):
    diagonal = torch.tensor([3, -1e-3, 0, 3, 0.1], device=device)
    values, vectors = eigh(diagonal.diag())
    expected, order = diagonal.sort(stable=True)
    assert torch.equal(values, expected)
    assert torch.equal(vectors, torch.eye(5, device=device)[:, order])


def test_float64_keeps_its_range(device):
    A = symmetric_matrices(
        "gaussian", 4, scales=[1e-300, 1, 1e300], dtype=torch.float64, device=device
    )
    values = eigvalsh(A) / A.new_tensor([[1e-300], [1], [1e300]])
    torch.testing.assert_close(values, torch.linalg.eigvalsh(A[1]).expand(3, 4), rtol=0, atol=1e-14)


@settings(max_examples=10, deadline=None, derandomize=True, database=None)
@given(
    n=st.integers(1, 8),
    kinds=st.lists(st.sampled_from(KINDS), min_size=2, max_size=4),
    exponent=st.integers(-30, 30),
    dtype=st.sampled_from(DTYPES),
)
def test_any_matrix_is_accurate_whatever_its_neighbours(device, n, kinds, exponent, dtype):
    A = catalogue(kinds, n, dtype, scales=[10.0**exponent], device=device)
    values, vectors = eigh(A)
    assert_eigh_accurate(A, values, vectors)
    assert torch.equal(eigh(A[0]).eigenvectors, vectors[0])


def test_it_takes_one_launch_and_no_workspace():
    plan = batched_eigh.plan(GPUS["sm_90"], (10**6, 3, 3), torch.float32, Request(True, 0, 3, True))
    assert (len(plan.launches), plan.workspace_bytes) == (1, 0)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("n", [1, 2, 3, 8, 16, 31, 32])
@pytest.mark.parametrize("copies", [1, 20])
def test_catalogue_in_small_and_large_batches(device, n, dtype, copies):
    A = catalogue(KINDS * copies, n, dtype, scales=SCALES, device=device)
    assert_eigh_accurate(A, *eigh(A))
    assert_eigvalsh_accurate(A, eigvalsh(A))


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("batch", "n"), [(301, 3), (301, 7), (3, 13), (301, 13), (3, 31), (301, 31)]
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64])
def test_every_kernel_under_the_sanitizer(device, dtype, batch, n):
    A = catalogue(["gaussian"] * batch, n, dtype)[-batch:]
    assert_eigh_accurate(A, *(x.cpu() for x in eigh(A.to(device))))


@pytest.mark.compiles
@pytest.mark.parametrize(
    ("gpu", "dtype"),
    [*itertools.product(["sm_80", "sm_90", "sm_100"], DTYPES[:2]), ("sm_90", torch.complex64)],
)
def test_compiles(gpu, dtype):
    for batch, n, vectors in (10**4, 3, True), (10**4, 31, True), (1, 31, True), (10**4, 8, False):
        assert_compiles(
            batched_eigh.plan(GPUS[gpu], (batch, n, n), dtype, Request(True, 0, n, vectors))
        )
