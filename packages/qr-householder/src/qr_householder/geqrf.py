"""`geqrf` on tensors: allocates the results and replays the plan for their shape."""

import functools
import math
from collections.abc import Callable

import torch
import triton

from qr_householder.blocked import factor
from qr_householder.tuning import Tuning
from registry.hardware import Hardware, describe
from registry.launch import Matrices, Plan, Replay
from registry.launch.arguments import VECTOR_BYTES

_CACHED_SHAPES = 256


def geqrf(
    A: torch.Tensor, *, precision: str = "full", tuning: Tuning | None = None
) -> torch.return_types.geqrf:
    """QR of float32 matrices, in LAPACK's format. Every `precision` gets full accuracy.

    `tuning` replaces the launch parameters, which lets a test reach any path at a small size.
    """
    if A.is_neg():
        A = A.resolve_neg()
    aligned = A.data_ptr() % VECTOR_BYTES == 0
    return _prepare(A.shape, A.stride(), aligned, A.device, tuning)(A)


def plan_geqrf(
    hardware: Hardware,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    aligned: bool = True,
    tuning: Tuning | None = None,
) -> Plan:
    """The plan for a (batch, m, n) input, to be run on (A, packed, tau)."""
    tuning = tuning or Tuning(hardware)
    batch, m, n = shape
    allowed = tuning.workspace_limit(input_bytes=batch * m * n * torch.float32.itemsize)
    at_once = batch
    while True:
        plan = Plan(hardware)
        source = Matrices(plan.tensor(torch.float32, aligned=aligned), *shape, *strides)
        packed = Matrices.column_major(plan.tensor(torch.float32), batch, m, n)
        tau = Matrices.column_major(plan.tensor(torch.float32), batch, min(m, n), 1)
        for first in range(0, batch, at_once):
            a, out, taus = (x.part(first, at_once) for x in (source, packed, tau))
            factor(plan, a, out, taus, tuning)
        if plan.workspace_bytes <= allowed or at_once == 1:
            return plan
        at_once = triton.cdiv(at_once, triton.cdiv(plan.workspace_bytes, allowed))


@functools.lru_cache(_CACHED_SHAPES)
def _prepare(
    shape: torch.Size,
    strides: tuple[int, ...],
    aligned: bool,
    device: torch.device,
    tuning: Tuning | None,
) -> Callable[[torch.Tensor], torch.return_types.geqrf]:
    *batch, m, n = shape
    tau_shape = (*batch, min(m, n))
    packed_strides = torch.empty(*batch, n, m, device="meta").mT.stride()
    flat_shape = (math.prod(batch), m, n)
    replay = None
    if shape.numel():
        try:
            flat = torch.empty_strided(shape, strides, device="meta").view(flat_shape)
        except RuntimeError:  # The batch dimensions have no common stride.
            return lambda A: geqrf(A.contiguous(), tuning=tuning)
        plan = plan_geqrf(describe(device), flat_shape, flat.stride(), aligned, tuning)
        replay = Replay(plan, device)
    result = torch.return_types.geqrf

    def run(A: torch.Tensor) -> torch.return_types.geqrf:
        packed, tau = A.new_empty_strided(shape, packed_strides), A.new_empty(tau_shape)
        if replay:
            replay(A, packed, tau)
        return result((packed, tau))

    return run
