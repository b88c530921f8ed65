"""Householder tridiagonalisation with two launches for each column.

Step k is A -= v w* + w v*, with p = tau A v and w = p - (tau v* p / 2) v. It is put off until step
k + 1 forms its own A v, so each column costs one pass over the lower triangle.
"""

from typing import NamedTuple

import triton
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from eigh_twostage.streamed.products import OLD_V, SHARES, V, W, add_shares, update_and_multiply
from eigh_twostage.tuning import Tuning
from qr_householder.reflector import in_lapack_format, reflect
from registry.floats import quotient
from registry.launch import Matrices, Plan
from registry.launch.device import follow_previous, load, store
from registry.parts import (
    choose,
    conjugate,
    load_parts,
    minus_product,
    only,
    scaled,
    store_parts,
    times,
)
from registry.registers import indices, pick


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
    """Overwrites the lower triangle of `a`, which is padded with zeros to whole tiles."""
    batch, n = tridiagonal.batch, tridiagonal.rows
    tile = tuning.streamed_tile(n)
    tiles, tiling = a[0].rows // tile, {"TILE": tile, "num_warps": tile**2 // 512}
    with plan.scope():
        table = planes(plan, batch, a[0].rows, SHARES.value + tiles + 1, tuning)
        shares = 0
        for k in range(n):
            top = k // tile * tile
            rows = max(triton.next_power_of_2(a[0].rows - top), 256)
            arguments = a, table, tridiagonal, *reflectors, k, top, k // tile, shares, rows
            plan.launch(_next_reflector, batch, *arguments, num_warps=min(rows // 32, 16))
            if k == n - 1:
                return
            first = (k + 1) // tile
            count, shares = (tiles - first) * (tiles - first + 1) // 2, tiles - first + 1
            # The passes go to and fro, so that each starts with what the last left in the cache.
            plan.launch(update_and_multiply, batch * count, a, table, first, count, k % 2, **tiling)
            if rows > tuning.longest_unsummed:
                plan.launch(add_shares, batch * (tiles - first), table, first, **tiling)
                shares = 1


@gluon.jit
def _sum_shares(
    table: gl.tuple, matrix: gl.tensor, row: gl.tensor, first: gl.tensor, count: gl.tensor
) -> gl.tuple:
    real = gl.zeros_like(row).to(table[0].data.dtype.element_ty)
    imaginary = real
    # Enough loads in flight to hide their latency.
    AT_ONCE: gl.constexpr = max(8 * 32 * gl.num_warps() // row.numel, 1)
    for start in range(0, count, AT_ONCE):
        for step in gl.static_range(AT_ONCE):
            share = load_parts(table, matrix, row, first + start + step, start + step < count)
            real, imaginary = real + share[0], imaginary + share[1]
    return real, imaginary


@gluon.jit
def _dot(x: gl.tuple, y: gl.tuple) -> gl.tensor:
    """The real part of x* y."""
    return gl.sum(times(conjugate(x), y)[0], 0, keep_dims=True)


@gluon.jit
def _polar(z: gl.tuple) -> gl.tuple:
    """|z| and z / |z|, or 0 and 1 if z is negligible."""
    length = gl.abs(reflect(gl.zeros_like(z[0]), times(conjugate(z), z)[0])[0])
    return length, choose(length != 0, [quotient(part, length) for part in z], (1.0, 0.0))


@gluon.jit
def _next_reflector(
    a: gl.tuple,
    table: gl.tuple,
    tridiagonal: Matrices,
    packed: Matrices,
    taus: Matrices,
    phases: gl.tuple,
    k: gl.tensor,
    top: gl.tensor,
    first_share: gl.tensor,
    shares: gl.tensor,
    ROWS: gl.constexpr,
    CHAINED: gl.constexpr,
) -> None:
    """Finishes the previous step's w, updates column k with it, and forms that column's v."""
    follow_previous(CHAINED)
    matrix = gl.program_id(0)
    LAYOUT: gl.constexpr = gl.BlockedLayout([1, 1], [32, 1], [gl.num_warps(), 1], [0, 1])
    row = top + indices((ROWS, 1), 0, LAYOUT)
    x = load_parts(a, matrix, row, k, row >= k)
    v = load_parts(table, matrix, row, V, k > 0)
    tau = load(taus, matrix, 2 * k - 2, 0, k > 0)
    turned = choose(k > 0, load_parts(phases, matrix, k - 1, 0, k > 0), (1.0, 0.0))
    p = only(row >= k, scaled(_sum_shares(table, matrix, row, first_share + SHARES, shares), tau))
    w = minus_product(p, (0.5 * tau * _dot(v, p),), v)
    store_parts(table, matrix, row, OLD_V, v)
    store_parts(table, matrix, row, W, w)
    # v is 1 in row k.
    w_k = [pick(part, row == k, 0) for part in w]
    x = minus_product((x[0] - w[0], x[1] - w[1]), v, conjugate(w_k))

    tail = only(row > k + 1, x)
    length, phase = _polar([pick(part, row == k + 1, 0) for part in x])
    beta, pivot, _ = reflect(length, _dot(tail, tail))
    to_unit, new_tau = in_lapack_format(beta, pivot)
    v = choose(row != k + 1, times(tail, scaled(conjugate(phase), to_unit)), (1.0, 0.0))
    store_parts(table, matrix, row, V, v)

    once = k + gl.zeros_like(beta).to(gl.int32)
    store(tridiagonal, matrix, row, 0, x[0], row == k)
    store(tridiagonal, matrix, once, 1, beta)
    store_parts(phases, matrix, once, 0, _polar(times(turned, phase))[1])
    for part in gl.static_range(2):
        store(taus, matrix, 2 * once + part, 0, new_tau)
        if packed is not None:
            store(packed, matrix, 2 * row - 2 + part, 2 * k, v[part], row > k)
            store(packed, matrix, 2 * row - 2 + part, 2 * k + 1, v[0] if part else -v[1], row > k)
