"""Contracts of the QR family."""

from typing import Any

import torch
from torch import Tensor

from registry.autograd import NOT_DIFFERENTIABLE
from registry.ops.arguments import check_tensor, flag
from registry.ops.checks import check_factorisation
from registry.records import Op, Options

QR = torch.return_types.linalg_qr  # type: ignore[attr-defined]
"""The result of `qr`: `QR((Q, R))`."""

_MODES = ("reduced", "complete", "r")


def _bind_geqrf(A: Tensor, *, precision: str = "full") -> tuple[Tensor, Options]:
    check_factorisation("geqrf", A, precision)
    return A, (("precision", precision),)


def _torch_geqrf(A: Tensor, *, precision: str = "full") -> torch.return_types.geqrf:
    return torch.geqrf(A)


def _bind_qr(
    A: Tensor, mode: str = "reduced", *, precision: str = "full"
) -> tuple[Tensor, Options]:
    check_factorisation("qr", A, precision)
    if mode not in _MODES:
        error = RuntimeError if isinstance(mode, str) else TypeError
        raise error(f"qr: mode must be 'reduced', 'complete' or 'r', not {mode!r}")
    return A, (("mode", mode), ("precision", precision))


def _torch_qr(A: Tensor, mode: str = "reduced", *, precision: str = "full") -> Any:
    return torch.linalg.qr(A, mode)


def _check_companion(op: str, name: str, x: Tensor, own_dimensions: int, A: Tensor) -> None:
    """`x` has A's batch shape, dtype and device."""
    check_tensor(op, x)
    if x.ndim < own_dimensions or x.shape[:-own_dimensions] != A.shape[:-2]:
        raise RuntimeError(
            f"{op}: {name} must have A's batch shape {tuple(A.shape[:-2])} and {own_dimensions} "
            f"more dimensions, but its shape is {tuple(x.shape)}"
        )
    if x.dtype != A.dtype or x.device != A.device:
        raise RuntimeError(
            f"{op}: {name} is {x.dtype} on {x.device}, but A is {A.dtype} on {A.device}"
        )


def _bind_householder_product(A: Tensor, tau: Tensor) -> tuple[Tensor, Options]:
    op = "householder_product"
    check_factorisation(op, A)
    _check_companion(op, "tau", tau, 1, A)
    (m, n), count = A.shape[-2:], tau.shape[-1]
    if not m >= n >= count:
        raise RuntimeError(
            f"{op}: needs rows >= columns >= reflectors, but A is {m} by {n} and tau has {count}"
        )
    return A, ()


def _torch_householder_product(A: Tensor, tau: Tensor) -> Tensor:
    return torch.linalg.householder_product(A, tau)


def _bind_ormqr(
    A: Tensor, tau: Tensor, other: Tensor, left: bool = True, transpose: bool = False
) -> tuple[Tensor, Options]:
    check_factorisation("ormqr", A)
    _check_companion("ormqr", "tau", tau, 1, A)
    _check_companion("ormqr", "other", other, 2, A)
    flag("ormqr", "transpose", transpose)
    (m, n), shared = A.shape[-2:], other.shape[-2 if flag("ormqr", "left", left) else -1]
    if shared != m:
        lines = "rows" if left else "columns"
        raise RuntimeError(f"ormqr: Q is {m} by {m}, but other has {shared} {lines}")
    if tau.shape[-1] != min(m, n):
        raise RuntimeError(
            f"ormqr: A is {m} by {n}, so tau must have {min(m, n)} entries, not {tau.shape[-1]}"
        )
    return A, ()


def _torch_ormqr(
    A: Tensor, tau: Tensor, other: Tensor, left: bool = True, transpose: bool = False
) -> Tensor:
    return torch.ormqr(A, tau, other, left, transpose)


OPS = (
    Op("geqrf", _bind_geqrf, _torch_geqrf, NOT_DIFFERENTIABLE),
    Op("qr", _bind_qr, _torch_qr),
    Op("householder_product", _bind_householder_product, _torch_householder_product),
    Op("ormqr", _bind_ormqr, _torch_ormqr),
)
