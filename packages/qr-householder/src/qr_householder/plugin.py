"""What this package offers the registry, and when."""

import math

import torch

from qr_householder.tuning import FLOAT64_TENSOR_CORES
from registry import Implementation, Problem, hookimpl
from registry.conditions import needs_dtype, slow_when_interpreted
from registry.records import lazily

_MODULES = {"geqrf": "geqrf", "qr": "qr", "householder_product": "ormqr", "ormqr": "ormqr"}


def needs_products(problem: Problem) -> str | None:
    """For `can_run`: the hardware has our matrix products in this dtype."""
    if reason := needs_dtype(problem, (torch.float32, torch.float64)):
        return reason
    hardware = problem.hardware
    if problem.dtype == torch.float64 and hardware.capability not in FLOAT64_TENSOR_CORES:
        if not hardware.interpreted:
            return "Triton has float64 tensor-core products only for sm_80 and sm_90"
    return None


def _geqrf_should_run(problem: Problem) -> str | None:
    *batch, m, n = problem.shape
    if math.prod(batch) == 1 and n <= 3 and 2**15 // problem.dtype.itemsize < m < 2**17:
        return "torch needs fewer launches for one matrix this thin"
    return slow_when_interpreted(problem)


@hookimpl
def kernel_implementations() -> list[Implementation]:
    return [
        Implementation(
            op,
            "qr-householder",
            lazily(f"qr_householder.{module}", op),
            needs_products,
            _geqrf_should_run if op == "geqrf" else slow_when_interpreted,
        )
        for op, module in _MODULES.items()
    ]
