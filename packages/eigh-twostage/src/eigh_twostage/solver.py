"""The pipeline: dense to band to tridiagonal, its eigenpairs, and the way back."""

import math
from collections.abc import Callable

import torch
import triton

from eigh_twostage.back_transform import undo_band_reduction, undo_chase
from eigh_twostage.band_reduction import reduce_to_band
from eigh_twostage.bisection import bisect
from eigh_twostage.bulge_chase import chase
from eigh_twostage.divide_conquer import divide_and_conquer
from eigh_twostage.normalise import normalise
from eigh_twostage.tuning import BAND, Tuning
from qr_householder.reflector_blocks import allocate_blocks
from registry import Hardware
from registry.batched import Batched, Recipe
from registry.launch import Matrices, Plan
from registry.ops.eigh import EighEx, Request


def solve(A: torch.Tensor, request: Request, tuning: Tuning | None = None) -> EighEx:
    """`tuning` replaces the launch parameters, which lets a test reach any path at a small size."""
    return EighEx(*batched_eigh(A, request, tuning))


@Batched
def batched_eigh(
    hardware: Hardware,
    shape: tuple[int, ...],
    dtype: torch.dtype,
    request: Request,
    tuning: Tuning | None = None,
    finished: Callable[[str, Plan], object] = lambda stage, plan: None,
) -> Recipe:
    """`finished` hears of each stage as it is planned, so that a benchmark can time them apart."""
    chosen = tuning or Tuning(hardware)
    qr = chosen.qr
    n = shape[-1]
    # Rows and columns of zeros stay zero in every stage.
    padded = BAND * triton.cdiv(n, BAND)

    def steps(plan: Plan, A: Matrices, values: Matrices, vectors: Matrices, info: Matrices) -> None:
        scaling = plan.allocate(torch.float64, A.batch, 2, 1)
        tridiagonal = plan.allocate(dtype, A.batch, n, 2)
        reflectors, log = [], None
        if request.vectors:
            reflectors = allocate_blocks(plan, A.batch, padded - BAND, padded - BAND, qr)
            log = plan.allocate(dtype, A.batch, padded, n)
        with plan.scope():
            work = plan.allocate(dtype, A.batch, padded, padded)
            normalise(plan, A if request.lower else A.transposed(), work, scaling, info)
            finished("normalise", plan)
            reduce_to_band(plan, work, reflectors, qr)
            finished("dense to band", plan)
            chase(plan, work, tridiagonal, log, chosen)
            finished("bulge chase", plan)
        if log is None:
            bisect(plan, tridiagonal, scaling, info, values, request.first, chosen)
            finished("bisection", plan)
            return
        divide_and_conquer(plan, tridiagonal, scaling, info, values, vectors, request.first, chosen)
        finished("divide and conquer", plan)
        undo_chase(plan, log, vectors)
        finished("back through the chase", plan)
        undo_band_reduction(plan, reflectors, vectors, qr)
        finished("back through the band", plan)

    limit = chosen.workspace_limit(math.prod(shape) * dtype.itemsize)
    return Recipe(request.results(n, dtype), steps, limit)
