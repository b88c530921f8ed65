"""Householder tridiagonalisation with one or two launches for each column.

Step k is A -= v w* + w v*, with p = tau A v and w = p - (tau v* p / 2) v. It is put off until step
k + 1 forms its own A v, so each column costs one pass over the lower triangle.

A few small matrices wait on launches, not on memory. Then each program forms the reflector for
itself, and goes on to the pass over some whole columns.
"""

from typing import NamedTuple

import triton

from eigh_twostage.streamed.products import SHARES, add_shares, update_and_multiply
from eigh_twostage.streamed.step import step
from eigh_twostage.tuning import Tuning
from registry.launch import Matrices, Plan

_OWN_COLUMNS = 8


class Reflectors(NamedTuple):
    """Q, as real reflectors in LAPACK's format, and the parts of D. Both skip the first row."""

    v: Matrices | None
    tau: Matrices
    phases: tuple[Matrices, ...]

    @classmethod
    def allocate(cls, plan: Plan, batch: int, n: int, keep: bool, tuning: Tuning) -> "Reflectors":
        v = plan.allocate(tuning.dtype, batch, 2 * n - 2, 2 * n - 2) if keep else None
        tau = plan.allocate(tuning.dtype, batch, 2 * n - 2, 1)
        return cls(v, tau, planes(plan, batch, n - 1, 1, tuning))


def planes(plan: Plan, batch: int, rows: int, columns: int, tuning: Tuning) -> tuple[Matrices, ...]:
    """Complex matrices whose parts lie apart, so that each can be read in vectors."""
    return tuple(plan.allocate(tuning.dtype, batch, rows, columns) for _ in range(2))


def reduce_streamed(
    plan: Plan,
    a: tuple[Matrices, ...],
    tridiagonal: Matrices,
    reflectors: Reflectors,
    tuning: Tuning,
) -> None:
    """Overwrites `a`, which is padded with zeros to whole tiles.

    It needs both triangles if `tuning.fuses_columns`, and otherwise the lower one.
    """
    batch, n, size = tridiagonal.batch, tridiagonal.rows, a[0].rows
    tile = tuning.streamed_tile(n)
    tiles, tiling = size // tile, {"TILE": tile, "num_warps": tile**2 // 512}
    own = _OWN_COLUMNS if tuning.fuses_columns(batch, n) else 0
    with plan.scope():
        table = planes(plan, batch, size, SHARES.value + tiles + 1, tuning)
        first = shares = 0  # Where the last pass left its shares of A v.
        for k in range(n):
            rows = max(triton.next_power_of_2(size - k // tile * tile), 256)
            strips = triton.cdiv(n - k, own) if own else 1
            sizes = {"TILE": tile, "ROWS": rows, "OWN": own, "num_warps": 8 if rows <= 1024 else 16}
            results = tridiagonal, *reflectors
            plan.launch(step, batch * strips, a, table, *results, k, first, shares, strips, **sizes)
            if own or k == n - 1:
                first, shares = k % 2, 1
                continue
            first = (k + 1) // tile
            count, shares = (tiles - first) * (tiles - first + 1) // 2, tiles - first + 1
            plan.launch(update_and_multiply, batch * count, a, table, first, count, k % 2, **tiling)
            if rows > tuning.longest_unsummed:
                plan.launch(add_shares, batch * (tiles - first), table, first, **tiling)
                shares = 1
