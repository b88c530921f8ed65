"""Argument checks, and what the core adds to torch's eigh."""

import pytest
import torch

import registry
from registry.testing import assert_eigh_accurate, assert_eigvalsh_accurate, symmetric_matrices

A = symmetric_matrices(["gaussian"] * 3, 20)


@pytest.mark.parametrize(
    "arguments",
    [(A[0, 0],), (A[:, 1:],), (A.long(),), (A.half(),), (A, "X"), (A, 1), ([[1.0]],)],
    ids=["vector", "not square", "long", "half", "UPLO", "UPLO type", "list"],
)
def test_bad_arguments_raise_what_torch_raises(arguments):
    with pytest.raises((TypeError, RuntimeError)) as expected:
        torch.linalg.eigh(*arguments)
    with pytest.raises(expected.type, match=r"eigh: (A|UPLO) must"):
        registry.get("eigh")(*arguments)


@pytest.mark.parametrize(
    "subset", [(-1, 2), (3, 2), (0, 20), (1,), (1, 2, 3), 1, torch.tensor([1, 2])]
)
def test_a_bad_subset_is_refused(subset):
    with pytest.raises(ValueError, match="0 <= first <= last < 20"):
        registry.get("eigvalsh")(A, subset_by_index=subset)


@pytest.mark.parametrize("UPLO", "LU")
def test_complex_input_and_gradients_are_torchs(UPLO):
    Z = torch.complex(A, A.flip(0).tril(-1)).requires_grad_()
    results = [eigh(Z, UPLO) for eigh in (registry.get("eigh", impl="torch"), torch.linalg.eigh)]
    losses = [(w.exp().sum() + V.abs().pow(3).sum()) for w, V in results]
    torch.testing.assert_close(
        *(torch.autograd.grad(loss, Z) for loss in losses), atol=0.05, rtol=1e-3
    )


def test_non_convergence_is_traced_to_its_matrix(monkeypatch):
    eigh = torch.linalg.eigh

    def failing(given):
        if (given == A[1, 0, 0]).any():
            raise torch.linalg.LinAlgError
        return eigh(given)

    monkeypatch.setattr(torch.linalg, "eigh", failing)
    values, _, info = registry.get("eigh_ex", impl="torch")(A)
    assert info.tolist() == [0, 1, 0]
    assert values.isnan().all(1).tolist() == [False, True, False]
    with pytest.raises(torch.linalg.LinAlgError, match=r"element 1\): The matrix did not converge"):
        registry.get("eigh", impl="torch")(A)


def test_the_accuracy_checks_pass_lapack_and_fail_wrong_answers():
    values, vectors = torch.linalg.eigh(A)
    assert_eigh_accurate(A, values, vectors)
    assert_eigvalsh_accurate(A, values[:, 3:], first=3)
    with pytest.raises(AssertionError, match="residual"):
        assert_eigh_accurate(A, values + 1e-4, vectors)
    with pytest.raises(AssertionError, match="orthogonality"):
        assert_eigh_accurate(A, values, vectors * 1.0001)
    with pytest.raises(AssertionError, match="ascend"):
        assert_eigh_accurate(A, values.flip(-1), vectors.flip(-1))
    with pytest.raises(AssertionError, match="eigenvalue error"):
        assert_eigvalsh_accurate(A, values + 1e-4)


def test_the_diagonals_imaginary_part_is_ignored():
    Z = torch.tensor([[2, 1j], [-1j, 2]])
    Z.diagonal().imag.fill_(torch.nan)
    torch.testing.assert_close(registry.get("eigvalsh", impl="torch")(Z), torch.tensor([1.0, 3]))


def test_results_are_no_views():
    assert not any(x._is_view() for x in registry.get("eigh_ex", impl="torch")(A))


def test_it_runs_under_functionalize():
    eigvalsh = torch.func.functionalize(registry.get("eigvalsh"))
    assert_eigvalsh_accurate(A, eigvalsh(A))
    with pytest.raises(torch.linalg.LinAlgError, match="NaN or Inf"):
        eigvalsh(A * torch.nan)


def test_meta_tensors_have_no_failure_to_check():
    meta = A.to("meta")
    for results in registry.get("eigh")(meta), *registry.foreach("eigh", [meta, meta]):
        torch.testing.assert_close(results, torch.linalg.eigh(meta), check_stride=True)
