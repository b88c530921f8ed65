"""Nearest and bilinear upsampling, of images and of volumes, as one kernel."""

from typing import NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from ops_resample.mapping import Mapping, locate, mappings, position_dtype
from ops_resample.walk import Walk, operands, place, plan_walk
from registry.launch import Plan
from registry.launch.indexing import store_rounded, tile, widen
from registry.launch.strided import Indexing, Planned, Strided, widest_vector
from registry.ops.resampling import Resize
from registry.records import ByLayout


class Tuning(NamedTuple):
    warps: int = 4
    entries_per_thread: int = 4
    longest_strip: int = 4
    """Longer strips share more work, but scatter the writes over more of the memory."""
    narrowest_bytes: int = 128
    """Threads that walked down narrower rows would write parts of cache lines."""


@gluon.jit
def _read_row(
    left: gl.tensor, to_right: gl.tensor, weight: gl.tensor, LINEAR: gl.constexpr
) -> gl.tensor:
    """A source row at the result's columns. A pixel without weight is not read: it may be NaN."""
    values = gl.load(left)
    if LINEAR:
        right = gl.load(left + to_right, weight != 0, 0.0)
        values = (1 - weight) * widen(values) + weight * widen(right)
    return values


@gluon.jit
def _blend(upper: gl.tensor, lower: gl.tensor, weight: gl.tensor) -> gl.tensor:
    return gl.where(weight == 0, upper, (1 - weight) * upper + weight * lower)


@gluon.jit
def _upsample(
    x: gl.tensor,
    out: gl.tensor,
    walk: Walk,
    depth: Mapping | None,
    height: Mapping,
    width: Mapping,
    ITEMS: gl.constexpr,
    LANES: gl.constexpr,
    PACKED: gl.constexpr,
    LINEAR: gl.constexpr,
    FLOAT: gl.constexpr,
    INDEX: gl.constexpr,
) -> None:
    UNIT: gl.constexpr = LANES if PACKED else 1
    item, _, lane = tile(ITEMS, 1, LANES, 1, 1)
    here = place(walk, item, lane, PACKED, INDEX)
    column, rightward = locate(here.column, width, LINEAR, FLOAT)
    offset = here.source + column * width.stride
    if depth is not None:
        offset += locate(here.layer, depth, LINEAR, FLOAT)[0] * depth.stride
    offset = offset * UNIT + lane % UNIT
    to_right, down = gl.cast(width.stride, INDEX) * UNIT, gl.cast(height.stride, INDEX) * UNIT

    if walk.own_row is not None:
        top, downward = locate(here.first, height, LINEAR, FLOAT)
        upper = _read_row(x + top * down + offset, to_right, rightward, LINEAR)
        if LINEAR:
            top = gl.minimum(top + 1, height.inputs - 1)
            upper = _blend(
                upper, _read_row(x + top * down + offset, to_right, rightward, True), downward
            )
        vector = here.target + here.first * walk.row_items.value
        store_rounded(out + (vector * LANES + lane), upper, here.live)
    else:
        # Bilinear keeps source row `held` in `upper` and the next in `lower`; nearest uses `lower`.
        row, held = here.first, here.first * 0 - 2
        lower = gl.zeros_like(offset).to(FLOAT if LINEAR else x.dtype.element_ty)
        upper = lower
        while row < here.last:
            top, downward = locate(row, height, LINEAR, FLOAT)
            if top != held:
                below = gl.minimum(top + 1, height.inputs - 1) if LINEAR else top
                if LINEAR and top != held + 1:
                    lower = _read_row(x + top * down + offset, to_right, rightward, LINEAR)
                upper = lower
                lower = _read_row(x + below * down + offset, to_right, rightward, LINEAR)
                held = top
            values = _blend(upper, lower, downward) if LINEAR else lower
            vector = here.target + row * walk.row_items.value
            store_rounded(out + (vector * LANES + lane), values, here.live)
            row += 1


def plan_upsample(
    plan: Plan, x: Strided, resize: Resize, linear: bool, variant: bool, tuning: Tuning
) -> list[Strided]:
    tensors = operands(plan, x, resize.output)
    out, dtype = tensors.target, x.data.dtype
    if not out.numel:
        return [out]
    row = out.shape[-1] * (out.shape[1] if tensors.channels_last else 1)
    lanes = tensors.packed or widest_vector(dtype, row)
    items = 32 * tuning.warps * max(tuning.entries_per_thread // lanes, 1)
    indexing = Indexing(x, out)
    strip = tuning.longest_strip if row * dtype.itemsize >= tuning.narrowest_bytes else None
    programs, walk = plan_walk(plan, tensors, indexing, lanes, items, strip)
    plan.launch(
        _upsample,
        programs,
        *((x.data, out.data) if linear else (x.bits, out.bits)),
        walk,
        *mappings(resize, linear, variant, dtype, tensors.source.strides),
        ITEMS=items,
        LANES=lanes,
        PACKED=bool(tensors.packed),
        LINEAR=linear,
        FLOAT=position_dtype(dtype, linear),
        INDEX=indexing.dtype,
        num_warps=tuning.warps,
    )
    return [out]


_run = Planned(plan_upsample)


def upsample(linear: bool, tuning: Tuning) -> ByLayout:
    return ByLayout(lambda x, resize, variant: _run.for_layout(x, resize, linear, variant, tuning))


bilinear = upsample(True, Tuning())
# Nearest has less work for a walk to share.
nearest = upsample(False, Tuning(narrowest_bytes=256))
