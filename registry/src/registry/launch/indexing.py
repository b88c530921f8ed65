"""The kernel's side of `launch.strided`: tiles of vectors, and offsets through any strides.

A streaming kernel numbers the vectors of its result, gives each thread a few, and finds their
sources by division. Offsets count vectors and are multiplied by the number of lanes last, which
tells the compiler that an access is aligned. The tiles are Gluon's, since Triton would lay out a
gather and a store differently and convert between them in shared memory.
"""

import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from registry.launch.strided import Divisor
from registry.registers import indices


@triton.jit
def divide(n: tl.tensor, divisor: Divisor) -> tuple[tl.tensor, tl.tensor]:
    """Quotient and remainder of a non-negative `n`."""
    UNSIGNED: tl.constexpr = tl.uint32 if n.dtype == tl.int32 else tl.uint64
    unsigned = n.to(UNSIGNED)
    high = tl.umulhi(unsigned, divisor.multiplier.to(n.dtype).to(UNSIGNED))
    quotient = ((high + unsigned) >> divisor.shift.to(UNSIGNED)).to(n.dtype)
    return quotient, n - quotient * divisor.value


@triton.jit
def offset_of(index: tl.tensor, axes: tl.tuple) -> tl.tensor:
    """The offset of the entry that is number `index` in row-major order."""
    offset = index * 0
    for axis in tl.static_range(len(axes) - 1, 0, -1):
        index, coordinate = divide(index, axes[axis].size)
        offset += coordinate * axes[axis].stride
    return offset + index * axes[0].stride


@triton.jit
def as_float64(bits: tl.tensor) -> tl.tensor:
    return bits.to(tl.int64).to(tl.float64, bitcast=True)


@triton.jit
def widen(x: tl.tensor) -> tl.tensor:
    """16-bit floats as float32, and anything else as it is."""
    if x.dtype == tl.float16 or x.dtype == tl.bfloat16:
        x = x.to(tl.float32)
    return x


@triton.jit
def store_rounded(pointer: tl.tensor, x: tl.tensor, mask: tl.tensor) -> None:
    """Stores any float as any other. The way from float64 to 16 bits leads through float32."""
    DTYPE: tl.constexpr = pointer.dtype.scalar.element_ty
    if tl.float16 == DTYPE or tl.bfloat16 == DTYPE:
        x = x.to(tl.float32)
    tl.store(pointer, x.to(DTYPE), mask)


@triton.jit
def prefetch(pointer: tl.tensor) -> None:
    """Starts to bring these addresses into the L2 cache. The interpreter cannot run it."""
    tl.inline_asm_elementwise("prefetch.global.L2 [$1];", "=r,l", [pointer], tl.int32, False, 1)


@gluon.constexpr_function
def _layout(lanes: int, fastest: int, threads: int, warps: int) -> object:
    in_warp, of_warps = [32 // min(threads, 32)] * 2, [warps // max(threads // 32, 1)] * 2
    in_warp[fastest], of_warps[fastest] = min(threads, 32), max(threads // 32, 1)
    return gl.BlockedLayout([1, 1, lanes], [*in_warp, 1], [*of_warps, 1], [2, fastest, 1 - fastest])


@gluon.jit
def tile(
    ITEMS: gl.constexpr,
    TERMS: gl.constexpr,
    LANES: gl.constexpr,
    FASTEST: gl.constexpr,
    THREADS: gl.constexpr,
) -> tuple[gl.tensor, gl.tensor, gl.tensor]:
    """The indices of an (item, term, lane) tile. A thread holds all the lanes of a vector.

    `THREADS` neighbouring threads lie along the axis `FASTEST`, and the rest along the other one.
    """
    LAYOUT: gl.constexpr = _layout(LANES, FASTEST, THREADS, gl.num_warps())
    SHAPE: gl.constexpr = (ITEMS, TERMS, LANES)
    return indices(SHAPE, 0, LAYOUT), indices(SHAPE, 1, LAYOUT), indices(SHAPE, 2, LAYOUT)


@gluon.jit
def own_vectors(
    ITEMS: gl.constexpr, LANES: gl.constexpr, INDEX: gl.constexpr
) -> tuple[gl.tensor, gl.tensor]:
    """The numbers of this program's `ITEMS` consecutive vectors, and their lanes."""
    item, _, lane = tile(ITEMS, 1, LANES, 1, 1)
    return gl.program_id(0).to(INDEX) * ITEMS + item, lane


@gluon.jit
def anywhere(condition: gl.tensor) -> gl.tensor:
    """Whether a condition holds somewhere in a tile."""
    return gl.max(gl.max(gl.max(condition.to(gl.int32), 2), 1), 0) != 0
