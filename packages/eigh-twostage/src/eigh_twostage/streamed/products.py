"""One pass over the lower triangle: the update of step k, then A t for the next step.

The matrix and the vectors are padded to whole tiles. Each tile leaves a share of A t for its rows,
and one for its columns.
"""

import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from eigh_twostage.streamed.table import ENERGIES, SHARES, TAILS, V, W
from registry.launch import Matrices
from registry.launch.device import address, follow_previous, store
from registry.parts import (
    choose,
    conjugate,
    load_parts,
    minus_product,
    plus,
    real_product,
    scaled,
    store_parts,
    times,
)
from registry.registers import sum_parts


@gluon.jit
def _read(x: gl.tuple, matrix: gl.tensor, row: gl.tensor, column: gl.tensor) -> gl.tuple:
    return [gl.load(address(part, matrix, row, column)) for part in x]


@gluon.jit
def _vector(
    table: gl.tuple, matrix: gl.tensor, index: gl.tensor, which: gl.tensor, AXIS: gl.constexpr
) -> gl.tuple:
    """Entries of a column, along one of the tile's axes. As a line, it is read in vectors."""
    return [gl.expand_dims(x, 1 - AXIS) for x in _read(table, matrix, index, which)]


@gluon.jit
def updated(
    a: gl.tuple, v_down: gl.tuple, w_down: gl.tuple, v_across: gl.tuple, w_across: gl.tuple
) -> gl.tuple:
    """A - v w* - w v*. The two terms are summed first, so that the larger entry is rounded once."""
    change = times(scaled(v_down, -1), conjugate(w_across))
    change = minus_product(change, w_down, conjugate(v_across))
    return plus(a, change)


@gluon.jit
def update_and_multiply(
    a: gl.tuple,
    table: gl.tuple,
    sums: Matrices,
    k: gl.tensor,
    count: gl.tensor,
    TILE: gl.constexpr,
    CHAINED: gl.constexpr,
) -> None:
    """Each matrix has `count` tiles past column k."""
    VECTOR: gl.constexpr = 128 // sums.data.dtype.element_ty.primitive_bitwidth
    WARPS: gl.constexpr = [gl.num_warps() * 16 // TILE, TILE // 16]
    LAYOUT: gl.constexpr = gl.BlockedLayout([VECTOR, 4], [8, 4], WARPS, [0, 1])
    follow_previous(CHAINED)
    # The passes go to and fro, so that each starts with what the last left in the cache.
    odd, first = k % 2, (k + 1) // TILE
    program = gl.where(odd != 0, gl.num_programs(0) - 1 - gl.program_id(0), gl.program_id(0))
    matrix, place = program // count, program % count
    level = ((gl.sqrt(8.0 * place + 2) - 1) / 2).to(gl.int32)
    i, j = first + level, first + place - level * (level + 1) // 2
    rows = i * TILE + gl.arange(0, TILE, gl.SliceLayout(1, LAYOUT))
    columns = j * TILE + gl.arange(0, TILE, gl.SliceLayout(0, LAYOUT))
    row, column = rows[:, None], columns[None, :]
    tile = _read(a, matrix, row, column)
    t_down = _vector(table, matrix, rows, odd + TAILS, 0)
    t_across = _vector(table, matrix, columns, odd + TAILS, 1)
    v_down, w_down = _vector(table, matrix, rows, V, 0), _vector(table, matrix, rows, W, 0)
    v_across = _vector(table, matrix, columns, V, 1)
    tile = updated(tile, v_down, w_down, v_across, _vector(table, matrix, columns, W, 1))
    store_parts(a, matrix, row, column, tile)

    # A = L + L*, where L has half the diagonal.
    if i == j:
        tile = choose(row > column, tile, (gl.where(row == column, tile[0] / 2, 0.0), 0.0))
    share = sum_parts(times(conjugate(tile), t_down), 0)
    store_parts(table, matrix, column, i + 1 + SHARES, share)
    share = sum_parts(times(tile, t_across), 1)
    store_parts(table, matrix, row, j + SHARES, share)
    energy = 2 * gl.sum(real_product(t_down, share), 0, keep_dims=True)
    store(sums, matrix, place + gl.zeros_like(energy).to(gl.int32), odd + ENERGIES, energy)


@triton.jit
def mirror(a: tl.tuple, TILE: tl.constexpr, CHAINED: tl.constexpr) -> None:
    """Fills the upper triangle from the lower one."""
    follow_previous(CHAINED)
    tiles = a[0].rows // TILE
    matrix, tile = tl.program_id(0) // (tiles * tiles), tl.program_id(0) % (tiles * tiles)
    row = tile // tiles * TILE + tl.arange(0, TILE)[:, None]
    column = tile % tiles * TILE + tl.arange(0, TILE)[None, :]
    below = load_parts(a, matrix, row, column, row > column)
    store_parts(a, matrix, column, row, conjugate(below), row > column)
