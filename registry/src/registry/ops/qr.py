"""Contracts of the QR family."""

import functools
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from registry.ops import aten
from registry.ops.arguments import check_tensor, flag
from registry.ops.derivatives.qr import QR_DERIVATIVE
from registry.ops.derivatives.reflectors import HOUSEHOLDER_PRODUCT_DERIVATIVE, ORMQR_DERIVATIVE
from registry.ops.matrices import MATRIX_BATCHING, check_factorisation, empty_matrices, shorter_side
from registry.records import NOT_DIFFERENTIABLE, Op, Options, trials_in

QR = torch.return_types.linalg_qr  # type: ignore[attr-defined]
"""The result of `qr`: `QR((Q, R))`."""

_MODES = ("reduced", "complete", "r")


def _bind_geqrf(A: Tensor, *, precision: str = "full") -> tuple[Tensor, Options]:
    check_factorisation("geqrf", A, precision)
    return A, (("precision", precision),)


def _torch_geqrf(A: Tensor, *, precision: str = "full") -> torch.return_types.geqrf:
    return torch.geqrf(A)


def _empty_geqrf(A: Tensor, *, precision: str = "full") -> torch.return_types.geqrf:
    tau = A.new_empty((*A.shape[:-2], shorter_side(A)))
    return torch.return_types.geqrf((empty_matrices(A, *A.shape[-2:]), tau))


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


def _empty_qr(A: Tensor, mode: str = "reduced", *, precision: str = "full") -> Any:
    m, n = A.shape[-2:]
    inner = m if mode == "complete" else shorter_side(A)
    Q = A.new_empty(0) if mode == "r" else empty_matrices(A, m, inner)
    return QR((Q, empty_matrices(A, inner, n)))


def _absent_q(options: dict[str, Any]) -> tuple[int, ...]:
    return (0,) if options["mode"] == "r" else ()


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


def _empty_ormqr(
    A: Tensor, tau: Tensor, other: Tensor, left: bool = True, transpose: bool = False
) -> Tensor:
    return empty_matrices(A, *other.shape[-2:])


_op = functools.partial(
    Op, batching=MATRIX_BATCHING, trials=trials_in("registry.tuning.trials", "qr_family")
)

OPS = (
    _op(
        "geqrf",
        _bind_geqrf,
        _torch_geqrf,
        NOT_DIFFERENTIABLE,
        empty_results=_empty_geqrf,
        replaces=aten.same_arguments("geqrf", "geqrf", "a"),
    ),
    _op(
        "qr",
        _bind_qr,
        _torch_qr,
        QR_DERIVATIVE,
        batching=replace(MATRIX_BATCHING, shared_results=_absent_q),
        empty_results=_empty_qr,
        replaces=aten.same_arguments("qr", "linalg_qr", "out"),
    ),
    _op(
        "householder_product",
        _bind_householder_product,
        _torch_householder_product,
        HOUSEHOLDER_PRODUCT_DERIVATIVE,
        empty_results=lambda A, tau: empty_matrices(A, *A.shape[-2:]),
        replaces=aten.same_arguments(
            "householder_product", "linalg_householder_product", "out", only_translates=False
        ),
    ),
    _op(
        "ormqr",
        _bind_ormqr,
        _torch_ormqr,
        ORMQR_DERIVATIVE,
        empty_results=_empty_ormqr,
        replaces=aten.same_arguments("ormqr", "ormqr", "out", only_translates=False),
    ),
)
