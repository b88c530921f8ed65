"""Two-sided Jacobi in registers, with n / 2 rotations at a time.

Each round rotates the indices in seats (2 i, 2 i + 1), then reseats them all. The seating is a step
of a linear feedback shift register on the seat number. Its period is n - 1, so in that many rounds
every two indices meet once and all come home. A step is a swap within some pairs and a perfect
shuffle, which are cheap in any layout.

Rotations take Rutishauser's form (1966): x - s (y + x s / (1 + c)) and a_pp - t a_pq round less
than the textbook's. The tile's axes are (matrix, row pair, row side, column pair, column side).
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from registry.floats import epsilon, exponent_of, power_of_two
from registry.registers import indices, pick, reshape_to

# Convergence is quadratic, and takes about 6 sweeps in float32.
_MOST_SWEEPS = gl.constexpr(50)
_ROWS = gl.constexpr(1)
_COLUMNS = gl.constexpr(3)


@gluon.constexpr_function
def _layout(lanes: tuple[int, ...], warps: tuple[int, ...]) -> object:
    return gl.BlockedLayout([1] * 5, list(lanes), list(warps), [4, 3, 2, 1, 0])


@gluon.jit
def _index(x: gl.tensor, AXIS: gl.constexpr) -> gl.tensor:
    LAYOUT: gl.constexpr = x.type.layout
    return indices(x.shape, AXIS, LAYOUT)


@gluon.jit
def _partner(x: gl.tensor, AXIS: gl.constexpr) -> gl.tensor:
    is_first = _index(x, AXIS + 1) == 0
    return gl.where(is_first, pick(x, ~is_first, AXIS + 1), pick(x, is_first, AXIS + 1))


@gluon.jit
def _rotate(
    x: gl.tensor, sine: gl.tensor, half_tangent: gl.tensor, AXIS: gl.constexpr
) -> gl.tensor:
    is_first = _index(x, AXIS + 1) == 0
    step = _partner(x, AXIS) + gl.where(is_first, half_tangent, -half_tangent) * x
    return x - gl.where(is_first, sine, -sine) * step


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
def _rotation(gap: gl.tensor, coupling: gl.tensor, negligible: gl.tensor) -> gl.tuple:
    """(sin, tan, tan of half) of the angle, at most 45 degrees, that annihilates a_pq.

    A negligible a_pq is dropped instead. Between equal eigenvalues its angle would be large.
    """
    inverse_radius = gl.rsqrt(gl.fma(gap, gap, 4 * coupling * coupling + epsilon(gap.dtype) ** 5))
    coupling = gl.where(gl.abs(coupling) <= negligible, 0.0, gl.where(gap < 0, -coupling, coupling))
    cosine_squared = 0.5 + 0.5 * gl.abs(gap) * inverse_radius
    secant = gl.rsqrt(cosine_squared)
    sine = coupling * inverse_radius * secant
    # A division would spend as long again on ranges that 1 + cos cannot reach.
    one_plus_cosine = 1 + cosine_squared * secant
    return sine, sine * secant, sine * gl.rsqrt(one_plus_cosine * one_plus_cosine)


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
    a: gl.tensor,
    v: gl.tensor,
    lost: gl.tensor,
    blocks: gl.tensor,
    negligible: gl.tensor,
    used: gl.tensor,
) -> gl.tuple:
    """`blocks` are a's diagonal blocks, and `lost` is what rounding has taken from its diagonal.

    `used` marks the seats that hold no padding, if the compiler can follow that.
    """
    row_pair, column_pair = _index(a, _ROWS), _index(a, _COLUMNS)
    top, left = _index(a, _ROWS + 1) == 0, _index(a, _COLUMNS + 1) == 0
    old = pick(blocks, top == left, _ROWS + 1)
    coupling = pick(pick(blocks, top, _ROWS + 1), ~left, _COLUMNS + 1)
    gap = pick(old, ~left, _COLUMNS + 1) - pick(old, left, _COLUMNS + 1)
    sine, tangent, half_tangent = _rotation(gap, coupling, negligible)
    # A large eigenvalue grows by hundreds of tiny steps, so they are added by Kahan's method.
    change = gl.where(sine == 0, 0.0, gl.where(left, -tangent, tangent) * coupling + lost)
    new = old + change
    new_lost = gl.where(sine == 0, lost, change - (new - old))

    turned, new_v = (
        _rotate(a, sine, half_tangent, _COLUMNS),
        _rotate(v, sine, half_tangent, _COLUMNS),
    )
    if used is not None:
        paired = (used & _partner(used, _COLUMNS)) != 0
        turned = gl.where(paired, turned, a)
    new_a = _rotate(turned, _for_rows(sine, row_pair), _for_rows(half_tangent, row_pair), _ROWS)
    new_a = gl.where(row_pair == column_pair, gl.where(top == left, new, 0.0), new_a)
    if used is not None:
        new_a = gl.where(_as_rows(paired), new_a, turned)
        new_a = gl.where((used & _as_rows(used)) != 0, new_a, 0.0)
        new_v, new_lost = gl.where(paired, new_v, v), gl.where(paired, new_lost, lost)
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
def _peak(x: gl.tensor) -> gl.tensor:
    x = gl.abs(x)
    for axis in gl.static_range(1, len(x.shape)):
        x = gl.max(x, axis, keep_dims=True)
    return x


@gluon.jit
def diagonalise(
    square: gl.tensor, LANES: gl.constexpr, WARPS: gl.constexpr, USED: gl.constexpr
) -> gl.tuple:
    """Solves a (matrix, row, column) tile of finite symmetric matrices.

    Returns V'AV, V, and whether the former failed to become diagonal. The eigenvalues are not
    sorted; a row and column of zeros stays where it is. If V is unused, it is not computed.
    Nor are the rows and columns from `USED` on, which must be zero.
    """
    OUTER: gl.constexpr = square.type.layout
    LAYOUT: gl.constexpr = _layout(LANES, WARPS)
    SIZE: gl.constexpr = square.shape[1]
    SHAPE: gl.constexpr = (square.shape[0], SIZE // 2, 2, SIZE // 2, 2)
    exponent = exponent_of(_peak(square))
    a = reshape_to(square * power_of_two(-exponent, square.dtype), SHAPE, LAYOUT)
    on_diagonal = (_index(a, 1) == _index(a, 3)) & (_index(a, 2) == _index(a, 4))
    v = gl.zeros_like(a) + on_diagonal.to(a.dtype)
    negligible = _peak(a) * (epsilon(a.dtype) / 8)
    failed = (_peak(gl.where(on_diagonal, 0.0, a)) > negligible).to(gl.int32)
    SHARED: gl.constexpr = WARPS[_ROWS] > 1
    sources = _next_round_sources(a, LANES) if SHARED else None
    blocks = _diagonal_blocks(a, SHARED)
    lost = gl.zeros_like(gl.sum(blocks, _ROWS + 1, keep_dims=True))
    sweeps = 0
    # Further sweeps leave a finished matrix's results as they are, so its neighbours do not matter.
    while (gl.max(gl.reshape(failed, [SHAPE[0]]), 0) > 0) & (sweeps < _MOST_SWEEPS):
        seat = 2 * _index(a, _COLUMNS) + _index(a, _COLUMNS + 1)
        used = (seat < USED).to(gl.int32) if USED < SIZE else None
        for _ in range(SIZE - 1):
            if not SHARED:
                blocks = _diagonal_blocks(a, False)
            a, v, lost = _rotate_pairs(a, v, lost, blocks, negligible, used)
            if USED < SIZE:
                used = _reseat(used, False)
            v, lost = _reseat(v, False), _reseat(lost, False)
            if SHARED:
                a, blocks = _exchange(a, sources, LANES)
            else:
                a = _reseat(a, True)
        failed = (_peak(gl.where(on_diagonal, 0.0, a)) > negligible).to(gl.int32)
        if USED < SIZE:
            v = gl.where(_as_rows(seat) < USED, v, 0.0)
        sweeps += 1
    a = reshape_to(a, square.shape, OUTER) * power_of_two(exponent, square.dtype)
    return a, reshape_to(v, square.shape, OUTER), reshape_to(failed, exponent.shape, OUTER) > 0
