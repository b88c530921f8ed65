"""Real and complex tiles alike, as tuples of one part or two. Triton has no complex numbers."""

import triton
import triton.language as tl

from registry.launch.device import load, store


@triton.jit
def load_parts(
    source: tl.tuple, index: tl.tensor, row: tl.tensor, column: tl.tensor, mask: tl.tensor = True
) -> tl.tuple:
    """From `Matrices.parts`."""
    real = load(source[0], index, row, column, mask)
    return (real,) if len(source) == 1 else (real, load(source[1], index, row, column, mask))


@triton.jit
def store_parts(
    target: tl.tuple,
    index: tl.tensor,
    row: tl.tensor,
    column: tl.tensor,
    x: tl.tuple,
    mask: tl.tensor = True,
) -> None:
    for part in tl.static_range(len(x)):
        store(target[part], index, row, column, x[part], mask)


@triton.jit
def conjugate(x: tl.tuple) -> tl.tuple:
    return x if len(x) == 1 else (x[0], -x[1])


@triton.jit
def choose(condition: tl.tensor, x: tl.tuple, y: tl.tuple) -> tl.tuple:
    real = tl.where(condition, x[0], y[0])
    return (real,) if len(x) == 1 else (real, tl.where(condition, x[1], y[1]))


@triton.jit
def only(condition: tl.tensor, x: tl.tuple) -> tl.tuple:
    return choose(condition, x, (0.0, 0.0))


@triton.jit
def scaled(x: tl.tuple, real: tl.tensor) -> tl.tuple:
    return [part * real for part in x]


@triton.jit
def plus(x: tl.tuple, y: tl.tuple) -> tl.tuple:
    return (x[0] + y[0],) if len(x) == 1 else (x[0] + y[0], x[1] + y[1])


@triton.jit
def real_product(x: tl.tuple, y: tl.tuple) -> tl.tensor:
    """The real part of conj(x) y."""
    return times(conjugate(x), y)[0]


@triton.jit
def times(x: tl.tuple, y: tl.tuple) -> tl.tuple:
    if len(x) == 1:
        return (x[0] * y[0],)
    else:
        return x[0] * y[0] - x[1] * y[1], x[0] * y[1] + x[1] * y[0]


@triton.jit
def minus_product(total: tl.tuple, x: tl.tuple, y: tl.tuple) -> tl.tuple:
    """total - x y, where x may be real on its own."""
    real = total[0] - x[0] * y[0]
    if len(y) == 1:
        return (real,)
    elif len(x) == 1:
        return real, total[1] - x[0] * y[1]
    else:
        return real + x[1] * y[1], total[1] - x[0] * y[1] - x[1] * y[0]
