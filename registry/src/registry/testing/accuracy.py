"""The accuracy rule: LAPACK's test ratios, held to 4 times what LAPACK itself scores."""

import functools
from typing import NamedTuple

import torch
from torch import Tensor

ALLOWED_FACTOR = 4


class QRRatios(NamedTuple):
    """One value for each matrix, computed in float64 and the 1-norm."""

    residual: Tensor
    """|QR - A| / (m eps |A|)"""
    column_residual: Tensor
    """The same ratio for each column alone, at its worst."""
    orthogonality: Tensor
    """|Q'Q - I| / (m eps)"""


def qr_ratios(A: Tensor, packed: Tensor, tau: Tensor) -> QRRatios:
    """Scores the result of `geqrf`. A non-finite result scores NaN or infinity."""
    m, rank = A.shape[-2], tau.shape[-1]
    unit = m * torch.finfo(A.dtype).eps
    A, packed, tau = (x.to(torch.promote_types(x.dtype, torch.float64)) for x in (A, packed, tau))
    Q = _reduced_q(packed, tau)
    errors = (Q @ packed[..., :rank, :].triu() - A).abs().sum(-2)
    norms = A.abs().sum(-2)
    identity = torch.eye(rank, dtype=Q.dtype, device=Q.device)
    return QRRatios(
        _quotient(errors.amax(-1), norms.amax(-1)) / unit,
        _quotient(errors, norms).amax(-1) / unit,
        (Q.mH @ Q - identity).abs().sum(-2).amax(-1) / unit,
    )


def qr_excess(A: Tensor, packed: Tensor, tau: Tensor) -> QRRatios:
    """Each ratio over LAPACK's on the same matrix, or its worst on Gaussian ones if that is larger.

    The values are on the CPU, one for each matrix of the flattened batch.
    """
    m, n = A.shape[-2:]
    A, packed, tau = A.reshape(-1, m, n), packed.reshape(-1, m, n), tau.reshape(-1, min(m, n))
    ours = torch.stack(qr_ratios(A, packed, tau))
    # LAPACK's own overflow or underflow must not excuse ours.
    lapack = _lapack_ratios(A).nan_to_num(0, 0)
    reference = torch.maximum(lapack, _gaussian_worst(m, n, A.dtype, A.device))
    return QRRatios(*_quotient(ours, reference).cpu())


def assert_qr_accurate(A: Tensor, packed: Tensor, tau: Tensor) -> None:
    """Raises `AssertionError` unless `geqrf`'s result meets the rule for every matrix."""
    rank = min(A.shape[-2:])
    if packed.shape != A.shape or tau.shape != (*A.shape[:-2], rank):
        raise AssertionError(f"shapes {packed.shape} and {tau.shape} do not fit an A of {A.shape}")
    if A.numel() == 0:
        return
    failures = [
        f"matrix {index}: {name} is {excess[index]:.3g} times LAPACK's"
        for name, excess in qr_excess(A, packed, tau)._asdict().items()
        for index in (~(excess <= ALLOWED_FACTOR)).nonzero().flatten()[:8].tolist()
    ]
    if failures:
        raise AssertionError("\n".join([f"over {ALLOWED_FACTOR} times LAPACK's error:", *failures]))


def _quotient(error: Tensor, size: Tensor) -> Tensor:
    return torch.where(error == 0, 0, error / size)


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


def _lapack_ratios(A: Tensor) -> Tensor:
    packed, tau = torch.geqrf(A.cpu())
    return torch.stack(qr_ratios(A, packed.to(A.device), tau.to(A.device)))


@functools.cache
def _gaussian_worst(m: int, n: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    # 64 samples up to 256 x 256, and one above. Very tall matrices get fewer, which is stricter.
    samples = max(min(64, 64 * 256**2 // (m * n)), 1) if n <= 256 else 1
    A = torch.randn(samples, m, n, dtype=dtype, generator=torch.Generator().manual_seed(0))
    return _lapack_ratios(A.to(device)).amax(1, keepdim=True)
