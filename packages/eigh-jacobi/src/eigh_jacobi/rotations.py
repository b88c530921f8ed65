"""Two-sided Jacobi in registers, with n / 2 rotations at a time.

Each round rotates the indices in seats (2 i, 2 i + 1), then reseats them all. The seating is a step
of a linear feedback shift register on the seat number. Its period is n - 1, so in that many rounds
every two indices meet once and all come home. A step is a swap within some pairs and a perfect
shuffle, which are cheap in any layout.

Rotations take Rutishauser's form (1966): x - s (y + x s / (1 + c)) and a_pp - t a_pq round less
than the textbook's. For a complex matrix, s has the phase of the entry that it annihilates.

The tile's axes are (matrix, row pair, row side, column pair, column side).
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from registry.floats import epsilon, exponent_of, power_of_two
from registry.parts import choose, conjugate, minus_product, only, scaled, times
from registry.registers import indices, interleaved, pick, reshape_to

# Convergence is quadratic, and takes about 6 sweeps in float32.
_MOST_SWEEPS = gl.constexpr(50)
_ROWS = gl.constexpr(1)
_COLUMNS = gl.constexpr(3)


@gluon.jit
def _index(x: gl.tensor, AXIS: gl.constexpr) -> gl.tensor:
    LAYOUT: gl.constexpr = x.type.layout
    return indices(x.shape, AXIS, LAYOUT)


@gluon.jit
def _partner(x: gl.tensor, AXIS: gl.constexpr) -> gl.tensor:
    is_first = _index(x, AXIS + 1) == 0
    return gl.where(is_first, pick(x, ~is_first, AXIS + 1), pick(x, is_first, AXIS + 1))


@gluon.jit
def _mirrored(z: gl.tuple, kept: gl.tensor) -> gl.tuple:
    """z where it is kept, and minus its conjugate elsewhere."""
    real = gl.where(kept, z[0], -z[0])
    return (real,) if len(z) == 1 else (real, z[1])


@gluon.jit
def _rotate(x: gl.tuple, sine: gl.tuple, half_tangent: gl.tuple, AXIS: gl.constexpr) -> gl.tuple:
    is_first = _index(x[0], AXIS + 1) == 0
    partner = [_partner(part, AXIS) for part in x]
    step = minus_product(partner, _mirrored(half_tangent, ~is_first), x)
    return minus_product(x, _mirrored(sine, is_first), step)


@gluon.jit
def _feed_back(x: gl.tensor, AXIS: gl.constexpr) -> gl.tensor:
    # z^k + z + 1 is primitive for k = 2, 3 and 4. For k = 5 it takes z^5 + z^2 + 1.
    TAP: gl.constexpr = 2 if x.shape[AXIS] == 16 else 1
    return gl.where((_index(x, AXIS) & TAP) != 0, _partner(x, AXIS), x)


@gluon.jit
def _reseat(x: gl.tensor, ROWS_TOO: gl.constexpr) -> gl.tensor:
    LAYOUT: gl.constexpr = x.type.layout
    if ROWS_TOO:
        shuffled = gl.permute(_feed_back(_feed_back(x, _COLUMNS), _ROWS), (0, 2, 1, 4, 3))
    else:
        shuffled = gl.permute(_feed_back(x, _COLUMNS), (0, 1, 2, 4, 3))
    return reshape_to(shuffled, x.shape, LAYOUT)


@gluon.jit
def _magnitude(x: gl.tuple) -> gl.tensor:
    """That of the larger part."""
    return gl.abs(x[0]) if len(x) == 1 else gl.maximum(gl.abs(x[0]), gl.abs(x[1]))


@gluon.jit
def _rotation(gap: gl.tensor, coupling: gl.tuple, negligible: gl.tensor) -> gl.tuple:
    """(sin, tan, tan of half) of the angle, at most 45 degrees, that annihilates a_qp.

    A negligible a_qp is dropped instead. Between equal eigenvalues its angle would be large.
    """
    squared = times(conjugate(scaled(coupling, 4)), coupling)[0]
    inverse_radius = gl.rsqrt(gl.fma(gap, gap, squared + epsilon(gap.dtype) ** 5))
    signed = [gl.where(gap < 0, -part, part) for part in coupling]
    cosine_squared = 0.5 + 0.5 * gl.abs(gap) * inverse_radius
    secant = gl.rsqrt(cosine_squared)
    sine = scaled(scaled(only(_magnitude(coupling) > negligible, signed), inverse_radius), secant)
    # A division would spend as long again on ranges that 1 + cos cannot reach.
    one_plus_cosine = 1 + cosine_squared * secant
    return sine, scaled(sine, secant), scaled(sine, gl.rsqrt(one_plus_cosine * one_plus_cosine))


@gluon.jit
def _for_rows(x: gl.tensor, row_pair: gl.tensor) -> gl.tensor:
    """A value for each pair of columns, handed to the same pair of rows."""
    if x.shape[_ROWS] > 1:
        return gl.gather(x, row_pair, _COLUMNS)
    else:
        return _as_rows(x)


@gluon.jit
def _as_rows(x: gl.tensor) -> gl.tensor:
    LAYOUT: gl.constexpr = x.type.layout
    return reshape_to(x, (x.shape[0], x.shape[_COLUMNS], x.shape[_COLUMNS + 1], 1, 1), LAYOUT)


@gluon.jit
def _rotate_pairs(
    a: gl.tuple,
    v: gl.tuple,
    lost: gl.tensor,
    blocks: gl.tuple,
    negligible: gl.tensor,
    used: gl.tensor,
) -> gl.tuple:
    """`blocks` are a's diagonal blocks, and `lost` is what rounding has taken from its diagonal.

    `used` marks the seats that hold no padding, if the compiler can follow that.
    """
    row_pair, column_pair = _index(a[0], _ROWS), _index(a[0], _COLUMNS)
    top, left = _index(a[0], _ROWS + 1) == 0, _index(a[0], _COLUMNS + 1) == 0
    old = pick(blocks[0], top == left, _ROWS + 1)
    coupling = conjugate([pick(pick(part, top, _ROWS + 1), ~left, _COLUMNS + 1) for part in blocks])
    gap = pick(old, ~left, _COLUMNS + 1) - pick(old, left, _COLUMNS + 1)
    sine, tangent, half_tangent = _rotation(gap, coupling, negligible)
    # A large eigenvalue grows by hundreds of tiny steps, so they are added by Kahan's method.
    signed = [gl.where(left, -part, part) for part in conjugate(tangent)]
    idle = _magnitude(sine) == 0
    change = gl.where(idle, 0.0, times(signed, coupling)[0] + lost)
    new = old + change
    new_lost = gl.where(idle, lost, change - (new - old))

    turned = _rotate(a, sine, half_tangent, _COLUMNS)
    new_v = _rotate(v, sine, half_tangent, _COLUMNS)
    if used is not None:
        paired = (used & _partner(used, _COLUMNS)) != 0
        turned = choose(paired, turned, a)
    sine = [_for_rows(part, row_pair) for part in conjugate(sine)]
    half_tangent = [_for_rows(part, row_pair) for part in conjugate(half_tangent)]
    new_a = _rotate(turned, sine, half_tangent, _ROWS)
    new_a = choose(row_pair != column_pair, new_a, (gl.where(top == left, new, 0.0), 0.0))
    if used is not None:
        new_a = only((used & _as_rows(used)) != 0, choose(_as_rows(paired), new_a, turned))
        new_v, new_lost = choose(paired, new_v, v), gl.where(paired, new_lost, lost)
    return new_a, new_v, new_lost


@gluon.jit
def _diagonal_blocks(a: gl.tensor, SHARED: gl.constexpr) -> gl.tensor:
    """Each pair of columns gets its 2 x 2 block. If warps share a, each thread gets a copy."""
    blocks = pick(a, _index(a, _ROWS) == _index(a, _COLUMNS), _ROWS)
    return blocks + gl.zeros_like(a) if SHARED else blocks


@gluon.jit
def _stagger(x: gl.tensor, LANES: gl.constexpr) -> gl.tensor:
    """Half the lanes along each axis swap their sides. A warp then reads 32 different banks."""
    for axis in gl.static_range(_ROWS, _COLUMNS + 1, 2):
        x = gl.where((_index(x, axis) & (LANES[axis] // 2)) != 0, _partner(x, axis), x)
    return x


@gluon.jit
def _next_round_sources(a: gl.tensor, LANES: gl.constexpr) -> gl.tensor:
    """Where `_exchange` finds each entry of the reseated a, and of its diagonal blocks."""
    PAIRS: gl.constexpr = a.shape[_ROWS]
    sides = 2 * _index(a, _ROWS + 1) + _index(a, _COLUMNS + 1)
    sources = _reseat((sides * PAIRS + _index(a, _ROWS)) * PAIRS + _index(a, _COLUMNS), True)
    return gl.join(_stagger(sources, LANES), _diagonal_blocks(sources, True))


@gluon.jit
def _exchange(a: gl.tensor, sources: gl.tensor, LANES: gl.constexpr) -> gl.tuple:
    """The reseated a and its diagonal blocks, in one trip through shared memory."""
    LAYOUT: gl.constexpr = a.type.layout
    # With the sides outermost, the lanes of a warp write to different banks.
    flat = gl.reshape(gl.permute(a, (0, 2, 4, 1, 3)), [a.numel])
    both = gl.gather(flat, gl.reshape(sources, [sources.numel]), 0)
    reseated, blocks = gl.split(gl.reshape(both, sources.shape))
    return _stagger(gl.convert_layout(reseated, LAYOUT), LANES), gl.convert_layout(blocks, LAYOUT)


@gluon.jit
def _peak(x: gl.tuple) -> gl.tensor:
    peak = _magnitude(x)
    for axis in gl.static_range(1, len(peak.shape)):
        peak = gl.max(peak, axis, keep_dims=True)
    return peak


@gluon.jit
def diagonalise(
    square: gl.tuple, LANES: gl.constexpr, WARPS: gl.constexpr, USED: gl.constexpr
) -> gl.tuple:
    """Solves the parts of a (matrix, row, column) tile of finite Hermitian matrices.

    Returns the real part of V*AV, V, and whether the former failed to become diagonal. The
    eigenvalues are not sorted; a row and column of zeros stays where it is. If V is unused, it is
    not computed. Nor are the rows and columns from `USED` on, which must be zero.
    """
    OUTER: gl.constexpr = square[0].type.layout
    LAYOUT: gl.constexpr = interleaved(LANES, WARPS)
    DTYPE: gl.constexpr = square[0].dtype
    SIZE: gl.constexpr = square[0].shape[1]
    SHAPE: gl.constexpr = (square[0].shape[0], SIZE // 2, 2, SIZE // 2, 2)
    exponent = exponent_of(_peak(square))
    a = [reshape_to(part, SHAPE, LAYOUT) for part in scaled(square, power_of_two(-exponent, DTYPE))]
    seat = 2 * _index(a[0], _COLUMNS) + _index(a[0], _COLUMNS + 1)
    off_diagonal = 2 * _index(a[0], _ROWS) + _index(a[0], _ROWS + 1) != seat
    v = choose(off_diagonal, [gl.zeros_like(part) for part in a], (1.0, 0.0))
    negligible = _peak(a) * (epsilon(DTYPE) / 8)
    failed = (_peak(only(off_diagonal, a)) > negligible).to(gl.int32)
    SHARED: gl.constexpr = WARPS[_ROWS] > 1
    sources = _next_round_sources(a[0], LANES) if SHARED else None
    blocks = [_diagonal_blocks(part, SHARED) for part in a]
    lost = gl.zeros_like(gl.sum(blocks[0], _ROWS + 1, keep_dims=True))
    sweeps = 0
    # Further sweeps leave a finished matrix's results as they are, so its neighbours do not matter.
    while (gl.max(gl.reshape(failed, [SHAPE[0]]), 0) > 0) & (sweeps < _MOST_SWEEPS):
        used = (seat < USED).to(gl.int32) if USED < SIZE else None
        for _ in range(SIZE - 1):
            if not SHARED:
                blocks = [_diagonal_blocks(part, False) for part in a]
            a, v, lost = _rotate_pairs(a, v, lost, blocks, negligible, used)
            if USED < SIZE:
                used = _reseat(used, False)
            v, lost = [_reseat(part, False) for part in v], _reseat(lost, False)
            if SHARED:
                pairs = [_exchange(part, sources, LANES) for part in a]
                a, blocks = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
            else:
                a = [_reseat(part, True) for part in a]
        failed = (_peak(only(off_diagonal, a)) > negligible).to(gl.int32)
        if USED < SIZE:
            v = only(_as_rows(seat) < USED, v)
        sweeps += 1
    values = reshape_to(a[0], square[0].shape, OUTER) * power_of_two(exponent, DTYPE)
    vectors = [reshape_to(part, values.shape, OUTER) for part in v]
    return values, vectors, reshape_to(failed, exponent.shape, OUTER) > 0
