"""The passes over a tall panel's rows: its Gram matrix, and the tail of V.

A rejected tail is replaced by the basis (tail + noise) inv(R1), where R1 is the Cholesky factor of
the shifted Gram matrix (Fukaya et al., 2020). The shift divides the condition number by 2^19. The
noise bounds what is left even for an exactly singular tail: it is fixed, a quarter of float32's
rounding error in each column's norm, and so leaves zero columns zero.
"""

import triton
import triton.language as tl

from qr_householder.partial_sums import locate
from qr_householder.product import store_operand
from qr_householder.tall_panel.cholesky import FIRST_INVERSE, INVERSE, REJECTED, SQUARED_NORMS
from qr_householder.tuning import PANEL
from registry.launch import Matrices
from registry.launch.device import follow_previous, load, store

_PANEL = tl.constexpr(PANEL)
# Twice as many rows as columns make the noise well-conditioned. More would add to the 1-norm error.
_NOISY_ROWS = tl.constexpr(2 * PANEL)
_NOISE_RANGE = tl.constexpr(2.0**-26 * (12 / (2 * PANEL)) ** 0.5)


@triton.jit
def _load_square(state: Matrices, matrix: tl.tensor, first_column: tl.constexpr) -> tl.tensor:
    index = tl.arange(0, _PANEL)
    return load(state, matrix, index[:, None], first_column + index[None, :])


@triton.jit
def _basis(
    panel: Matrices,
    state: Matrices,
    matrix: tl.tensor,
    tile: tl.tensor,
    ROWS: tl.constexpr,
    PRECONDITIONED: tl.constexpr,
) -> tl.tensor:
    """A row tile of the tail, or of the basis that replaces it. The top's rows read as zero."""
    row = tile * ROWS + tl.arange(0, ROWS)[:, None]
    column = tl.arange(0, _PANEL)[None, :]
    basis = load(panel, matrix, row, column, row >= _PANEL).to(tl.float64)
    if PRECONDITIONED:
        if tile * ROWS < _PANEL + _NOISY_ROWS:
            # The seed differs between panels, since one panel's noise ends up in the next.
            noise = tl.rand(panel.rows, (row * _PANEL + column).to(tl.int32)) - 0.5
            noise = tl.where(
                (row >= _PANEL) & (row < _PANEL + _NOISY_ROWS), noise * _NOISE_RANGE, 0.0
            )
            basis += noise.to(tl.float64) * tl.sqrt(load(state, matrix, column, SQUARED_NORMS))
        basis = tl.dot(basis, _load_square(state, matrix, FIRST_INVERSE), out_dtype=tl.float64)
    return basis


@triton.jit
def _copy_top(source: Matrices, target: Matrices, matrix: tl.tensor) -> None:
    index = tl.arange(0, _PANEL)
    row, column = index[:, None], index[None, :]
    store(target, matrix, row, column, load(source, matrix, row, column))


@triton.jit
def gram_pass(
    panel: Matrices,
    stack: Matrices,
    state: Matrices,
    grams: Matrices,
    chunks: tl.tensor,
    chunk_tiles: tl.tensor,
    SECOND: tl.constexpr,
    ROWS: tl.constexpr,
    STAGES: tl.constexpr,
    CHAINED: tl.constexpr,
) -> None:
    """Each chunk's share of the basis's Gram matrix. The first pass also fills the stack's top."""
    follow_previous(CHAINED)
    matrix, chunk, _, first, last = locate(1, chunks, chunk_tiles, panel.rows, ROWS)
    if SECOND:
        if load(state, matrix, 0, REJECTED) == 0:
            return
    elif chunk == chunks - 1:
        _copy_top(panel, stack, matrix)
    gram = tl.zeros((_PANEL, _PANEL), tl.float64)
    for tile in tl.range(first, last, num_stages=STAGES):
        basis = _basis(panel, state, matrix, tile, ROWS, SECOND)
        gram = tl.dot(tl.trans(basis), basis, gram, out_dtype=tl.float64)
    index = tl.arange(0, _PANEL)
    store(grams, matrix * chunks + chunk, index[None, :], index[:, None], gram)


@triton.jit
def _expand_rows(
    panel: Matrices,
    state: Matrices,
    v: Matrices,
    matrix: tl.tensor,
    coefficients: tl.tensor,
    first: tl.tensor,
    last: tl.tensor,
    ROWS: tl.constexpr,
    STAGES: tl.constexpr,
    PRECONDITIONED: tl.constexpr,
) -> None:
    column = tl.arange(0, _PANEL)[None, :]
    for tile in tl.range(first, last, num_stages=STAGES):
        row = tile * ROWS + tl.arange(0, ROWS)[:, None]
        basis = _basis(panel, state, matrix, tile, ROWS, PRECONDITIONED)
        values = tl.dot(basis, coefficients, out_dtype=tl.float64).to(tl.float32)
        store(panel, matrix, row, column, values, row >= _PANEL)
        store_operand(v, matrix, row, column, values, row >= _PANEL)


@triton.jit
def expand(
    panel: Matrices,
    stack: Matrices,
    state: Matrices,
    v: Matrices,
    chunks: tl.tensor,
    chunk_tiles: tl.tensor,
    ROWS: tl.constexpr,
    STAGES: tl.constexpr,
    CHAINED: tl.constexpr,
) -> None:
    """Overwrites the panel with the factored stack's top and the tail of V."""
    follow_previous(CHAINED)
    matrix, chunk, _, first, last = locate(1, chunks, chunk_tiles, panel.rows, ROWS)
    rejected = load(state, matrix, 0, REJECTED) != 0
    index = tl.arange(0, _PANEL)
    compressed = load(stack, matrix, _PANEL + index[:, None], index[None, :]).to(tl.float64)
    coefficients = tl.dot(_load_square(state, matrix, INVERSE), compressed, out_dtype=tl.float64)
    if rejected:
        _expand_rows(panel, state, v, matrix, coefficients, first, last, ROWS, 1, True)
    else:
        _expand_rows(panel, state, v, matrix, coefficients, first, last, ROWS, STAGES, False)
    if chunk == chunks - 1:
        _copy_top(stack, panel, matrix)
