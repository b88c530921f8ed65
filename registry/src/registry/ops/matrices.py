"""What the factorisations' contracts share: argument checks, batching and column-major results."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch._prims_common import make_contiguous_strides_for

from registry.records import Batching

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


def _cubic_work(shape: Sequence[int]) -> float:
    return math.prod(shape) * min(shape[-2:])


MATRIX_BATCHING = Batching(lambda rank, options: rank - 2, cost=_cubic_work)


def empty_matrices(A: Tensor, rows: int, columns: int) -> Tensor:
    """Column-major, with A's batch shape, dtype and device."""
    shape = (*A.shape[:-2], rows, columns)
    return A.new_empty_strided(shape, make_contiguous_strides_for(shape, row_major=False))


def shorter_side(A: Tensor) -> int:
    """Unlike `min`, this does not tie compiled code to tall or to wide matrices."""
    return torch.sym_min(*A.shape[-2:])
