"""An example plugin. A matrix of one row is already triangular, so its QR is a copy."""

import torch

from registry import Implementation, Problem, hookimpl


def geqrf(A: torch.Tensor, *, precision: str = "full") -> torch.return_types.geqrf:
    packed = A.mT.clone(memory_format=torch.contiguous_format).mT
    return torch.return_types.geqrf((packed, A.new_zeros(A.shape[:-1])))


def can_run(problem: Problem) -> str | None:
    rows, columns = problem.shape[-2:]
    if rows != 1 or columns == 0:
        return f"takes one non-empty row, not {rows} x {columns}"
    if problem.dtype.is_complex:
        return "takes real input only"
    return None


@hookimpl
def kernel_implementations() -> list[Implementation]:
    return [Implementation("geqrf", "qr-one-row", lambda: geqrf, can_run, priority=10)]
