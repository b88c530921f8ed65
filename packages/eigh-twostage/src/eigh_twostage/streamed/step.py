"""The vector work of step k: the reflector of the column before, its w, and column k after both.

The reflector is v = e + s t, where e is the identity's column k. Its s needs the length of all of
t, so the pass multiplies by t instead. Then A v = A e + s A t, and no program waits for another.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from eigh_twostage.streamed.products import updated
from eigh_twostage.streamed.table import ENERGIES, SHARES, SQUARES, SUBDIAGONAL, TAILS, V, W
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
    plus,
    real_product,
    scaled,
    store_parts,
    times,
)
from registry.registers import indices, sum_parts

WARPS = 8
_THREADS = gl.constexpr(32 * WARPS)


@gluon.jit
def _polar(z: gl.tuple) -> gl.tuple:
    """|z| and z / |z|, or 0 and 1 if z is negligible."""
    length = gl.abs(reflect(gl.zeros_like(z[0]), real_product(z, z))[0])
    return length, choose(length != 0, [quotient(part, length) for part in z], (1.0, 0.0))


@gluon.jit
def _sum_all(x: gl.tuple) -> gl.tuple:
    return sum_parts(sum_parts(x, 0), 1)


@gluon.jit
def _add_terms(
    table: gl.tuple,
    sums: Matrices,
    matrix: gl.tensor,
    row: gl.tensor,
    k: gl.tensor,
    TILE: gl.constexpr,
) -> gl.tuple:
    """A t in these rows and in row k, t* t and t* A t, from what the last two launches left."""
    LAYOUT: gl.constexpr = row.type.layout
    ROWS: gl.constexpr = row.shape[0]
    THREADS: gl.constexpr = (ROWS, _THREADS // ROWS)
    # Each thread has eight loads in flight.
    ACROSS: gl.constexpr = 8 * THREADS[1]
    down, across = indices(THREADS, 0, LAYOUT), indices((ROWS, ACROSS), 1, LAYOUT)
    thread = indices(THREADS, 1, LAYOUT) * ROWS + down
    first, before, size = k // TILE, (k + 1) % 2, table[0].rows
    tiles, blocks = size // TILE - first, gl.cdiv(size - (k - 1) // TILE * TILE, ROWS)
    count = tiles * (tiles + 1) // 2
    energy = gl.zeros((ROWS, ACROSS), sums.data.dtype.element_ty, LAYOUT)
    squares = gl.zeros(THREADS, energy.dtype, LAYOUT)
    product, product_k = (energy, energy), (squares, squares)
    rounds = gl.cdiv(gl.maximum(tiles + 1, gl.cdiv(count, ROWS)), ACROSS)
    for done in range(gl.where(k > 0, rounds, 0)):
        few, many = done * _THREADS + thread, done * ACROSS + across
        product = plus(product, load_parts(table, matrix, row, first + many + SHARES))
        product_k = plus(product_k, load_parts(table, matrix, k, first + few + SHARES))
        squares += load(sums, matrix, few, before + SQUARES, few < blocks)
        place = many * ROWS + down
        energy += load(sums, matrix, place, before + ENERGIES, place < count)
    energy = gl.sum(gl.reshape(energy, (ROWS, 8, THREADS[1])), 1)
    squares, energy = _sum_all((squares, gl.convert_layout(energy, LAYOUT)))
    return sum_parts(product, 1), _sum_all(product_k), squares, energy


@gluon.jit
def _turned_across(x: gl.tuple, index: gl.tensor) -> gl.tuple:
    """These entries of a column, as a row."""
    return [gl.gather(gl.permute(part, (1, 0)), index, 1) for part in x]


@gluon.jit
def _v_and_w(
    column: gl.tuple,
    t: gl.tuple,
    product: gl.tuple,
    index: gl.tensor,
    k: gl.tensor,
    scalars: gl.tuple,
) -> gl.tuple:
    """Entries of v and w, from the same ones of A e, t and A t."""
    s, tau, half = scalars
    v = choose(index != k, times(t, s), (1.0, 0.0))
    p = scaled(plus(column, times(product, s)), tau)
    return v, minus_product(only(index >= k, p), (half,), v)


@gluon.jit
def step(
    a: gl.tuple,
    table: gl.tuple,
    sums: Matrices,
    tridiagonal: Matrices,
    packed: Matrices,
    taus: Matrices,
    phases: gl.tuple,
    k: gl.tensor,
    start: gl.tensor,
    programs: gl.tensor,
    TILE: gl.constexpr,
    ROWS: gl.constexpr,
    OWN: gl.constexpr,
    CHAINED: gl.constexpr,
) -> None:
    """The `programs` of a matrix share its rows.

    With `OWN`, each takes all the rows instead, and goes on to the pass over that many columns.
    Step `start` finds the matrix up to date, and has no reflector to apply.
    """
    DOWN: gl.constexpr = min(ROWS, _THREADS)
    SPREAD: gl.constexpr = [DOWN // 32, _THREADS // DOWN]
    LAYOUT: gl.constexpr = gl.BlockedLayout([ROWS // DOWN, 1], [32, 1], SPREAD, [0, 1])
    follow_previous(CHAINED)
    matrix, part = gl.program_id(0) // programs, gl.program_id(0) % programs
    top, once = k // TILE * TILE, k + gl.zeros((1, 1), gl.int32, LAYOUT)
    row = top + (0 if OWN else part * ROWS) + indices((ROWS, 1), 0, LAYOUT)
    n, now, before = tridiagonal.rows, k % 2, (k + 1) % 2

    t = load_parts(table, matrix, row, before + TAILS, k > start)
    alpha = load_parts(table, matrix, once, SUBDIAGONAL, k > start)
    turned = choose(k > 0, load_parts(phases, matrix, once - 1, 0, k > 0), (1.0, 0.0))
    column, diagonal = load_parts(a, matrix, row, k), load_parts(a, matrix, once, k)
    if OWN:
        own = k + 1 + part * OWN + indices((1, OWN), 1, LAYOUT)
        tile = load_parts(a, matrix, row, own)
        product_k = load_parts(table, matrix, once, before + SHARES, k > start)
        product = load_parts(table, matrix, row, before + SHARES, k > start)
        product = only((row >= k) & (row < n), product)
        squares, energy = sum_parts((real_product(t, t), real_product(t, product)), 0)
    else:
        product, product_k, squares, energy = _add_terms(table, sums, matrix, row, k, TILE)

    length, phase = _polar(alpha)
    beta, pivot, _ = reflect(length, squares)
    to_unit, tau = in_lapack_format(beta, pivot)
    s = scaled(conjugate(phase), to_unit)
    v_a_v = diagonal[0] + 2 * times(s, product_k)[0] + to_unit * (to_unit * energy)
    scalars = s, tau, 0.5 * tau * tau * v_a_v
    v, w = _v_and_w(column, t, product, row, k, scalars)
    v_k, w_k = _v_and_w(diagonal, alpha, product_k, once, k, scalars)
    column = updated(column, v, w, v_k, w_k)
    tail = only(row > k + 1, column)

    if OWN:
        place = gl.minimum(own - top, ROWS - 1)
        tile = updated(tile, v, w, _turned_across(v, place), _turned_across(w, place))
        store_parts(a, matrix, row, own, tile)
        share = sum_parts(times(conjugate(tile), tail), 0)
        store_parts(table, matrix, own, now + SHARES, share)
    else:
        store_parts(table, matrix, row, V, v)
        store_parts(table, matrix, row, W, w)
        squares = gl.sum(real_product(tail, tail), 0, keep_dims=True)
        store(sums, matrix, once - k + part, now + SQUARES, squares)
    # Step 0 records the identity, and the zero past the subdiagonal's end.
    records = (k > start) | (k == 0)
    if (part == programs - 1) | (OWN == 0):
        store_parts(table, matrix, row, now + TAILS, tail)
        store_parts(table, matrix, row, SUBDIAGONAL, column, row == k + 1)
        store(tridiagonal, matrix, row, 0, column[0], row == k)
        if packed is not None:
            for which in gl.static_range(2):
                is_new, times_i = (row >= k) & records, v[0] if which else -v[1]
                store(packed, matrix, 2 * row + which, 2 * k, v[which], is_new)
                store(packed, matrix, 2 * row + which, 2 * k + 1, times_i, is_new)
    if (part == 0) & records:
        store(tridiagonal, matrix, (once + n - 1) % n, 1, beta)
        store_parts(phases, matrix, once, 0, _polar(times(turned, phase))[1])
        for which in gl.static_range(2):
            store(taus, matrix, 2 * once + which, 0, tau)
