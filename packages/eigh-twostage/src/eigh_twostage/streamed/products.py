"""One pass over the lower triangle: the previous step's update, then A v for the next step.

The matrix and the vectors are padded to whole tiles. Each tile leaves a share of A v for its rows,
and one for its columns.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from registry.launch import Matrices
from registry.launch.device import address, follow_previous
from registry.parts import choose, conjugate, load_parts, minus_product, scaled, store_parts, times
from registry.registers import indices

# The table's columns. The first two hold v of the even steps and of the odd ones.
W, SHARES = gl.constexpr(2), gl.constexpr(3)


@gluon.jit
def _tile(x: Matrices, TILE: gl.constexpr) -> gl.tuple:
    """The rows and columns of a tile, of which a thread has four by four."""
    VECTOR: gl.constexpr = 128 // x.data.dtype.element_ty.primitive_bitwidth
    LAYOUT: gl.constexpr = gl.BlockedLayout([VECTOR, 4], [8, 4], [TILE // 32, TILE // 16], [0, 1])
    return indices((TILE, TILE), 0, LAYOUT), indices((TILE, TILE), 1, LAYOUT)


@gluon.jit
def _read(x: gl.tuple, matrix: gl.tensor, row: gl.tensor, column: gl.tensor) -> gl.tuple:
    return [gl.load(address(part, matrix, row, column)) for part in x]


@gluon.jit
def updated(
    a: gl.tuple, v_down: gl.tuple, w_down: gl.tuple, v_across: gl.tuple, w_across: gl.tuple
) -> gl.tuple:
    """A - v w* - w v*. The two terms are summed first, so that the larger entry is rounded once."""
    change = times(scaled(v_down, -1), conjugate(w_across))
    change = minus_product(change, w_down, conjugate(v_across))
    return a[0] + change[0], a[1] + change[1]


@gluon.jit
def update_and_multiply(
    a: gl.tuple,
    table: gl.tuple,
    first: gl.tensor,
    count: gl.tensor,
    odd: gl.tensor,
    TILE: gl.constexpr,
    CHAINED: gl.constexpr,
) -> None:
    """Each matrix has `count` tiles, from tile (`first`, `first`) on."""
    follow_previous(CHAINED)
    # The passes go to and fro, so that each starts with what the last left in the cache.
    program = gl.where(odd != 0, gl.num_programs(0) - 1 - gl.program_id(0), gl.program_id(0))
    matrix, place = program // count, program % count
    level = ((gl.sqrt(8.0 * place + 2) - 1) / 2).to(gl.int32)
    i, j = first + level, first + place - level * (level + 1) // 2
    down, across = _tile(a[0], TILE)
    row, column = i * TILE + down, j * TILE + across
    tile = _read(a, matrix, row, column)
    v_down, w_down = _read(table, matrix, row, 1 - odd), _read(table, matrix, row, W)
    v_across, w_across = _read(table, matrix, column, 1 - odd), _read(table, matrix, column, W)
    tile = updated(tile, v_down, w_down, v_across, w_across)
    store_parts(a, matrix, row, column, tile)

    # A = L + L*, where L has half the diagonal.
    if i == j:
        tile = choose(down > across, tile, (gl.where(down == across, tile[0] / 2, 0.0), 0.0))
    terms = times(tile, _read(table, matrix, column, odd))
    store_parts(table, matrix, row, j + SHARES, [gl.sum(x, 1, keep_dims=True) for x in terms])
    terms = times(conjugate(tile), _read(table, matrix, row, odd))
    sums = [gl.sum(x, 0, keep_dims=True) for x in terms]
    store_parts(table, matrix, column, i + 1 + SHARES, sums)


@gluon.jit
def add_shares(
    table: gl.tuple, first: gl.tensor, TILE: gl.constexpr, CHAINED: gl.constexpr
) -> None:
    """Adds each row's shares, from that of tile `first` on, into that one."""
    follow_previous(CHAINED)
    tiles = table[0].rows // TILE - first
    matrix = gl.program_id(0) // tiles
    down, across = _tile(table[0], TILE)
    row = (first + gl.program_id(0) % tiles) * TILE + down
    real, imaginary = load_parts(table, matrix, row, across + first + SHARES)
    for start in range(first + SHARES + TILE, table[0].columns, TILE):
        more = load_parts(table, matrix, row, start + across)
        real, imaginary = real + more[0], imaginary + more[1]
    sums = gl.sum(real, 1, keep_dims=True), gl.sum(imaginary, 1, keep_dims=True)
    store_parts(table, matrix, row, first + SHARES, sums)
