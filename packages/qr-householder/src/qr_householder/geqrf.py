"""`geqrf` on tensors."""

import functools
import math

import torch

from qr_householder.blocked import factor
from qr_householder.tuning import Tuning
from registry import Hardware
from registry.batched import Batched, Recipe


@Batched
def batched_geqrf(
    hardware: Hardware, shape: tuple[int, ...], dtype: torch.dtype, tuning: Tuning | None = None
) -> Recipe:
    tuning = tuning or Tuning(hardware)
    _, m, n = shape
    return Recipe(
        [((m, n), dtype), ((min(m, n),), dtype)],
        functools.partial(factor, tuning=tuning),
        tuning.workspace_limit(math.prod(shape) * dtype.itemsize),
    )


def geqrf(
    A: torch.Tensor, *, precision: str = "full", tuning: Tuning | None = None
) -> torch.return_types.geqrf:
    """QR of float32 matrices, in LAPACK's format. Every `precision` gets full accuracy.

    `tuning` replaces the launch parameters, which lets a test reach any path at a small size.
    """
    packed, tau = batched_geqrf(A, tuning)
    return torch.return_types.geqrf((packed, tau))
