"""`qr` on tensors: factor, keep the triangle, and form Q from the same block reflectors."""

import dataclasses
import functools

import torch

from qr_householder.blocked import factor
from qr_householder.copying import aligned_rows, copy, with_aligned_columns
from qr_householder.reflector_blocks import allocate_blocks, form_q
from qr_householder.tile_apply import apply_in_tiles
from qr_householder.tile_qr import factor_tile
from qr_householder.tuning import Tuning
from qr_householder.unit_columns import restore_unit_columns
from registry import Hardware
from registry.batched import Batched, Recipe
from registry.launch import Matrices, Plan
from registry.ops.qr import QR


def _steps(tuning: Tuning, plan: Plan, a: Matrices, r: Matrices, q: Matrices | None = None) -> None:
    batch, m, n, dtype = a.batch, a.rows, a.columns, a.data.dtype
    tau = plan.allocate(dtype, batch, min(m, n), 1)
    if q and m > tuning.tallest_applied:
        blocks = allocate_blocks(plan, batch, m, tau.rows, tuning)
        work = with_aligned_columns(plan, r if n >= m else q, tau.rows, tuning)
        factor(plan, a, work.block(0, 0, columns=n), tau, tuning, blocks)
        copy(plan, work, r, below=False)
        formed = q if work == r else work.block(0, 0, columns=q.columns)
        # One product instead of three would cost Q its orthogonality.
        form_q(plan, blocks, formed, dataclasses.replace(tuning, fast=False))
        if dtype == torch.float32:
            restore_unit_columns(plan, formed)
        copy(plan, formed, q)
        return
    packed = plan.allocate(dtype, batch, aligned_rows(m, dtype, tau.rows, tuning), n)
    if tile := tuning.whole_tile(batch, m, n):
        factor_tile(plan, a, packed, tau, tile, r=r)
    else:
        factor(plan, a, packed, tau, tuning)
        copy(plan, packed, r, below=False)
    if q:
        apply_in_tiles(plan, packed, tau, None, q)


@Batched
def batched_qr(
    hardware: Hardware,
    shape: tuple[int, ...],
    dtype: torch.dtype,
    mode: str,
    precision: str = "full",
    tuning: Tuning | None = None,
) -> Recipe:
    batch, m, n = shape
    tuning = tuning or Tuning.of(hardware, dtype, precision, m)
    inner = m if mode == "complete" else min(m, n)
    return Recipe(
        [((inner, n), dtype)] + [((m, inner), dtype)] * (mode != "r"),
        functools.partial(_steps, tuning),
        tuning.workspace_limit(2 * batch * m * max(n, inner) * dtype.itemsize),
    )


def qr(
    A: torch.Tensor, mode: str = "reduced", *, precision: str = "full", tuning: Tuning | None = None
) -> tuple[torch.Tensor, torch.Tensor]:
    """As `torch.linalg.qr`. See `geqrf` for `tuning`."""
    if not A.numel():
        return torch.linalg.qr(A, mode)
    R, *Q = batched_qr(A, mode, precision, tuning)
    return QR((Q[0] if Q else A.new_empty(0), R))
