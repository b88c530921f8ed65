"""Contracts of the QR family."""

import torch

from registry.records import Op

PRECISIONS = ("full", "fast")
_DTYPES = frozenset({torch.float32, torch.float64, torch.complex64, torch.complex128})


def _bind_geqrf(
    A: torch.Tensor, *, precision: str = "full"
) -> tuple[torch.Tensor, tuple[tuple[str, str]]]:
    if not isinstance(A, torch.Tensor):
        raise TypeError(f"geqrf: A must be a Tensor, not {type(A).__name__}")
    if A.ndim < 2:
        raise RuntimeError(f"geqrf: A must have at least 2 dimensions, but has {A.ndim}")
    if A.dtype not in _DTYPES:
        raise NotImplementedError(
            f"geqrf: A must be float32, float64, complex64 or complex128, not {A.dtype}"
        )
    if precision not in PRECISIONS:
        raise ValueError(f"geqrf: precision must be 'full' or 'fast', not {precision!r}")
    return A, (("precision", precision),)


def _torch_geqrf(A: torch.Tensor, *, precision: str = "full") -> torch.return_types.geqrf:
    return torch.geqrf(A)


GEQRF = Op("geqrf", _bind_geqrf, _torch_geqrf)
