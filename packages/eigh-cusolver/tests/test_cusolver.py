import pytest
import torch

import registry
from eigh_cusolver import guards, library, solver
from registry.ops.eigh import Request
from registry.testing import (
    KINDS,
    SCALES,
    assert_eigh_accurate,
    assert_eigvalsh_accurate,
    matrices,
    symmetric_matrices,
)
from registry.testing.catalogue import symmetrised

eigh = registry.get("eigh", impl="eigh-cusolver")
eigvalsh = registry.get("eigvalsh", impl="eigh-cusolver")


@pytest.fixture
def slices(monkeypatch):
    """Puts LAPACK in cuSOLVER's place, at 1 MB a matrix. The second matrix of each call fails.

    The eigenpairs come out of order, as cuSOLVER's can.
    """
    sizes = []

    def solve_in_place(a, values, info, vectors):
        assert a.mT.is_contiguous()
        sizes.append(len(a))
        result = torch.linalg.eigh(a)
        values.copy_(result.eigenvalues.roll(1, -1))
        a.copy_(result.eigenvectors.roll(1, -1))
        info[1:2] = 7

    monkeypatch.setattr(library, "solve_in_place", solve_in_place)
    monkeypatch.setattr(library, "workspace_bytes", lambda shape, *rest: (shape[0] << 20, 0))
    return sizes


def test_a_batch_is_cut_to_fit_the_workspace_cap_and_info_is_read(slices, monkeypatch):
    monkeypatch.setattr(solver, "WORKSPACE_CAP", 3 << 20)
    A = symmetric_matrices(["gaussian"] * 7, 5, scales=[1e30])
    values, vectors, info = solver.solve(A, Request(True, 0, 5, True))
    assert slices == [2, 2, 2, 1]
    assert info.tolist() == [0, 7, 0, 7, 0, 7, 0]
    assert values[1::2].isnan().all()
    assert_eigh_accurate(A[::2], values[::2], vectors[::2])


def test_a_batch_is_cut_below_cusolvers_limit(slices, monkeypatch):
    monkeypatch.setattr(solver, "WORKSPACE_CAP", 2**50)
    solver.solve(torch.ones(40000, 2, 2), Request(True, 0, 2, False))
    assert sum(slices) == 40000
    assert max(slices) < 32000


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_a_matrix_of_equal_entries_is_reflected_and_back(slices, dtype):
    phases = torch.arange(40).double().mul(1j).exp() if dtype.is_complex else torch.ones(40)
    A = symmetrised(phases.outer(phases.conj()).to(dtype))
    assert guards.reflect_flat(A.triu()[None]).any()
    assert not guards.reflect_flat(torch.eye(40, dtype=dtype)[None]).any()
    assert_eigh_accurate(A, *solver.solve(A, Request(True, 0, 40, True))[:2])


@pytest.mark.parametrize("imaginary", [torch.nan, 1e30])
def test_the_diagonals_imaginary_part_is_ignored(slices, imaginary):
    A = torch.tensor([[2, 1j], [-1j, 2]])
    A.diagonal().imag.fill_(imaginary)
    values, _, _ = solver.solve(A, Request(True, 0, 2, True))
    torch.testing.assert_close(values, torch.tensor([1.0, 3]))


def test_results_are_no_views(slices):
    results = solver.solve(torch.eye(3), Request(True, 0, 3, True))
    assert not any(x._is_view() for x in results)


def test_it_refuses_the_cpu():
    with pytest.raises(RuntimeError, match="needs an NVIDIA GPU"):
        eigh(torch.eye(3))


@pytest.mark.gpu
@pytest.mark.parametrize("n", [1, 2, 3, 31, 32, 33, 176, 500, 512, 1025])
def test_catalogue(device, n):
    A = symmetric_matrices(KINDS, n, scales=SCALES, device=device)
    assert_eigh_accurate(A, *eigh(A))
    assert_eigvalsh_accurate(A, eigvalsh(A))


@pytest.mark.gpu
@pytest.mark.parametrize("kind", KINDS)
def test_catalogue_at_4096(device, kind):
    A = symmetric_matrices(kind, 4096, device=device)
    assert_eigh_accurate(A, *eigh(A))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float64, torch.complex64, torch.complex128])
@pytest.mark.parametrize("n", [3, 33, 176])
@pytest.mark.parametrize("UPLO", "LU")
def test_other_dtypes(device, dtype, n, UPLO):
    A = matrices(KINDS, n, n, scales=SCALES, dtype=dtype, device=device)
    A = symmetrised(A * (0.6 + 0.8j) if dtype.is_complex else A)
    assert_eigh_accurate(A, *eigh(A.tril() if UPLO == "L" else A.triu(), UPLO))
