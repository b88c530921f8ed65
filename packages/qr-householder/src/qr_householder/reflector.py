"""The scalars of one Householder reflector."""

import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from registry.floats import quotient


@triton.constexpr_function
def _negligible(dtype: tl.dtype) -> float:
    """A squared tail far under rounding error. The sums of squares above it cannot underflow."""
    return 2.0**-200 if dtype == tl.float64 else 2.0**-100


@triton.jit
def reflect(alpha: tl.tensor, tail_squared: tl.tensor) -> tl.tuple:
    """For x = (alpha, tail), scaled near 1 or below, and u = x - beta e1: (beta, u[0], 2 / u'u).

    A zero tail gives the identity, (alpha, 0, 0). NaN does not count as zero.
    """
    squared = alpha * alpha + tail_squared
    inverse = tl.rsqrt(squared)
    norm = squared * inverse
    norm = tl.fma(tl.fma(-norm, norm, squared), 0.5 * inverse, norm)
    # The sign bit decides, as in LAPACK, so -0 counts as negative.
    beta = tl.where(alpha.to(tl.float32).to(tl.int32, bitcast=True) < 0, norm, -norm)
    pivot = alpha - beta
    idle = tail_squared <= _negligible(alpha.dtype)
    weight = tl.where(idle, 0.0, -1.0 / (beta * pivot))
    return tl.where(idle, alpha, beta), tl.where(idle, 0.0, pivot), weight


@gluon.jit
def in_lapack_format(beta: gl.tensor, pivot: gl.tensor) -> gl.tuple:
    """The factor that gives u a first entry of 1, and tau. Both are 0 for the identity."""
    to_unit = gl.where(pivot == 0, 0.0, quotient(gl.zeros_like(pivot) + 1, pivot))
    return to_unit, gl.where(pivot == 0, 0.0, quotient(-pivot, beta))
