"""Householder tridiagonalisation with one or two launches for each column.

Reflector k gives A -= v w* + w v*, with p = tau A v and w = p - (tau v* p / 2) v. The next column's
pass over the lower triangle applies that on its way.

Few and short columns wait on launches, not on memory. Then each program does the whole `step` for
itself, and goes on to the pass over some whole columns.
"""

import math
from typing import NamedTuple

import triton

from eigh_twostage.streamed.products import mirror, update_and_multiply
from eigh_twostage.streamed.step import WARPS, step
from eigh_twostage.streamed.table import SHARES, SUM_COLUMNS
from eigh_twostage.tuning import Tuning
from registry.launch import Matrices, Plan

_OWN_COLUMNS = 8


class Reflectors(NamedTuple):
    """Q, as real reflectors in LAPACK's format, and the parts of D."""

    v: Matrices | None
    tau: Matrices
    phases: tuple[Matrices, ...]

    @classmethod
    def allocate(cls, plan: Plan, batch: int, n: int, keep: bool, tuning: Tuning) -> "Reflectors":
        v = plan.allocate(tuning.dtype, batch, 2 * n, 2 * n) if keep else None
        tau = plan.allocate(tuning.dtype, batch, 2 * n, 1)
        return cls(v, tau, allocate_parts(plan, batch, n, 1, tuning))


def allocate_parts(
    plan: Plan, batch: int, rows: int, columns: int, tuning: Tuning
) -> tuple[Matrices, ...]:
    """Complex matrices whose parts lie apart, so that each can be read in vectors."""
    return tuple(plan.allocate(tuning.dtype, batch, rows, columns) for _ in range(2))


def reduce_streamed(
    plan: Plan,
    a: tuple[Matrices, ...],
    tridiagonal: Matrices,
    reflectors: Reflectors,
    tuning: Tuning,
) -> None:
    """Destroys `a`, whose lower triangle is padded with zeros to whole tiles."""
    batch, n, size = tridiagonal.batch, tridiagonal.rows, a[0].rows
    tile, fused = tuning.streamed_tile(n), tuning.first_fused(batch, n)
    tiles, results = size // tile, (tridiagonal, *reflectors)
    with plan.scope():
        table = allocate_parts(plan, batch, size, SHARES.value + tiles + 1, tuning)
        sums = plan.allocate(tuning.dtype, batch, tiles * (tiles + 1), SUM_COLUMNS)
        rows = tuning.step_rows(batch, n)
        for k in range(fused and min(fused + 1, n)):
            blocks = triton.cdiv(size - k // tile * tile, rows)
            work = k, 0, blocks, tile, rows, 0
            plan.launch(step, batch * blocks, a, table, sums, *results, *work, num_warps=WARPS)
            count = math.comb(tiles - (k + 1) // tile + 1, 2)
            arguments = a, table, sums, k, count, tile
            plan.launch(update_and_multiply, batch * count, *arguments, **tuning.streamed_pass(n))
        if fused < n:
            rest = tuple(part.block(fused, fused) for part in a)
            plan.launch(mirror, batch * (rest[0].rows // 32) ** 2, rest, 32)
        for k in range(fused, n):
            rows = max(triton.next_power_of_2(size - k // tile * tile), 256)
            strips = triton.cdiv(n - k, _OWN_COLUMNS)
            work = k, fused, strips, tile, rows, _OWN_COLUMNS
            plan.launch(step, batch * strips, a, table, None, *results, *work, num_warps=WARPS)
