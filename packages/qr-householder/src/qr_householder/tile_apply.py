"""Applies short reflectors, in LAPACK's format, one at a time to columns held in registers.

The tile's axes are (item, row, column). An item is a few columns of one matrix, within one warp.
"""

import triton
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from registry.launch import Matrices, Plan
from registry.launch.device import address, follow_previous, load, store
from registry.registers import indices

ITEM_COLUMNS = gl.constexpr(4)
_WARPS = 4
_BYTES_OF_A_COLUMN_PER_THREAD = 64


def apply_in_tiles(
    plan: Plan,
    packed: Matrices,
    tau: Matrices,
    source: Matrices | None,
    target: Matrices,
    transposed: bool = False,
) -> None:
    """target = Q source or Q' source. A missing source is the identity."""
    programs, parameters = cut_into_items(target, max(packed.rows, 4))
    plan.launch(_apply, programs, packed, tau, source, target, int(transposed), **parameters)


def cut_into_items(target: Matrices, rows: int) -> tuple[int, dict[str, object]]:
    """The programs and parameters of a kernel that begins with `locate_items`."""
    rows = triton.next_power_of_2(rows)
    row_lanes = min(max(rows * target.data.dtype.itemsize // _BYTES_OF_A_COLUMN_PER_THREAD, 1), 32)
    groups, items = triton.cdiv(target.columns, ITEM_COLUMNS.value), 32 * _WARPS // row_lanes
    tile = {"SHAPE": (items, rows, ITEM_COLUMNS.value), "ROW_LANES": row_lanes}
    return triton.cdiv(target.batch * groups, items), {
        "groups": groups,
        **tile,
        "num_warps": _WARPS,
    }


@gluon.constexpr_function
def item_layout(row_lanes: int, warps: int) -> object:
    return gl.BlockedLayout([1, 1, 1], [32 // row_lanes, row_lanes, 1], [warps, 1, 1], [2, 1, 0])


@gluon.jit
def locate_items(
    batch: gl.tensor, groups: gl.tensor, SHAPE: gl.constexpr, ROW_LANES: gl.constexpr
) -> gl.tuple:
    """Whether each entry's item exists, and its matrix, row and column."""
    LAYOUT: gl.constexpr = item_layout(ROW_LANES, gl.num_warps())
    item = gl.program_id(0).to(gl.int64) * SHAPE[0] + indices(SHAPE, 0, LAYOUT)
    exists = item // groups < batch
    column = item % groups * ITEM_COLUMNS + indices(SHAPE, 2, LAYOUT)
    return exists, gl.where(exists, item // groups, 0), indices(SHAPE, 1, LAYOUT), column


@gluon.jit
def reflect_items(
    c: gl.tensor,
    columns: gl.tensor,
    column_stride: gl.tensor,
    taus: gl.tensor,
    tau_stride: gl.tensor,
    live: gl.tensor,
    count: gl.tensor,
    transposed: gl.tensor,
) -> gl.tensor:
    """Q c or Q'c. `columns` points at the rows of the first reflector, `taus` at its tau."""
    LAYOUT: gl.constexpr = c.type.layout
    row = indices(c.shape, 1, LAYOUT)
    k, step = gl.where(transposed != 0, 0, count - 1), gl.where(transposed != 0, 1, -1)
    tail = gl.load(columns + k * column_stride, live & (row > k), 0.0)
    tau = gl.load(taus + k * tau_stride)
    for _ in range(count):
        v, weight = gl.where(row == k, 1.0, tail), tau
        # One step ahead, to hide the loads.
        k = gl.minimum(gl.maximum(k + step, 0), count - 1)
        tail = gl.load(columns + k * column_stride, live & (row > k), 0.0)
        tau = gl.load(taus + k * tau_stride)
        c -= v * (weight * gl.sum(v * c, 1, keep_dims=True))
    return c


@gluon.jit
def _apply(
    packed: Matrices,
    tau: Matrices,
    source: Matrices,
    target: Matrices,
    transposed: gl.tensor,
    groups: gl.tensor,
    SHAPE: gl.constexpr,
    ROW_LANES: gl.constexpr,
    CHAINED: gl.constexpr,
) -> None:
    follow_previous(CHAINED)
    exists, matrix, row, column = locate_items(target.batch, groups, SHAPE, ROW_LANES)
    if source is None:
        c = (row == column).to(target.data.dtype.element_ty)
    else:
        c = load(source, matrix, row, column)
    c = reflect_items(
        c,
        address(packed, matrix, row, 0),
        packed.column_stride,
        address(tau, matrix, 0, 0),
        tau.row_stride,
        row < packed.rows,
        tau.rows,
        transposed,
    )
    store(target, matrix, row, column, c, exists)
