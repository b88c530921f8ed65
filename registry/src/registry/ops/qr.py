"""Contracts of the QR family."""

import torch

from registry.autograd import NOT_DIFFERENTIABLE
from registry.ops.checks import check_factorisation
from registry.records import Op


def _bind_geqrf(
    A: torch.Tensor, *, precision: str = "full"
) -> tuple[torch.Tensor, tuple[tuple[str, str]]]:
    check_factorisation("geqrf", A, precision)
    return A, (("precision", precision),)


def _torch_geqrf(A: torch.Tensor, *, precision: str = "full") -> torch.return_types.geqrf:
    return torch.geqrf(A)


OPS = (Op("geqrf", _bind_geqrf, _torch_geqrf, NOT_DIFFERENTIABLE),)
