"""The serial part of a step: the previous w, then this column's reflector."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from eigh_twostage.streamed.products import SHARES, W, updated
from qr_householder.reflector import in_lapack_format, reflect
from registry.floats import quotient
from registry.launch import Matrices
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


@gluon.jit
def _previous(
    table: gl.tuple,
    matrix: gl.tensor,
    index: gl.tensor,
    k: gl.tensor,
    n: gl.tensor,
    first: gl.tensor,
    shares: gl.tensor,
    AT_ONCE: gl.constexpr,
) -> gl.tuple:
    """These entries of v and of A v, from the step before k."""
    v = load_parts(table, matrix, index, (k + 1) % 2, k > 0)
    real, imaginary = load_parts(table, matrix, index, first + SHARES)
    if AT_ONCE:
        for start in range(1, shares, AT_ONCE):
            for ahead in gl.static_range(AT_ONCE):
                slot = start + ahead
                share = load_parts(table, matrix, index, first + slot + SHARES, slot < shares)
                real, imaginary = real + share[0], imaginary + share[1]
    return v, only((k > 0) & (index >= k) & (index < n), (real, imaginary))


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
def step(
    a: gl.tuple,
    table: gl.tuple,
    tridiagonal: Matrices,
    packed: Matrices,
    taus: Matrices,
    phases: gl.tuple,
    k: gl.tensor,
    first_share: gl.tensor,
    shares: gl.tensor,
    strips: gl.tensor,
    TILE: gl.constexpr,
    ROWS: gl.constexpr,
    OWN: gl.constexpr,
    CHAINED: gl.constexpr,
) -> None:
    """Finishes the previous step's w, updates column k with it, and forms that column's v.

    With `OWN` columns, it also does the work of `update_and_multiply` for those.
    """
    VECTOR: gl.constexpr = min(ROWS // (32 * gl.num_warps()), 4)
    LAYOUT: gl.constexpr = gl.BlockedLayout([VECTOR, 1], [32, 1], [gl.num_warps(), 1], [0, 1])
    # Enough shares in flight to hide their latency.
    AT_ONCE: gl.constexpr = 0 if OWN else 8 if ROWS <= 2048 else 1
    follow_previous(CHAINED)
    matrix, strip = gl.program_id(0) // strips, gl.program_id(0) % strips
    row, n = k // TILE * TILE + indices((ROWS, 1), 0, LAYOUT), tridiagonal.rows
    x = load_parts(a, matrix, row, k)
    tau = load(taus, matrix, 2 * k - 2, 0, k > 0)
    turned = choose(k > 0, load_parts(phases, matrix, k - 1, 0, k > 0), (1.0, 0.0))
    if OWN:
        column = k + 1 + strip * OWN + indices((1, OWN), 1, LAYOUT)
        tile = load_parts(a, matrix, row, column)
        v_own, product_own = _previous(table, matrix, column, k, n, first_share, shares, 0)
    v, product = _previous(table, matrix, row, k, n, first_share, shares, AT_ONCE)
    half = (0.5 * tau * tau * _dot(v, product),)
    w = minus_product(scaled(product, tau), half, v)
    # v is 1 in row k.
    w_k = [pick(part, row == k, 0) for part in w]
    x = minus_product((x[0] - w[0], x[1] - w[1]), v, conjugate(w_k))

    tail = only(row > k + 1, x)
    length, phase = _polar([pick(part, row == k + 1, 0) for part in x])
    beta, pivot, _ = reflect(length, _dot(tail, tail))
    to_unit, new_tau = in_lapack_format(beta, pivot)
    new_v = choose(row != k + 1, times(tail, scaled(conjugate(phase), to_unit)), (1.0, 0.0))
    if OWN:
        tile = updated(tile, v, w, v_own, minus_product(scaled(product_own, tau), half, v_own))
        store_parts(a, matrix, row, column, tile)
        sums = [gl.sum(part, 0, keep_dims=True) for part in times(conjugate(tile), new_v)]
        store_parts(table, matrix, column, k % 2 + SHARES, sums)
    else:
        store_parts(table, matrix, row, 1, v, k == 0)
        store_parts(table, matrix, row, W, w)
    if strip == strips - 1:
        once = k + gl.zeros_like(beta).to(gl.int32)
        store_parts(table, matrix, row, k % 2, new_v)
        store(tridiagonal, matrix, row, 0, x[0], row == k)
        store(tridiagonal, matrix, once, 1, beta)
        store_parts(phases, matrix, once, 0, _polar(times(turned, phase))[1])
        for which in gl.static_range(2):
            store(taus, matrix, 2 * once + which, 0, new_tau)
            if packed is not None:
                interleaved, times_i = 2 * row - 2 + which, new_v[0] if which else -new_v[1]
                store(packed, matrix, interleaved, 2 * k, new_v[which], row > k)
                store(packed, matrix, interleaved, 2 * k + 1, times_i, row > k)
