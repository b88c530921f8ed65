"""The accuracy rule: LAPACK's test ratios, held to 4 times what LAPACK itself scores.

Each check takes `judge`, the device whose library sets the standard. The rule is "cpu". With
"cuda", cuSOLVER stands in at sizes where CPU LAPACK would take too long.
"""

import functools
from collections.abc import Callable

import torch
from torch import Tensor

from registry.testing.catalogue import symmetrised
from registry.testing.ratios import (
    eigenvalue_ratio,
    eigh_ratios,
    factor_ratios,
    qr_ratios,
    quotient,
)

ALLOWED_FACTOR = 4

_LapackRatios = Callable[[Tensor, str], Tensor]
"""Solves a batch with the judge's LAPACK, and returns a row of scores for each kind of ratio."""


def assert_qr_accurate(A: Tensor, packed: Tensor, tau: Tensor, *, judge: str = "cpu") -> None:
    """Raises `AssertionError` unless `geqrf`'s result meets the rule for every matrix."""
    if packed.shape != A.shape or tau.shape != (*A.shape[:-2], min(A.shape[-2:])):
        raise AssertionError(f"shapes {packed.shape} and {tau.shape} do not fit an A of {A.shape}")
    if A.numel():
        _assert_allowed(qr_ratios(A, packed, tau)._asdict(), _lapack_qr, A, judge)


def assert_factors_accurate(A: Tensor, Q: Tensor, R: Tensor, *, judge: str = "cpu") -> None:
    """As `assert_qr_accurate`, for `qr`, reduced or complete."""
    if R.tril(-1).any():
        raise AssertionError("R is not upper triangular")
    if A.numel():
        lapack = _lapack_reduced if Q.shape[-1] <= A.shape[-1] else _lapack_complete
        _assert_allowed(factor_ratios(A, Q, R)._asdict(), lapack, A, judge)


def assert_eigh_accurate(A: Tensor, values: Tensor, vectors: Tensor, *, judge: str = "cpu") -> None:
    """As `assert_qr_accurate`, for `eigh`. The eigenvalues must also ascend."""
    _assert_ascending(values)
    if vectors.shape != (*A.shape[:-1], values.shape[-1]):
        raise AssertionError(f"eigenvectors of shape {vectors.shape} do not fit an A of {A.shape}")
    if A.numel():
        _assert_allowed(eigh_ratios(A, values, vectors)._asdict(), _lapack_eigh, A, judge)


def assert_eigvalsh_accurate(
    A: Tensor, values: Tensor, first: int = 0, *, judge: str = "cpu"
) -> None:
    """As `assert_eigh_accurate`, for eigenvalues alone, from index `first` on."""
    _assert_ascending(values)
    if A.numel():
        ratios = {"eigenvalue error": eigenvalue_ratio(A, values, first, judge)}
        _assert_allowed(ratios, _lapack_eigvalsh, A, judge)


def _assert_ascending(values: Tensor) -> None:
    if not (values[..., 1:] >= values[..., :-1]).all():
        raise AssertionError("the eigenvalues do not ascend")


def _assert_allowed(
    ratios: dict[str, Tensor], lapack: _LapackRatios, A: Tensor, judge: str
) -> None:
    excesses = _excess(torch.stack(list(ratios.values())), lapack, A, judge)
    failures = [
        f"matrix {index}: {name} is {excess[index]:.3g} times LAPACK's"
        for name, excess in zip(ratios, excesses, strict=True)
        for index in (~(excess <= ALLOWED_FACTOR)).nonzero().flatten()[:8].tolist()
    ]
    if failures:
        raise AssertionError("\n".join([f"over {ALLOWED_FACTOR} times LAPACK's error:", *failures]))


def _excess(ours: Tensor, lapack: _LapackRatios, A: Tensor, judge: str) -> Tensor:
    """Each ratio over LAPACK's on the same matrix, or its worst on Gaussian ones if that is larger.

    LAPACK is slow, so it skips the matrices that pass by the Gaussian ones alone.
    """
    m, n = A.shape[-2:]
    ours = ours.reshape(len(ours), -1)
    reference = _gaussian_worst(lapack, m, n, A.dtype, A.device, judge).expand_as(ours).clone()
    doubtful = ~(ours <= ALLOWED_FACTOR * reference).all(0)
    if doubtful.any():
        # LAPACK's own overflow or underflow must not excuse ours.
        on_same = lapack(A.reshape(-1, m, n)[doubtful], judge).nan_to_num(0, 0)
        reference[:, doubtful] = torch.maximum(on_same, reference[:, doubtful])
    return quotient(ours, reference).cpu()


@functools.cache
def _gaussian_worst(
    lapack: _LapackRatios, m: int, n: int, dtype: torch.dtype, device: torch.device, judge: str
) -> Tensor:
    # 64 samples up to 256 x 256, and one above. Very tall matrices get fewer, which is stricter.
    samples = max(min(64, 64 * 256**2 // (m * n)), 1) if n <= 256 else 1
    rng = torch.Generator(judge).manual_seed(0)
    A = torch.randn(samples, m, n, dtype=dtype, device=judge, generator=rng)
    A = symmetrised(A) if lapack in (_lapack_eigh, _lapack_eigvalsh) else A
    return lapack(A.to(device), judge).amax(1, keepdim=True)


def _lapack_qr(A: Tensor, judge: str) -> Tensor:
    return torch.stack(qr_ratios(A, *(x.to(A.device) for x in torch.geqrf(A.to(judge)))))


def _lapack_reduced(A: Tensor, judge: str, mode: str = "reduced") -> Tensor:
    factors = torch.linalg.qr(A.to(judge), mode)
    return torch.stack(factor_ratios(A, *(x.to(A.device) for x in factors)))


_lapack_complete = functools.partial(_lapack_reduced, mode="complete")


def _lapack_eigh(A: Tensor, judge: str) -> Tensor:
    pairs = torch.linalg.eigh(A.to(judge))
    return torch.stack(eigh_ratios(A, *(x.to(A.device) for x in pairs)))


def _lapack_eigvalsh(A: Tensor, judge: str) -> Tensor:
    # In float64 LAPACK would be its own reference. The ratio is in units of eps, so float32 serves.
    A = A.to(torch.complex64 if A.is_complex() else torch.float32)
    return eigenvalue_ratio(A, torch.linalg.eigvalsh(A.to(judge)).to(A.device), judge=judge)[None]
