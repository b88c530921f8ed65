"""Named matrices that break careless factorisations, at any shape."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Generator, Tensor

SCALES = (1.0, 1e-30, 1e30)

_Builder = Callable[[int, int, Generator], Tensor]
_BUILDERS: dict[str, _Builder] = {}


def _kind(builder: _Builder) -> _Builder:
    _BUILDERS[builder.__name__.removeprefix("_")] = builder
    return builder


def _steps(count: int, rng: Generator) -> Tensor:
    return torch.arange(count, dtype=torch.float64, device=rng.device)


def _decay(count: int, decades: float, rng: Generator) -> Tensor:
    return 10 ** (-decades * _steps(count, rng) / max(count - 1, 1))


def _with_spectrum(m: int, n: int, values: Tensor, rng: Generator) -> Tensor:
    """These singular values. A square matrix is symmetric, so they are its eigenvalues too."""
    left = torch.linalg.qr(_gaussian(m, len(values), rng)).Q
    right = left if m == n else torch.linalg.qr(_gaussian(n, len(values), rng)).Q
    return left * values @ right.T


def _tridiagonal(m: int, n: int, diagonal: Tensor, beside: Tensor, rng: Generator) -> Tensor:
    result = _zero(m, n, rng)
    for offset, values in ((0, diagonal), (1, beside), (-1, beside)):
        entries = result.diagonal(offset)
        entries.copy_(values[: len(entries)])
    return result


@_kind
def _gaussian(m: int, n: int, rng: Generator) -> Tensor:
    return torch.randn(m, n, dtype=torch.float64, device=rng.device, generator=rng)


@_kind
def _zero(m: int, n: int, rng: Generator) -> Tensor:
    return torch.zeros(m, n, dtype=torch.float64, device=rng.device)


@_kind
def _ones(m: int, n: int, rng: Generator) -> Tensor:
    return _zero(m, n, rng) + 1


@_kind
def _identity(m: int, n: int, rng: Generator) -> Tensor:
    return _ones(m, n, rng).triu().tril()


@_kind
def _diagonal(m: int, n: int, rng: Generator) -> Tensor:
    return _gaussian(m, n, rng).triu().tril()


@_kind
def _upper_triangular(m: int, n: int, rng: Generator) -> Tensor:
    return _gaussian(m, n, rng).triu()


@_kind
def _lower_triangular(m: int, n: int, rng: Generator) -> Tensor:
    return _gaussian(m, n, rng).tril()


@_kind
def _banded(m: int, n: int, rng: Generator) -> Tensor:
    return _gaussian(m, n, rng).triu(-3).tril(3)


@_kind
def _rank_one(m: int, n: int, rng: Generator) -> Tensor:
    return _gaussian(m, 1, rng) @ _gaussian(1, n, rng)


@_kind
def _low_rank(m: int, n: int, rng: Generator) -> Tensor:
    rank = max(min(m, n) // 5, 1)
    return _gaussian(m, rank, rng) @ _gaussian(rank, n, rng)


@_kind
def _sparse_rank_one(m: int, n: int, rng: Generator) -> Tensor:
    """The statistics of one sparse, graded gradient."""
    gradient = _decay(max(m, n), 6, rng).flip(0) * (_steps(max(m, n), rng) % 3 != 0)
    return torch.outer(gradient[:m], gradient[:n])


@_kind
def _zero_columns(m: int, n: int, rng: Generator) -> Tensor:
    return _gaussian(m, n, rng) * (_steps(n, rng) % 3 != 1)


@_kind
def _repeated_columns(m: int, n: int, rng: Generator) -> Tensor:
    return _gaussian(m, n, rng)[:, _steps(n, rng).long() // 3]


@_kind
def _nearly_collinear(m: int, n: int, rng: Generator) -> Tensor:
    return _gaussian(m, 1, rng) + 1e-5 * _gaussian(m, n, rng)


@_kind
def _graded_rows(m: int, n: int, rng: Generator) -> Tensor:
    return _gaussian(m, n, rng) * _decay(m, 8, rng)[:, None]


@_kind
def _graded_columns(m: int, n: int, rng: Generator) -> Tensor:
    return _gaussian(m, n, rng) * _decay(n, 6, rng)


@_kind
def _kahan(m: int, n: int, rng: Generator) -> Tensor:
    sines = _decay(m, min(0.03 * m, 4), rng)[:, None]
    return sines * (_identity(m, n, rng) - 0.6 * _ones(m, n, rng).triu(1))


@_kind
def _rotated_kahan(m: int, n: int, rng: Generator) -> Tensor:
    """Ill-conditioned without a small pivot."""
    rank = min(m, n)
    return torch.linalg.qr(_gaussian(m, rank, rng)).Q @ _kahan(rank, n, rng)


@_kind
def _hilbert(m: int, n: int, rng: Generator) -> Tensor:
    return 1 / (_steps(m, rng)[:, None] + _steps(n, rng) + 1)


@_kind
def _even_spectrum(m: int, n: int, rng: Generator) -> Tensor:
    rank = min(m, n)
    return _with_spectrum(m, n, 1 - _steps(rank, rng) / rank, rng)


@_kind
def _geometric_spectrum(m: int, n: int, rng: Generator) -> Tensor:
    return _with_spectrum(m, n, _decay(min(m, n), 10, rng), rng)


@_kind
def _clustered_spectrum(m: int, n: int, rng: Generator) -> Tensor:
    rank = min(m, n)
    centres = 1 + _steps(rank, rng) % 2
    return _with_spectrum(m, n, centres + 1e-6 * _gaussian(1, rank, rng)[0], rng)


@_kind
def _repeated_spectrum(m: int, n: int, rng: Generator) -> Tensor:
    return _with_spectrum(m, n, 1 + _steps(min(m, n), rng) % 3, rng)


@_kind
def _wilkinson(m: int, n: int, rng: Generator) -> Tensor:
    steps = _steps(min(m, n), rng)
    return _tridiagonal(m, n, (steps - steps.mean()).abs(), torch.ones_like(steps), rng)


@_kind
def _glued_wilkinson(m: int, n: int, rng: Generator) -> Tensor:
    steps = _steps(min(m, n), rng) % 21
    return _tridiagonal(m, n, (steps - 10).abs(), torch.where(steps == 20, 1e-6, 1.0), rng)


@_kind
def _covariance(m: int, n: int, rng: Generator) -> Tensor:
    """The leading block of G G', for gradients G that favour a few directions."""
    samples = min(m, n)
    gradients = _gaussian(max(m, n), samples, rng) * _decay(samples, 4, rng)
    return gradients[:m] @ gradients[:n].T


KINDS = tuple(_BUILDERS)


def matrices(
    kinds: str | Sequence[str],
    m: int,
    n: int,
    *,
    scales: Sequence[float] = (1.0,),
    dtype: torch.dtype = torch.float32,
    device: torch.device | str = "cpu",
    seed: int = 0,
) -> Tensor:
    """A batch with an m x n matrix of each kind at each scale. The scale varies fastest."""
    kinds = [kinds] if isinstance(kinds, str) else kinds
    if unknown := set(kinds) - set(KINDS):
        raise ValueError(f"unknown matrix kinds {sorted(unknown)}; choose from {', '.join(KINDS)}")
    rng = Generator(device).manual_seed(seed)
    unscaled = (_BUILDERS[kind](m, n, rng) for kind in kinds)
    return torch.stack([(matrix * scale).to(dtype) for matrix in unscaled for scale in scales])


def symmetrised(A: Tensor) -> Tensor:
    """(A + A') / 2. The kinds that are named for a spectrum are symmetric already."""
    return (A + A.mH) / 2


def symmetric_matrices(kinds: str | Sequence[str], n: int, **options: Any) -> Tensor:
    """As `matrices`, made symmetric."""
    return symmetrised(matrices(kinds, n, n, **options))


def hermitian_matrices(
    kinds: str | Sequence[str], n: int, *, dtype: torch.dtype = torch.complex64, **options: Any
) -> Tensor:
    """The `symmetric_matrices` under scattered phases, then as many with no real form."""
    real = symmetric_matrices(kinds, n, dtype=dtype.to_real(), **options)
    angles = torch.arange(n, dtype=real.dtype, device=real.device) ** 2
    phases = torch.polar(real.new_ones(n), angles)
    general = matrices(kinds, n, n, dtype=dtype, **options) * (0.6 + 0.8j)
    return symmetrised(torch.cat([phases[:, None] * real * phases.conj(), general]))
