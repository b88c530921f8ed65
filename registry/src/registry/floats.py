"""Exact scaling and rounding, for Triton and Gluon kernels in float32 or float64."""

import triton
import triton.language as tl

_INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)


@triton.jit
def exponent_of(x: tl.tensor) -> tl.tensor:
    """floor(log2|x|) as int32, held to the range in which 2^e and 2^-e are both normal."""
    if x.dtype == tl.float64:
        biased = (x.to(tl.int64, bitcast=True) >> 52).to(tl.int32) & 0x7FF
        return tl.minimum(tl.maximum(biased - 1023, -1022), 1022)
    else:
        biased = (x.to(tl.int32, bitcast=True) >> 23) & 0xFF
        return tl.minimum(tl.maximum(biased - 127, -126), 126)


@triton.jit
def power_of_two(exponent: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    """2^exponent, which must be a normal number."""
    if tl.float64 == DTYPE:
        return ((exponent + 1023).to(tl.int64) << 52).to(DTYPE, bitcast=True)
    else:
        return ((exponent + 127) << 23).to(DTYPE, bitcast=True)


@triton.jit
def quotient(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    """x / y, correctly rounded. In float32, Triton's `/` may be 2 units off."""
    if x.dtype == tl.float64:
        return x / y
    else:
        return tl.div_rn(x, y)


@triton.jit
def reciprocal(x: tl.tensor) -> tl.tensor:
    """1 / x within one unit. In float32 it is one instruction, and takes subnormal numbers as 0."""
    if _INTERPRETED or x.dtype == tl.float64:
        return 1 / x
    else:
        return tl.inline_asm_elementwise(
            "rcp.approx.ftz.f32 $0, $1;", "=f,f", [x], tl.float32, True, 1
        )


@triton.constexpr_function
def epsilon(dtype: tl.dtype) -> float:
    return 2.0**-dtype.fp_mantissa_width
