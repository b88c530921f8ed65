"""Unblocked Householder QR of matrices that fit in registers: small ones whole, and panels.

Step k reflects the column x = A[k:, k] onto beta e1 with u = x - beta e1, whose first entry is the
pivot. One pass of dot products with the tail of x gives its norm, u'A for the columns to come, and
for the finished ones the overlaps that T needs. The results are LAPACK's: v = u / pivot below the
diagonal, R on and above it, and tau = -pivot / beta, or 0 where the tail is already zero.

The tile's axes are (matrix, row, warp, column group, column lane). Rows are dealt to the warps in
turn, so all warps shed finished rows at the same rate.
"""

import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from qr_householder.product import store_operand
from qr_householder.reflector import in_lapack_format, reflect
from qr_householder.t_factor import form_panel_t
from qr_householder.tuning import Tile
from registry.floats import exponent_of, power_of_two
from registry.launch import Matrices, Plan
from registry.launch.device import follow_previous, load, store
from registry.registers import coalesced, entry, indices, interleaved, pick, reshape_to


def factor_tile(
    plan: Plan,
    source: Matrices,
    packed: Matrices,
    tau: Matrices,
    tile: Tile,
    v: Matrices | None = None,
    t: Matrices | None = None,
    r: Matrices | None = None,
) -> None:
    """Factors `source` into `packed` and the column vectors `tau`.

    Matrices wider than the tile are cut into strips, each of which repeats the leading square.
    Otherwise `packed` may be `source`. A panel's `v` and `t`, and `r`, are written if given.
    """
    strips = 1
    if source.columns > tile.columns:
        strips = triton.cdiv(source.columns - tile.rows, tile.columns - tile.rows)
    with plan.scope():
        overlaps = None
        if t:
            overlaps = plan.allocate(packed.data.dtype, source.batch, *[tile.columns] * 2).data
        plan.launch(
            factor_own_tile,
            triton.cdiv(source.batch, tile.matrices) * strips,
            *(source, packed, tau, v, t, r, overlaps, strips),
            SOURCE_AXIS=1 if source.row_stride == 1 else 2,
            **tile.parameters,
        )


@gluon.constexpr_function
def _spread_layout(rank: int, columns: int, warps: int) -> object:
    """Columns over all the lanes, a copy in each warp. A sixth axis stays within the thread."""
    ones, lanes = [1] * rank, min(columns, 32)
    threads, copies = [32 // lanes, 1, 1, 1, lanes, *ones[5:]], [warps, *ones[1:]]
    return gl.BlockedLayout(ones, threads, copies, list(reversed(range(rank))))


@gluon.jit
def _sum_over_warps(first: gl.tensor, second: gl.tensor) -> gl.tuple:
    """Two sums in one trip through shared memory, where `gl.sum` would take two trips for each.

    The sums are spread over all the lanes, so that the work for each column is done only once.
    """
    WARPS: gl.constexpr = first.shape[2]
    if WARPS > 1:
        COLUMNS: gl.constexpr = first.shape[3] * first.shape[4]
        LANES: gl.constexpr = min(COLUMNS, 32)
        SHAPE: gl.constexpr = (1, 1, WARPS, COLUMNS // LANES, LANES, 2)
        both = reshape_to(gl.join(first, second), SHAPE, _spread_layout(6, COLUMNS, WARPS))
        first, second = gl.split(gl.sum(both, 2, keep_dims=True))
        first = gl.convert_layout(first, _spread_layout(5, COLUMNS, WARPS))
        second = gl.convert_layout(second, _spread_layout(5, COLUMNS, WARPS))
    return first, second


@gluon.jit
def _to_tile(spread: gl.tensor, column: gl.tensor) -> gl.tensor:
    """Undoes the spreading of `_sum_over_warps` by shuffles; `convert_layout` uses barriers."""
    if spread.shape[4] != column.shape[4]:
        spread = gl.gather(
            gl.reshape(spread, [spread.numel]), gl.reshape(column, [column.numel]), 0
        )
    LAYOUT: gl.constexpr = column.type.layout
    return reshape_to(
        spread, (spread.numel // column.numel, 1, 1, column.shape[3], column.shape[4]), LAYOUT
    )


@gluon.jit
def _eliminate(
    a: gl.tensor, row: gl.tensor, column: gl.tensor, steps: gl.tensor, overlaps: gl.tensor
) -> gl.tuple:
    """Returns the tile with R above the diagonal and u below it, the betas and the pivots."""
    LAYOUT: gl.constexpr = a.type.layout
    LANES: gl.constexpr = a.shape[4]
    SPREAD_LANES: gl.constexpr = min(column.numel, 32) if a.shape[2] > 1 else LANES
    SPREAD: gl.constexpr = (a.shape[0], 1, 1, column.numel // SPREAD_LANES, SPREAD_LANES)
    SPREAD_LAYOUT: gl.constexpr = (
        _spread_layout(5, column.numel, a.shape[2]) if a.shape[2] > 1 else LAYOUT
    )
    group, spread_group = indices(a.shape, 3, LAYOUT), indices(SPREAD, 3, SPREAD_LAYOUT)
    spread_column = spread_group * SPREAD_LANES + indices(SPREAD, 4, SPREAD_LAYOUT)
    pivots = gl.zeros(SPREAD, a.dtype, SPREAD_LAYOUT)
    betas = pivots
    for current in gl.static_range(min(a.shape[3], (row.numel + LANES - 1) // LANES)):
        # These masks are known at compile time, so finished rows and columns cost nothing.
        unfinished, past_group = row >= current * LANES, row >= (current + 1) * LANES
        updated = unfinished & (group >= current)
        dotted = updated if overlaps is None else unfinished
        in_spread_group = spread_group == current * LANES // SPREAD_LANES
        for lane in range(gl.minimum(LANES, steps - current * LANES)):
            k = current * LANES + lane
            on_diagonal = unfinished & ~past_group & (row == k)
            x = entry(a, group == current, lane, 3)
            tail = gl.where(past_group | (unfinished & (row > k)), x, 0.0)
            dots, top = _sum_over_warps(
                gl.sum(gl.where(dotted, tail * a, 0.0), 1, keep_dims=True),
                pick(a, dotted & on_diagonal, 1),
            )
            beta, pivot, weight = reflect(
                entry(top, in_spread_group, k % SPREAD_LANES, 3),
                entry(dots, in_spread_group, k % SPREAD_LANES, 3),
            )
            multiples = (dots + pivot * top) * weight
            u = gl.where(on_diagonal, gl.convert_layout(pivot, LAYOUT), tail)
            a = gl.where(
                updated, a - u * _to_tile(gl.where(spread_column > k, multiples, 0.0), column), a
            )
            is_k = in_spread_group & (spread_column == k)
            betas, pivots = gl.where(is_k, beta, betas), gl.where(is_k, pivot, pivots)
            if overlaps is not None:
                gl.store(overlaps + k * column.numel + spread_column, -beta * multiples)
    return a, _to_tile(betas, column), _to_tile(pivots, column)


@gluon.jit
def _rows_and_columns(SHAPE: gl.constexpr, LAYOUT: gl.constexpr) -> gl.tuple:
    row = indices(SHAPE, 1, LAYOUT) * SHAPE[2] + indices(SHAPE, 2, LAYOUT)
    return row, indices(SHAPE, 3, LAYOUT) * SHAPE[4] + indices(SHAPE, 4, LAYOUT)


@gluon.jit
def factor_in_registers(
    flat: gl.tensor,
    steps: gl.tensor,
    overlaps: gl.tensor,
    SHAPE: gl.constexpr,
    LANES: gl.constexpr,
    WARPS: gl.constexpr,
) -> gl.tuple:
    """A (matrix, row, column) tile in LAPACK's format, its taus, and 1 / pivot for each column."""
    LAYOUT: gl.constexpr = interleaved(LANES, WARPS)
    a = reshape_to(flat, SHAPE, LAYOUT)
    # Scaling a column by a power of two scales that column of R and changes nothing else.
    exponent = exponent_of(gl.max(gl.max(gl.abs(a), 1, keep_dims=True), 2, keep_dims=True))
    row, column = _rows_and_columns(SHAPE, LAYOUT)
    a, betas, pivots = _eliminate(
        a * power_of_two(-exponent, a.dtype), row, column, steps.to(gl.int32), overlaps
    )
    to_unit, taus = in_lapack_format(betas, pivots)
    unscale = gl.where(row > column, to_unit, power_of_two(exponent, a.dtype))
    a = gl.where(row == column, betas, a) * unscale
    return reshape_to(a, flat.shape, coalesced(flat.shape, 1, gl.num_warps())), taus, to_unit


@gluon.jit
def store_taus(tau: Matrices, first_matrix: gl.tensor, taus: gl.tensor, mask: gl.tensor) -> None:
    LAYOUT: gl.constexpr = taus.type.layout
    matrix = first_matrix + indices(taus.shape, 0, LAYOUT)
    _, column = _rows_and_columns(taus.shape, LAYOUT)
    store(tau, matrix, column, 0, taus, (matrix < tau.batch) & mask)


@gluon.jit
def _coordinates(
    first_matrix: gl.tensor, strip: gl.tensor, SHAPE: gl.constexpr, LAYOUT: gl.constexpr
) -> gl.tuple:
    """The matrix, row and column of each entry of the tile."""
    column = indices(SHAPE, 2, LAYOUT)
    if SHAPE[2] > SHAPE[1]:
        column += gl.where(column < SHAPE[1], 0, strip * (SHAPE[2] - SHAPE[1]))
    return first_matrix + indices(SHAPE, 0, LAYOUT), indices(SHAPE, 1, LAYOUT), column


@gluon.jit
def factor_own_tile(
    source: Matrices,
    packed: Matrices,
    tau: Matrices,
    v: Matrices,
    t: Matrices,
    r: Matrices,
    overlaps: gl.tensor,
    strips: gl.tensor,
    SHAPE: gl.constexpr,
    LANES: gl.constexpr,
    WARPS: gl.constexpr,
    SOURCE_AXIS: gl.constexpr,
    CHAINED: gl.constexpr,
) -> None:
    FLAT: gl.constexpr = (SHAPE[0], SHAPE[1] * SHAPE[2], SHAPE[3] * SHAPE[4])
    INPUT: gl.constexpr = coalesced(FLAT, SOURCE_AXIS, gl.num_warps())
    OUTPUT: gl.constexpr = coalesced(FLAT, 1, gl.num_warps())
    follow_previous(CHAINED)
    first = (gl.program_id(0) // strips).to(gl.int64) * SHAPE[0]
    strip = (gl.program_id(0) % strips).to(packed.columns.dtype)  # type: ignore[attr-defined]
    matrix, row, column = _coordinates(first, strip, FLAT, INPUT)
    a = load(source, matrix, row, column, matrix < source.batch)
    steps = gl.minimum(source.rows, source.columns)
    if overlaps is not None:
        overlaps += first * FLAT[2] * FLAT[2]
    a, taus, to_unit = factor_in_registers(a, steps, overlaps, SHAPE, LANES, WARPS)

    store_taus(tau, first, taus, strip == 0)
    matrix, row, column = _coordinates(first, strip, FLAT, OUTPUT)
    own = (matrix < packed.batch) & ((strip == 0) | (column >= FLAT[1]))
    store(packed, matrix, row, column, a, own)
    if r is not None:
        store(r, matrix, row, column, gl.where(row > column, 0.0, a), own)
    if t is not None:
        store_operand(v, first, row, column, gl.where(row > column, a, (row == column).to(a.dtype)))
        tl.debug_barrier()
        form_panel_t(t, 0, overlaps, FLAT[2], first, taus, to_unit, steps)
