"""LAPACK's test ratios: errors in units of what rounding alone would explain."""

from typing import NamedTuple

import torch
from torch import Tensor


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
    packed, tau = _widen(packed), _widen(tau)
    return factor_ratios(A, _reduced_q(packed, tau), packed[..., : tau.shape[-1], :].triu())


def factor_ratios(A: Tensor, Q: Tensor, R: Tensor) -> QRRatios:
    """Scores the result of `qr`."""
    unit = A.shape[-2] * torch.finfo(A.dtype).eps
    A, Q, R = map(_widen, (A, Q, R))
    errors = (Q @ R - A).abs().sum(-2)
    norms = A.abs().sum(-2)
    return QRRatios(
        quotient(errors.amax(-1), norms.amax(-1)) / unit,
        quotient(errors, norms).amax(-1) / unit,
        _departure_from_orthonormal(Q) / unit,
    )


def eigh_ratios(A: Tensor, values: Tensor, vectors: Tensor) -> EighRatios:
    """Scores all or some of the eigenpairs of a Hermitian A, given with both its triangles."""
    unit = A.shape[-1] * torch.finfo(A.dtype).eps
    is_double = A.dtype.to_real() == torch.float64
    A, values, V = map(_widen, (A, values, vectors))
    scaled = V * values[..., None, :]
    difference = _product_less(A, V, scaled) if is_double else A @ V - scaled
    residual = quotient(_norm(difference), _norm(A))
    return EighRatios(residual / unit, _departure_from_orthonormal(V) / unit)


def eigenvalue_ratio(A: Tensor, values: Tensor, first: int = 0, judge: str = "cpu") -> Tensor:
    """max|w - w64| / (n eps |A|), for the eigenvalues from index `first` on.

    `judge` is the device that computes w64.
    """
    exact = torch.linalg.eigvalsh(_widen(A).to(judge)).to(A.device)
    error = (values - exact[..., first : first + values.shape[-1]]).abs().amax(-1)
    return quotient(error, _norm(_widen(A))) / (A.shape[-1] * torch.finfo(A.dtype).eps)


def _product_less(A: Tensor, B: Tensor, C: Tensor) -> Tensor:
    """A B - C in double precision, where a plain product's rounding could exceed the result.

    The leading bits of A and B multiply exactly (Ozaki et al., 2012), and the rest is small.
    """
    high_a, high_b = _leading_bits(A), _leading_bits(B)
    return (high_a @ high_b - C) + (high_a @ (B - high_b) + (A - high_a) @ B)


def _leading_bits(x: Tensor) -> Tensor:
    """Each matrix, rounded to 18 bits of its largest entry."""
    if not x.numel():
        return x
    exponent = x.abs().amax((-2, -1), keepdim=True).frexp().exponent
    unit = torch.exp2((exponent - 18).clamp_min(-1022).double())
    if x.is_complex():
        return torch.complex((x.real / unit).round() * unit, (x.imag / unit).round() * unit)
    return (x / unit).round() * unit


def _widen(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float64))


def _norm(x: Tensor) -> Tensor:
    return x.abs().sum(-2).amax(-1)


def quotient(error: Tensor, size: Tensor) -> Tensor:
    """0 / 0 is 0."""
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
