"""The pipeline: dense to tridiagonal, its eigenpairs, and the way back."""

import math
from collections.abc import Callable, Iterator

import torch
import triton

from eigh_twostage import back_transform
from eigh_twostage.band_reduction import reduce_to_band
from eigh_twostage.bisection import bisect
from eigh_twostage.bulge_chase import chase
from eigh_twostage.direct import tridiagonalise, undo_tridiagonalisation
from eigh_twostage.divide_conquer import divide_and_conquer
from eigh_twostage.normalise import SCALING_ROWS, normalise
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

    def steps(plan: Plan, A: Matrices, values: Matrices, vectors: Matrices, info: Matrices) -> None:
        scaling = plan.allocate(torch.float64, A.batch, SCALING_ROWS, 1)
        tridiagonal = plan.allocate(chosen.dtype, A.batch, n, 2)

        def normalised(size: int, upper: int) -> Matrices:
            a = plan.allocate(dtype, A.batch, size, size)
            normalise(plan, A, a, scaling, info, request.lower, upper)
            finished("normalise", plan)
            return a

        def solve_tridiagonal(real: Matrices | None) -> None:
            problem = plan, tridiagonal, scaling, info, values
            if real:
                divide_and_conquer(*problem, real, request.first, chosen)
            else:
                bisect(*problem, request.first, chosen)

        route = _in_one_stage if chosen.direct and n <= LARGEST_DIRECT[dtype] else _in_two_stages
        wanted = vectors if request.vectors else None
        for stage in route(plan, normalised, tridiagonal, solve_tridiagonal, wanted, chosen):
            finished(stage, plan)

    limit = chosen.workspace_limit(math.prod(shape) * dtype.itemsize)
    return Recipe(request.results(n, dtype), steps, limit)


def _in_one_stage(
    plan: Plan,
    normalised: Callable[[int, int], Matrices],
    tridiagonal: Matrices,
    solve_tridiagonal: Callable[[Matrices | None], None],
    vectors: Matrices | None,
    tuning: Tuning,
) -> Iterator[str]:
    """Plans the stages, and yields the name of each."""
    a = normalised(tridiagonal.rows, tridiagonal.rows)
    tau = plan.allocate(a.data.dtype, a.batch, a.rows, 1)
    tridiagonalise(plan, a, tridiagonal, vectors and tau, tuning)
    yield "dense to tridiagonal"
    real = vectors
    if vectors and vectors.data.dtype.is_complex:
        real = plan.allocate(tuning.dtype, a.batch, vectors.rows, vectors.columns)
    solve_tridiagonal(real)
    yield "tridiagonal eigenproblem"
    if vectors and real:
        undo_tridiagonalisation(plan, a, tau, real, vectors)
        yield "back through the reflectors"


def _in_two_stages(
    plan: Plan,
    normalised: Callable[[int, int], Matrices],
    tridiagonal: Matrices,
    solve_tridiagonal: Callable[[Matrices | None], None],
    vectors: Matrices | None,
    tuning: Tuning,
) -> Iterator[str]:
    batch, n = tridiagonal.batch, tridiagonal.rows
    # Rows and columns of zeros stay zero in every stage.
    padded = BAND * triton.cdiv(n, BAND)
    blocks = (
        allocate_blocks(plan, batch, padded - BAND, padded - BAND, tuning.qr) if vectors else []
    )
    log = plan.allocate(tuning.dtype, batch, padded, n) if vectors else None
    with plan.scope():
        a = normalised(padded, 2 * BAND)
        reduce_to_band(plan, a, blocks, tuning)
        yield "dense to band"
        chase(plan, a, tridiagonal, log, tuning)
        yield "bulge chase"
    if not (vectors and log):
        solve_tridiagonal(None)
        yield "tridiagonal eigenproblem"
        return
    tiles = back_transform.allocate_tiles(plan, log, tuning)
    plan.concurrently(
        lambda: solve_tridiagonal(vectors),
        lambda: back_transform.prepare(plan, log, tiles, blocks, tuning),
    )
    yield "tridiagonal eigenproblem, beside forming the tiles"
    back_transform.undo_chase(plan, tiles, vectors, tuning)
    yield "back through the chase"
    back_transform.undo_band_reduction(plan, blocks, vectors, tuning)
    yield "back through the band"
