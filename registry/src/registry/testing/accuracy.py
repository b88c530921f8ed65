"""The accuracy rule: LAPACK's test ratios, held to 4 times what LAPACK itself scores."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from registry.testing.catalogue import symmetrised

ALLOWED_FACTOR = 4

_LapackRatios = Callable[[Tensor], Tensor]
"""Solves a batch with CPU LAPACK, and returns a row of scores for each kind of ratio."""


class QRRatios(NamedTuple):
    """One value for each matrix, computed in float64 and the 1-norm."""

    residual: Tensor
    """|QR - A| / (m eps |A|)"""
    column_residual: Tensor
    """The same ratio for each column alone, at its worst."""
    orthogonality: Tensor
    """|Q'Q - I| / (m eps)"""


class EighRatios(NamedTuple):
    """One value for each matrix, computed in float64 and the 1-norm."""

    residual: Tensor
    """|AV - VW| / (n eps |A|)"""
    orthogonality: Tensor
    """|V'V - I| / (n eps)"""


def qr_ratios(A: Tensor, packed: Tensor, tau: Tensor) -> QRRatios:
    """Scores the result of `geqrf`. A non-finite result scores NaN or infinity."""
    unit = A.shape[-2] * torch.finfo(A.dtype).eps
    A, packed, tau = map(_widen, (A, packed, tau))
    Q = _reduced_q(packed, tau)
    errors = (Q @ packed[..., : tau.shape[-1], :].triu() - A).abs().sum(-2)
    norms = A.abs().sum(-2)
    return QRRatios(
        _quotient(errors.amax(-1), norms.amax(-1)) / unit,
        _quotient(errors, norms).amax(-1) / unit,
        _departure_from_orthonormal(Q) / unit,
    )


def eigh_ratios(A: Tensor, values: Tensor, vectors: Tensor) -> EighRatios:
    """Scores all or some of the eigenpairs of a Hermitian A, given with both its triangles."""
    unit = A.shape[-1] * torch.finfo(A.dtype).eps
    A, values, V = map(_widen, (A, values, vectors))
    residual = _quotient(_norm(A @ V - V * values[..., None, :]), _norm(A))
    return EighRatios(residual / unit, _departure_from_orthonormal(V) / unit)


def eigenvalue_ratio(A: Tensor, values: Tensor, first: int = 0) -> Tensor:
    """max|w - w64| / (n eps |A|), for the eigenvalues from index `first` on."""
    exact = torch.linalg.eigvalsh(_widen(A).cpu()).to(A.device)
    error = (values - exact[..., first : first + values.shape[-1]]).abs().amax(-1)
    return _quotient(error, _norm(_widen(A))) / (A.shape[-1] * torch.finfo(A.dtype).eps)


def qr_excess(A: Tensor, packed: Tensor, tau: Tensor) -> QRRatios:
    """Each ratio over LAPACK's on the same matrix, or its worst on Gaussian ones if that is larger.

    The values are on the CPU, one for each matrix of the flattened batch.
    """
    return QRRatios(*_excess(torch.stack(qr_ratios(A, packed, tau)), _lapack_qr, A))


def eigh_excess(A: Tensor, values: Tensor, vectors: Tensor) -> EighRatios:
    """As `qr_excess`, for eigenpairs."""
    ratios = torch.stack(eigh_ratios(A, values, vectors))
    return EighRatios(*_excess(ratios, _lapack_eigh, A))


def assert_qr_accurate(A: Tensor, packed: Tensor, tau: Tensor) -> None:
    """Raises `AssertionError` unless `geqrf`'s result meets the rule for every matrix."""
    if packed.shape != A.shape or tau.shape != (*A.shape[:-2], min(A.shape[-2:])):
        raise AssertionError(f"shapes {packed.shape} and {tau.shape} do not fit an A of {A.shape}")
    if A.numel():
        _assert_allowed(qr_ratios(A, packed, tau)._asdict(), _lapack_qr, A)


def assert_eigh_accurate(A: Tensor, values: Tensor, vectors: Tensor) -> None:
    """As `assert_qr_accurate`, for `eigh`. The eigenvalues must also ascend."""
    _assert_ascending(values)
    if vectors.shape != (*A.shape[:-1], values.shape[-1]):
        raise AssertionError(f"eigenvectors of shape {vectors.shape} do not fit an A of {A.shape}")
    if A.numel():
        _assert_allowed(eigh_ratios(A, values, vectors)._asdict(), _lapack_eigh, A)


def assert_eigvalsh_accurate(A: Tensor, values: Tensor, first: int = 0) -> None:
    """As `assert_eigh_accurate`, for eigenvalues alone, from index `first` on."""
    _assert_ascending(values)
    if A.numel():
        ratios = {"eigenvalue error": eigenvalue_ratio(A, values, first)}
        _assert_allowed(ratios, _lapack_eigvalsh, A)


def _assert_ascending(values: Tensor) -> None:
    if not (values[..., 1:] >= values[..., :-1]).all():
        raise AssertionError("the eigenvalues do not ascend")


def _assert_allowed(ratios: dict[str, Tensor], lapack: _LapackRatios, A: Tensor) -> None:
    excesses = _excess(torch.stack(list(ratios.values())), lapack, A, enough=ALLOWED_FACTOR)
    failures = [
        f"matrix {index}: {name} is {excess[index]:.3g} times LAPACK's"
        for name, excess in zip(ratios, excesses, strict=True)
        for index in (~(excess <= ALLOWED_FACTOR)).nonzero().flatten()[:8].tolist()
    ]
    if failures:
        raise AssertionError("\n".join([f"over {ALLOWED_FACTOR} times LAPACK's error:", *failures]))


def _excess(ours: Tensor, lapack: _LapackRatios, A: Tensor, enough: float = 0) -> Tensor:
    """LAPACK is slow, so it skips the matrices that are within `enough` of the Gaussian worst."""
    m, n = A.shape[-2:]
    ours = ours.reshape(len(ours), -1)
    reference = _gaussian_worst(lapack, m, n, A.dtype, A.device).expand_as(ours).clone()
    doubtful = ~(ours <= enough * reference).all(0)
    if doubtful.any():
        # LAPACK's own overflow or underflow must not excuse ours.
        on_same = lapack(A.reshape(-1, m, n)[doubtful]).nan_to_num(0, 0)
        reference[:, doubtful] = torch.maximum(on_same, reference[:, doubtful])
    return _quotient(ours, reference).cpu()


@functools.cache
def _gaussian_worst(
    lapack: _LapackRatios, m: int, n: int, dtype: torch.dtype, device: torch.device
) -> Tensor:
    # 64 samples up to 256 x 256, and one above. Very tall matrices get fewer, which is stricter.
    samples = max(min(64, 64 * 256**2 // (m * n)), 1) if n <= 256 else 1
    A = torch.randn(samples, m, n, dtype=dtype, generator=torch.Generator().manual_seed(0))
    return lapack((A if lapack is _lapack_qr else symmetrised(A)).to(device)).amax(1, keepdim=True)


def _lapack_qr(A: Tensor) -> Tensor:
    return torch.stack(qr_ratios(A, *(x.to(A.device) for x in torch.geqrf(A.cpu()))))


def _lapack_eigh(A: Tensor) -> Tensor:
    return torch.stack(eigh_ratios(A, *(x.to(A.device) for x in torch.linalg.eigh(A.cpu()))))


def _lapack_eigvalsh(A: Tensor) -> Tensor:
    # In float64 LAPACK would be its own reference. The ratio is in units of eps, so float32 serves.
    A = A.to(torch.complex64 if A.is_complex() else torch.float32)
    return eigenvalue_ratio(A, torch.linalg.eigvalsh(A.cpu()).to(A.device))[None]


def _widen(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float64))


def _norm(x: Tensor) -> Tensor:
    return x.abs().sum(-2).amax(-1)


def _quotient(error: Tensor, size: Tensor) -> Tensor:
    return torch.where(error == 0, 0, error / size)


def _departure_from_orthonormal(Q: Tensor) -> Tensor:
    return _norm(Q.mH @ Q - torch.eye(Q.shape[-1], dtype=Q.dtype, device=Q.device))


def _reduced_q(packed: Tensor, tau: Tensor) -> Tensor:
    """Q = I - V T V'. On a GPU, `householder_product` would take a batch one matrix at a time."""
    m, rank = packed.shape[-2], tau.shape[-1]
    identity = torch.eye(m, rank, dtype=packed.dtype, device=packed.device)
    V = packed[..., :rank].tril(-1) + identity
    tau = tau[..., None]
    TVt = torch.linalg.solve_triangular(
        tau * (V.mH @ V), tau * V[..., :rank, :].mH, upper=True, unitriangular=True
    )
    return identity - V @ TVt
