"""The one launch: read a triangle, diagonalise, sort, write."""

import torch
import triton
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from eigh_jacobi.rotations import diagonalise
from eigh_jacobi.tuning import Tile, choose_tile
from registry import Hardware
from registry.batched import Batched, Recipe
from registry.launch import Matrices, Plan
from registry.launch.device import load, store
from registry.ops.eigh import NOT_FINITE, EighEx, Request
from registry.registers import coalesced, indices, pick

_NOT_FINITE = gl.constexpr(NOT_FINITE)


@Batched
def batched_eigh(
    hardware: Hardware,
    shape: tuple[int, ...],
    dtype: torch.dtype,
    request: Request,
    tile: Tile | None = None,
) -> Recipe:
    batch, n, _ = shape
    chosen = tile or choose_tile(hardware, batch, n)

    def steps(plan: Plan, a: Matrices, values: Matrices, vectors: Matrices, info: Matrices) -> None:
        plan.launch(
            _solve,
            triton.cdiv(batch, chosen.matrices),
            a if request.lower else a.transposed(),
            *(values, vectors if request.vectors else None, info, request.first),
            **chosen.parameters,
        )

    return Recipe(request.results(n, dtype), steps)


def solve(A: torch.Tensor, request: Request, tile: Tile | None = None) -> EighEx:
    return EighEx(*batched_eigh(A, request, tile))


@gluon.jit
def _solve(
    source: Matrices,
    values: Matrices,
    vectors: Matrices,
    info: Matrices,
    first: gl.tensor,
    SHAPE: gl.constexpr,
    LANES: gl.constexpr,
    WARPS: gl.constexpr,
    USED: gl.constexpr,
) -> None:
    LAYOUT: gl.constexpr = coalesced(SHAPE, 1, gl.num_warps())
    matrix = gl.program_id(0).to(gl.int64) * SHAPE[0] + indices(SHAPE, 0, LAYOUT)
    row, column = indices(SHAPE, 1, LAYOUT), indices(SHAPE, 2, LAYOUT)
    exists = matrix < source.batch
    a = load(source, matrix, gl.maximum(row, column), gl.minimum(row, column), exists)
    bad = gl.where(gl.abs(a) < float("inf"), 0, 1)
    not_finite = gl.max(gl.max(bad, 1, keep_dims=True), 2, keep_dims=True) > 0
    a, v, failed = diagonalise(gl.where(not_finite, 0.0, a), LANES, WARPS, USED)

    own, others = pick(a, row == column, 1), pick(a, row == column, 2)
    before = (others < own) | ((others == own) & (row < column))
    place = gl.sum((before & (row < source.rows)).to(gl.int32), 1, keep_dims=True) - first
    wanted = exists & (column < source.rows) & (place >= 0)
    failed |= not_finite
    store(values, matrix, place, 0, gl.where(failed, float("nan"), own), wanted)
    if vectors is not None:
        store(vectors, matrix, row, place, gl.where(failed, float("nan"), v), wanted)
    store(info, matrix, 0, 0, gl.where(not_finite, _NOT_FINITE, failed.to(gl.int32)), exists)
