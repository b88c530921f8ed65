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
from registry.launch.device import store
from registry.ops.eigh import NOT_FINITE, EighEx, Request
from registry.parts import choose, load_parts, only, store_parts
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
    chosen = tile or choose_tile(hardware, batch, n, dtype)

    def steps(plan: Plan, a: Matrices, values: Matrices, vectors: Matrices, info: Matrices) -> None:
        plan.launch(
            _solve,
            triton.cdiv(batch, chosen.matrices),
            (a if request.lower else a.transposed()).parts(),
            *(values, vectors.parts() if request.vectors else None, info),
            *(int(request.lower), request.first),
            **chosen.parameters,
        )

    return Recipe(request.results(n, dtype), steps)


def solve(A: torch.Tensor, request: Request, tile: Tile | None = None) -> EighEx:
    return EighEx(*batched_eigh(A, request, tile))


@gluon.jit
def _solve(
    source: gl.tuple,
    values: Matrices,
    vectors: gl.tuple,
    info: Matrices,
    lower: gl.tensor,
    first: gl.tensor,
    SHAPE: gl.constexpr,
    LANES: gl.constexpr,
    WARPS: gl.constexpr,
    USED: gl.constexpr,
) -> None:
    LAYOUT: gl.constexpr = coalesced(SHAPE, 1, gl.num_warps())
    matrix = gl.program_id(0).to(gl.int64) * SHAPE[0] + indices(SHAPE, 0, LAYOUT)
    row, column = indices(SHAPE, 1, LAYOUT), indices(SHAPE, 2, LAYOUT)
    exists, n = matrix < source[0].batch, source[0].rows
    a = load_parts(source, matrix, gl.maximum(row, column), gl.minimum(row, column), exists)
    is_finite = gl.abs(a[0]) < float("inf")
    if len(a) == 2:
        imaginary = gl.where((row > column) == (lower != 0), a[1], -a[1])
        a = (a[0], gl.where(row == column, 0.0, imaginary))
        is_finite &= gl.abs(a[1]) < float("inf")
    not_finite = gl.max(gl.max(gl.where(is_finite, 0, 1), 1, keep_dims=True), 2, keep_dims=True) > 0
    a, v, failed = diagonalise(only(~not_finite, a), LANES, WARPS, USED)

    own, others = pick(a, row == column, 1), pick(a, row == column, 2)
    before = (others < own) | ((others == own) & (row < column))
    place = gl.sum((before & (row < n)).to(gl.int32), 1, keep_dims=True) - first
    wanted = exists & (column < n) & (place >= 0)
    failed |= not_finite
    store(values, matrix, place, 0, gl.where(failed, float("nan"), own), wanted)
    if vectors is not None:
        v = choose(~failed, v, (float("nan"), float("nan")))
        store_parts(vectors, matrix, row, place, v, wanted)
    store(info, matrix, 0, 0, gl.where(not_finite, _NOT_FINITE, failed.to(gl.int32)), exists)
