"""Argument checks that the factorisations share. They raise the types that torch raises."""

import torch
from torch import Tensor

_PRECISIONS = ("full", "fast")
_DTYPES = frozenset({torch.float32, torch.float64, torch.complex64, torch.complex128})


def check_factorisation(op: str, A: Tensor, precision: str = "full") -> None:
    if not isinstance(A, Tensor):
        raise TypeError(f"{op}: A must be a Tensor, not {type(A).__name__}")
    if A.ndim < 2:
        raise RuntimeError(f"{op}: A must have at least 2 dimensions, but has {A.ndim}")
    if A.dtype not in _DTYPES:
        raise NotImplementedError(
            f"{op}: A must be float32, float64, complex64 or complex128, not {A.dtype}"
        )
    if precision not in _PRECISIONS:
        raise ValueError(f"{op}: precision must be 'full' or 'fast', not {precision!r}")
