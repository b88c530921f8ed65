"""`geqrf` on tensors."""

import functools
import math

import torch

from qr_householder.blocked import factor
from qr_householder.copying import copy, with_aligned_columns
from qr_householder.tuning import Tuning
from registry import Hardware
from registry.batched import Batched, Recipe
from registry.launch import Matrices, Plan


def _steps(tuning: Tuning, plan: Plan, a: Matrices, packed: Matrices, tau: Matrices) -> None:
    work = with_aligned_columns(plan, packed, tau.rows, tuning)
    factor(plan, a, work, tau, tuning)
    copy(plan, work, packed)


@Batched
def batched_geqrf(
    hardware: Hardware,
    shape: tuple[int, ...],
    dtype: torch.dtype,
    precision: str = "full",
    tuning: Tuning | None = None,
) -> Recipe:
    _, m, n = shape
    tuning = tuning or Tuning.of(hardware, dtype, precision, m)
    return Recipe(
        [((m, n), dtype), ((min(m, n),), dtype)],
        functools.partial(_steps, tuning),
        tuning.workspace_limit(math.prod(shape) * dtype.itemsize),
    )


def geqrf(
    A: torch.Tensor, *, precision: str = "full", tuning: Tuning | None = None
) -> torch.return_types.geqrf:
    """QR in LAPACK's format.

    `tuning` replaces the launch parameters, which lets a test reach any path at a small size.
    """
    packed, tau = batched_geqrf(A, precision, tuning)
    return torch.return_types.geqrf((packed, tau))
