"""Each stage on its own, against float64."""

import pytest
import torch

from eigh_twostage.back_transform import allocate_tiles, prepare, undo_band_reduction, undo_chase
from eigh_twostage.band_reduction import reduce_to_band
from eigh_twostage.bisection import bisect
from eigh_twostage.bulge_chase import chase
from eigh_twostage.direct import tridiagonalise, undo_tridiagonalisation
from eigh_twostage.divide_conquer import divide_and_conquer
from eigh_twostage.normalise import normalise
from eigh_twostage.tuning import BAND, Tuning
from qr_householder.reflector_blocks import allocate_blocks
from qr_householder.t_factor import merge_t
from registry.hardware import describe
from registry.launch import Matrices, Plan, Replay
from registry.testing import (
    KINDS,
    assert_eigh_accurate,
    assert_eigvalsh_accurate,
    symmetric_matrices,
)


def run(stage, *tensors):
    """Runs `stage(plan, *matrices)` on column-major copies of the tensors, and returns those."""
    device = tensors[0].device
    plan = Plan(describe(device))
    copies = [x.mT.clone(memory_format=torch.contiguous_format).mT for x in tensors]
    stage(plan, *(Matrices.column_major(plan.tensor(x.dtype), *x.shape) for x in copies))
    Replay(plan, device)(*copies)
    return copies


def poison(like, *shape):
    return like.new_full((len(like), *shape), torch.nan)


def identity(like, n):
    return torch.eye(n, dtype=like.dtype, device=like.device).expand(len(like), n, n)


def no_scaling(like):
    """The `scaling` and `info` of a matrix that `normalise` left as it was."""
    scaling = like.new_tensor([[1], [0], [1]], dtype=torch.float64).expand(len(like), 3, 1)
    return scaling, like.new_zeros(len(like), 1, 1, dtype=torch.int32)


def below_unit_norm(A):
    return A / (2 * A.norm(dim=(1, 2), keepdim=True)).clamp_min(1e-30)


def dense(tridiagonal):
    beside = tridiagonal[:, :-1, 1].diag_embed(1)
    return tridiagonal[..., 0].diag_embed() + beside + beside.mT


def hard_tridiagonals(n, dtype, device):
    """The catalogue's spectra, through Householder reduction in float64."""
    A = below_unit_norm(symmetric_matrices(KINDS, n, dtype=torch.float64))
    for k in range(n - 2):
        Q = torch.eye(n).double().repeat(len(A), 1, 1)
        Q[:, k + 1 :, k + 1 :] = torch.linalg.qr(A[:, k + 1 :, k : k + 1], "complete").Q
        A = Q.mT @ A @ Q
    beside = torch.nn.functional.pad(A.diagonal(-1, 1, 2), (0, 1))
    return torch.stack([A.diagonal(0, 1, 2), beside], -1).to(device, dtype)


def assert_similar(A, Q, B):
    """Q is orthogonal and A = Q B Q'."""
    eps, A, Q, B = torch.finfo(A.dtype).eps, A.double(), Q.double(), B.double()
    assert (Q.mT @ Q - identity(Q, Q.shape[-1])).abs().max() < 16 * eps
    assert ((Q @ B @ Q.mT - A).norm(dim=(1, 2)) <= 16 * eps * A.norm(dim=(1, 2))).all()


@pytest.mark.parametrize(
    ("dtype", "size"), [(torch.float32, 1e30), (torch.float64, 1e307)], ids=str
)
def test_normalise_shifts_scales_pads_and_screens(device, dtype, size):
    kinds = ["gaussian", "clustered_spectrum", "zero", "gaussian"]
    A = symmetric_matrices(kinds, 70, dtype=dtype, device=device) * size
    given = A.tril() + torch.full_like(A, torch.nan).triu(1)
    given[3, 69, 2] = torch.inf

    def stage(plan, source, a, *others):
        normalise(plan, source, a.parts(), *others, lower=True, upper=96)

    _, a, scaling, info = run(stage, given, poison(A, 96, 96), *no_scaling(A))
    assert info.flatten().tolist() == [0, 0, 0, -1]
    assert not a[2:].any()
    assert not a[:, 70:].any()
    assert torch.equal(a, a.mT)
    assert all(0.5 <= norm < 1 for norm in a[:2].norm(dim=(1, 2)))
    scale, shift, unit = scaling[:2].split(1, 1)
    assert (shift * unit).flatten().tolist() == [0, pytest.approx(1.5 * size, rel=1e-5)]
    restored = (a[:2, :70, :70] * scale + shift * identity(A, 70)[:2]) * unit
    torch.testing.assert_close(restored, A[:2].double(), rtol=0, atol=torch.finfo(dtype).eps * size)


@pytest.mark.parametrize("n", [1, 2, 3, 32, 45, 70])
def test_dense_to_tridiagonal_and_back(device, small, n):
    A = below_unit_norm(
        symmetric_matrices(["gaussian", "ones"], n, dtype=small.dtype, device=device)
    )

    def stages(plan, a, tridiagonal, tau, q):
        tridiagonalise(plan, a, tridiagonal, tau, small)
        undo_tridiagonalisation(plan, a, tau, q, q)

    _, tridiagonal, _, Q = run(stages, A, poison(A, n, 2), poison(A, n, 1), identity(A, n))
    assert not tridiagonal[:, -1, 1].any()
    assert_similar(A, Q, dense(tridiagonal))


@pytest.mark.parametrize("n", [32, 64, 192])
def test_dense_to_band_and_back(device, small, n):
    kinds = ["gaussian", "low_rank"][: 2 if small.dtype == torch.float32 else 1]
    A = below_unit_norm(symmetric_matrices(kinds, n, dtype=small.dtype, device=device))

    def stages(plan, a, q):
        blocks = allocate_blocks(plan, a.batch, n - BAND, n - BAND, small.qr)
        reduce_to_band(plan, a, blocks, small)
        for block in blocks:
            merge_t(plan, block.v, block.t, small.qr)
        undo_band_reduction(plan, blocks, q, small)

    a, Q = run(stages, A, identity(A, n))
    band = a.tril().triu(-BAND)
    assert_similar(A, Q, band + band.tril(-1).mT)


@pytest.mark.parametrize("n", [1, 2, 32, 33, 67])
def test_band_to_tridiagonal_and_back(device, small, n):
    assert_chase_is_undone(device, small, n)


def test_a_long_band_passes_from_mail_to_ever_smaller_teams(device):
    class Shrinking(Tuning):
        def lockstep_teams(self, batch, n):
            return [2, 1]

    assert_chase_is_undone(device, Shrinking(describe(device)), 140)


def assert_chase_is_undone(device, small, n):
    A = symmetric_matrices("gaussian", n, dtype=small.dtype, device=device)
    A, padding = below_unit_norm(A.triu(-BAND).tril(BAND)), -n % BAND

    def stages(plan, band, tridiagonal, log, q):
        chase(plan, band, tridiagonal, log, small)
        tiles = allocate_tiles(plan, log, small)
        prepare(plan, log, tiles, [], small)
        undo_chase(plan, tiles, q, small)

    padded = torch.nn.functional.pad(A, (0, padding, 0, padding))
    outputs = poison(A, n, 2), poison(A, n + padding, n), identity(A, n)
    _, tridiagonal, _, Q = run(stages, padded, *outputs)
    assert tridiagonal[0, -1, 1] == 0
    assert_similar(A, Q, dense(tridiagonal))


@pytest.mark.parametrize(("n", "every"), [(1, 9), (21, 1), (70, 5)])
def test_divide_and_conquer(device, small, n, every):
    T = hard_tridiagonals(n, small.dtype, device)[::every]
    *_, info, values, vectors = run(
        lambda *arguments: divide_and_conquer(*arguments, 0, small),
        *(T, *no_scaling(T), poison(T, n, 1), poison(T, n, n)),
    )
    assert not info.any()
    assert_eigh_accurate(dense(T), values[..., 0], vectors)


@pytest.mark.parametrize(("n", "first", "every"), [(1, 0, 9), (13, 0, 2), (45, 11, 9)])
def test_bisection(device, small, n, first, every):
    T = hard_tridiagonals(n, small.dtype, device)[::every]
    *_, values = run(
        lambda *arguments: bisect(*arguments, first, small),
        *(T, *no_scaling(T), poison(T, n - first, 1)),
    )
    assert_eigvalsh_accurate(dense(T), values[..., 0], first)
