"""`ormqr` and `householder_product` on tensors: Q, given as reflectors, applied or formed."""

import math

import torch
from torch import Tensor

from qr_householder.copying import copy, with_aligned_columns
from qr_householder.reflector_blocks import apply_blocks, form_q
from qr_householder.tile_apply import apply_in_tiles
from qr_householder.tuning import PANEL, Tuning
from qr_householder.unpacking import unpack
from registry import Hardware
from registry.batched import Batched, Recipe
from registry.launch import Matrices, Plan


def apply_q(
    plan: Plan,
    packed: Matrices,
    tau: Matrices,
    source: Matrices | None,
    target: Matrices,
    tuning: Tuning,
    transposed: bool = False,
) -> None:
    """target = Q source or Q' source, which may be in place. No source stands for the identity."""
    if packed.rows <= tuning.tallest_applied:
        apply_in_tiles(plan, packed, tau, source, target, transposed)
        return
    tuning = tuning.for_given(packed.batch, packed.rows, tau.rows, target.columns)
    blocks = unpack(plan, packed, tau, tuning)
    # Here a pass over the matrix applies a block of reflectors, and not a panel.
    work = with_aligned_columns(plan, target, tau.rows * PANEL // tuning.widest_block, tuning)
    if source:
        apply_blocks(plan, blocks, work, tuning, transposed, source)
    else:
        form_q(plan, blocks, work, tuning)
    copy(plan, work, target)


@Batched
def batched_ormqr(
    hardware: Hardware,
    shape: tuple[int, ...],
    dtype: torch.dtype,
    result: tuple[int, int],
    left: bool,
    transpose: bool,
    tuning: Tuning | None = None,
) -> Recipe:
    """The inputs are A, tau as a column and, unless it is the identity, the matrix to multiply."""
    chosen = tuning or Tuning.of(hardware, dtype, "full", 0)

    def steps(plan: Plan, packed: Matrices, tau: Matrices, *views: Matrices) -> None:
        # C Q = (Q'C')'.
        *sources, target = (view if left else view.transposed() for view in views)
        apply_q(plan, packed, tau, next(iter(sources), None), target, chosen, transpose == left)

    entries = 2 * math.prod(shape) + shape[0] * math.prod(result)
    limit = chosen.workspace_limit(entries * dtype.itemsize)
    return Recipe([(result, dtype)], steps, limit)


def householder_product(A: Tensor, tau: Tensor, *, tuning: Tuning | None = None) -> Tensor:
    """As `torch.linalg.householder_product`. See `geqrf` for `tuning`."""
    if not tau.numel():
        return torch.linalg.householder_product(A, tau)
    return batched_ormqr(A, A.shape[-2:], True, False, tuning, others=(tau[..., None],))[0]


def ormqr(
    A: Tensor,
    tau: Tensor,
    other: Tensor,
    left: bool = True,
    transpose: bool = False,
    *,
    tuning: Tuning | None = None,
) -> Tensor:
    """As `torch.ormqr`. See `geqrf` for `tuning`."""
    if not (tau.numel() and other.numel()):
        return other.mT.clone(memory_format=torch.contiguous_format).mT
    others = (tau[..., None], other)
    return batched_ormqr(A, other.shape[-2:], left, transpose, tuning, others=others)[0]
