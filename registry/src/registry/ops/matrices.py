"""What the factorisations' contracts share: batches of matrices, and column-major results."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch._prims_common import make_contiguous_strides_for

from registry.records import Batching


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
