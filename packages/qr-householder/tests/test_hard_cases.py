"""Inputs on which other QR kernels have been wrong."""

import pytest
import torch

from registry.testing import assert_qr_accurate, matrices

# A matrix for each path: one launch, blocked, and tall panels.
SHAPES = [(20, 20), (70, 40), (150, 36)]


@pytest.fixture
def every_path(tuned):
    return tuned(widest_tile=32, tallest_tile=128)


@pytest.mark.parametrize(("m", "n"), [*SHAPES, (20, 50)])
def test_factors_are_lapacks_signs_included(every_path, device, m, n):
    A = matrices("gaussian", m, n)
    result = every_path(A.to(device))
    torch.testing.assert_close(result, torch.geqrf(A), atol=1e-4, rtol=0, check_device=False)


@pytest.mark.parametrize(("m", "n"), SHAPES)
def test_a_column_already_zero_below_the_diagonal_keeps_tau_zero(every_path, device, m, n):
    A = matrices(["upper_triangular", "identity", "zero", "ones"], m, n, device=device)
    A[3, 1:, 0] = 0
    packed, tau = every_path(A)
    assert not tau[:3].any()
    assert torch.equal(packed[:3].tril(), A[:3].tril())
    assert tau[3, 0] == 0
    assert packed[3, 0, 0] == 1
    assert_qr_accurate(A, packed, tau)


def test_a_zero_column(geqrf, device):
    A = torch.tensor([[3.0, 0, 1], [4, 0, 1], [0, 0, 1]], device=device)
    packed, tau = geqrf(A)
    Q = torch.linalg.householder_product(packed, tau)
    torch.testing.assert_close(Q.T @ Q, torch.eye(3, device=device))
    torch.testing.assert_close(Q @ packed.triu(), A)
    assert (packed[0, 0], packed[1, 1]) == (-5, 0)


@pytest.mark.parametrize(("m", "n"), [(32, 32), *SHAPES[1:]])
@pytest.mark.parametrize("scale", [1e-13, 1e19])
def test_reflectors_do_not_depend_on_scale(every_path, device, m, n, scale):
    A = matrices("gaussian", m, n, device=device)
    plain, scaled = every_path(A), every_path(A * scale)
    torch.testing.assert_close(scaled.a.tril(-1), plain.a.tril(-1), atol=1e-4, rtol=0)
    torch.testing.assert_close(scaled.tau, plain.tau, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("m", "n"), SHAPES)
def test_columns_at_both_ends_of_the_range(every_path, device, m, n):
    A = matrices("gaussian", m, n, device=device)
    A[..., ::2] *= 1e36
    A[..., 1::2] *= 1e-36
    assert_qr_accurate(A, *every_path(A))


@pytest.mark.parametrize("zeroed", [(..., -1), (slice(260, None),)], ids=["column", "rows"])
def test_structure_is_not_guessed_from_a_sample(geqrf, device, zeroed):
    A = matrices("gaussian", 520, 520, device=device)[0]
    A[zeroed] = 0
    assert_qr_accurate(A, *geqrf(A))


@pytest.mark.parametrize("tallest_tile", [128, 1024])
def test_an_optimizers_power_iteration_stays_orthonormal(tuned, device, tallest_tile):
    M = matrices("geometric_spectrum", 256, 256, device=device)[0]
    A = M @ torch.linalg.qr(matrices("gaussian", 256, 256, seed=1)[0]).Q.to(device)
    packed, tau = tuned(tallest_tile=tallest_tile)(A)
    Q = torch.linalg.householder_product(packed.double(), tau.double())
    assert (Q.T @ Q - torch.eye(256, device=device)).abs().max() < 1e-6
    assert_qr_accurate(A, packed, tau)


@pytest.mark.parametrize(("m", "n"), [(3, 3), *SHAPES])
@pytest.mark.parametrize("poison", [float("nan"), float("inf")])
def test_a_non_finite_entry_shows_and_stays_in_its_matrix(every_path, device, m, n, poison):
    A = matrices(["gaussian"] * 4 + ["identity"], m, n, device=device)
    clean = every_path(A)
    places = {0: (0, 0), 2: (m - 1, 1), 3: (0, n - 1), 4: (m - 1, 0)}
    for index, (row, column) in places.items():
        A[index, row, column] = poison
    packed, tau = every_path(A)
    assert torch.equal(packed[1], clean.a[1])
    assert torch.equal(tau[1], clean.tau[1])
    for index, (_, column) in places.items():
        assert not packed[index, :, column].isfinite().all()


def test_one_process_many_sizes_and_alignments(geqrf, device):
    storage = matrices("gaussian", 1, 4000, device=device).flatten()
    for m, n in (16, 16), (1, 1), (17, 16), (16, 1), (1, 16), (32, 16), (15, 15), (16, 16):
        for offset in 0, 1:
            A = storage[offset : offset + 2 * m * n].view(2, m, n)
            assert_qr_accurate(A, *geqrf(A))
