"""The pipeline: dense to tridiagonal, its eigenpairs, and the way back."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
import triton

from eigh_twostage import back_transform
from eigh_twostage.band_reduction import reduce_to_band
from eigh_twostage.bisection import bisect
from eigh_twostage.bulge_chase import chase
from eigh_twostage.direct import tridiagonalise, undo_tridiagonalisation
from eigh_twostage.divide_conquer import divide_and_conquer
from eigh_twostage.normalise import SCALING_ROWS, normalise
from eigh_twostage.streamed import Reflectors, allocate_parts, reduce_streamed, undo_streamed
from eigh_twostage.tuning import BAND, LARGEST_DIRECT, Tuning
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
    n = shape[-1]
    chosen = tuning or Tuning.of(hardware, dtype, request.precision, n)
    route = _streamed if dtype.is_complex else _in_two_stages
    if chosen.direct and n <= LARGEST_DIRECT[dtype]:
        route = _in_one_stage

    def steps(plan: Plan, A: Matrices, values: Matrices, vectors: Matrices, info: Matrices) -> None:
        scaling = plan.allocate(torch.float64, A.batch, SCALING_ROWS, 1)
        tridiagonal = plan.allocate(chosen.dtype, A.batch, n, 2)
        work = _Work(plan, chosen, request, A, scaling, tridiagonal, values, info)
        for stage in route(work, vectors if request.vectors else None):
            finished(stage, plan)

    limit = chosen.workspace_limit(math.prod(shape) * dtype.itemsize)
    return Recipe(request.results(n, dtype), steps, limit)


class _Work(NamedTuple):
    """What the routes share."""

    plan: Plan
    tuning: Tuning
    request: Request
    A: Matrices
    scaling: Matrices
    tridiagonal: Matrices
    values: Matrices
    info: Matrices

    def normalised(self, size: int, superdiagonals: int) -> Matrices:
        a = self.plan.allocate(self.A.data.dtype, self.A.batch, size, size)
        self.normalise_into(a.parts(), superdiagonals)
        return a

    def normalise_into(self, a: tuple[Matrices, ...], superdiagonals: int) -> None:
        normalise(self.plan, self.A, a, self.scaling, self.info, self.request.lower, superdiagonals)

    def solve_tridiagonal(self, vectors: Matrices | None) -> None:
        problem = self.plan, self.tridiagonal, self.scaling, self.info, self.values
        if vectors:
            divide_and_conquer(*problem, vectors, self.request.first, self.tuning)
        else:
            bisect(*problem, self.request.first, self.tuning)


def _in_one_stage(work: _Work, vectors: Matrices | None) -> Iterator[str]:
    """Plans the stages, and yields the name of each."""
    plan, batch, n, dtype = work.plan, work.A.batch, work.A.rows, work.A.data.dtype
    a, tau = work.normalised(n, n), plan.allocate(dtype, batch, n, 1)
    yield "normalise"
    tridiagonalise(plan, a, work.tridiagonal, vectors and tau, work.tuning)
    yield "dense to tridiagonal"
    real = vectors
    if vectors and dtype.is_complex:
        real = plan.allocate(dtype.to_real(), batch, n, vectors.columns)
    work.solve_tridiagonal(real)
    yield "tridiagonal eigenproblem"
    if vectors and real:
        undo_tridiagonalisation(plan, a, tau, real, vectors)
        yield "back through the reflectors"


def _streamed(work: _Work, vectors: Matrices | None) -> Iterator[str]:
    plan, tuning, batch, n = work.plan, work.tuning, work.A.batch, work.A.rows
    tile = tuning.streamed_tile(n)
    padded = tile * triton.cdiv(n, tile)
    reflectors = Reflectors.allocate(plan, batch, n, bool(vectors), tuning)
    with plan.scope():
        a = allocate_parts(plan, batch, padded, padded, tuning)
        work.normalise_into(a, 0)
        yield "normalise"
        reduce_streamed(plan, a, work.tridiagonal, reflectors, tuning)
        yield "dense to tridiagonal"
    real = plan.allocate(tuning.dtype, batch, n, vectors.columns) if vectors else None
    work.solve_tridiagonal(real)
    yield "tridiagonal eigenproblem"
    if vectors and real:
        undo_streamed(plan, reflectors, real, vectors, tuning)
        yield "back through the reflectors"


def _in_two_stages(work: _Work, vectors: Matrices | None) -> Iterator[str]:
    plan, tuning, batch, n = work.plan, work.tuning, work.A.batch, work.A.rows
    # Rows and columns of zeros stay zero in every stage.
    padded = BAND * triton.cdiv(n, BAND)
    blocks = allocate_blocks(plan, batch, padded - BAND, padded - BAND if vectors else 0, tuning.qr)
    log = plan.allocate(tuning.dtype, batch, padded, n) if vectors else None
    with plan.scope():
        a = work.normalised(padded, 2 * BAND)
        yield "normalise"
        reduce_to_band(plan, a, blocks, tuning)
        yield "dense to band"
        chase(plan, a, work.tridiagonal, log, tuning)
        yield "bulge chase"
    if not (vectors and log):
        work.solve_tridiagonal(None)
        yield "tridiagonal eigenproblem"
        return
    tiles = back_transform.allocate_tiles(plan, log, tuning)
    plan.concurrently(
        lambda: work.solve_tridiagonal(vectors),
        lambda: back_transform.prepare(plan, log, tiles, blocks, tuning),
    )
    yield "divide and conquer, and the chase's tiles"
    back_transform.undo_chase(plan, tiles, vectors, tuning)
    yield "back through the chase"
    back_transform.undo_band_reduction(plan, blocks, vectors, tuning)
    yield "back through the band"
