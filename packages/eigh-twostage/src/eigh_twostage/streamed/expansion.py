"""Turns the tridiagonal matrix's real eigenvectors into the complex matrix's."""

import triton
import triton.language as tl

from eigh_twostage.streamed.reduction import Reflectors
from eigh_twostage.tuning import Tuning
from qr_householder.ormqr import apply_q
from registry.launch import Matrices, Plan
from registry.launch.device import follow_previous, load
from registry.parts import load_parts, scaled, store_parts

_BLOCK = 512


def undo_streamed(
    plan: Plan, reflectors: Reflectors, real: Matrices, vectors: Matrices, tuning: Tuning
) -> None:
    """vectors = Q D real. Both are dense and column-major."""
    assert reflectors.v
    batch, n, count = vectors.batch, vectors.rows, vectors.columns
    blocks = triton.cdiv(n * count, _BLOCK)
    plan.launch(_turn, batch * blocks, reflectors.phases, real, vectors.parts(), blocks, _BLOCK)
    interleaved = Matrices.column_major(vectors.parts()[0].data, batch, 2 * n, count)
    with plan.scope():
        apply_q(plan, reflectors.v, reflectors.tau, interleaved, interleaved, tuning.qr)


@triton.jit
def _turn(
    phases: tl.tuple,
    real: Matrices,
    vectors: tl.tuple,
    blocks: tl.tensor,
    BLOCK: tl.constexpr,
    CHAINED: tl.constexpr,
) -> None:
    follow_previous(CHAINED)
    matrix = tl.program_id(0) // blocks
    index = (tl.program_id(0) % blocks).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    row, column = index % real.rows, index // real.rows
    phase = load_parts(phases, matrix, row, 0)
    store_parts(vectors, matrix, row, column, scaled(phase, load(real, matrix, row, column)))
