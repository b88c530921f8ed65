"""QR of a panel that is too tall for one program's registers, spread over the whole GPU.

The panel is a square top and a long tail. Cholesky QR in float64 compresses the tail to Q R. The
ordinary register kernel factors the stack [top; R], which has the panel's R, tau and T, and the
tail of V is Q times the lower half of the stack's V. It is TSQR with Cholesky QR for its leaf.

Cholesky QR squares the condition number, so each tail is checked on the GPU (`cholesky`). One that
fails gets a second pass, in a basis that the first pass made well-conditioned (`tail`).
"""

import math

import torch
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from qr_householder.block_reflector import BlockReflector
from qr_householder.partial_sums import Chunks, condense
from qr_householder.tall_panel.cholesky import REJECTED, STATE_COLUMNS, cholesky_pass
from qr_householder.tall_panel.tail import expand, gram_pass
from qr_householder.tile_qr import factor_own_tile
from qr_householder.tuning import PANEL, Tuning
from registry.launch import Matrices, Plan
from registry.launch.device import follow_previous, load


def factor_tall_panel(
    plan: Plan, panel: Matrices, tau: Matrices, reflector: BlockReflector, tuning: Tuning
) -> None:
    """As `factor_panel`, for a panel of at least `3 * PANEL` rows."""
    batch, stream = panel.batch, tuning.tail
    chunks = Chunks.of(panel.rows, batch, stream)
    programs = batch * chunks.count
    with plan.scope():
        stack = plan.allocate(panel.data.dtype, batch, 2 * PANEL, panel.columns)
        state = plan.allocate(torch.float64, batch, PANEL, STATE_COLUMNS)
        size = panel.columns + panel.columns % 2  # Even, so that it is read in vectors.
        grams = plan.allocate(torch.float64, programs, size, size)
        overlaps = plan.allocate(panel.data.dtype, batch, PANEL, PANEL)

        def gram(second: bool) -> tuple[Matrices, int]:
            arguments = panel, stack, state, grams, *chunks
            plan.launch(gram_pass, programs, *arguments, SECOND=second, **stream.parameters)
            sums = condense(plan, grams, batch)
            return sums, sums.batch // batch

        plan.launch(cholesky_pass, 2 * batch, *gram(second=False), stack, state, SECOND=False)
        plan.launch(
            _factor_stack,
            batch,
            *(*gram(second=True), stack, state, tau, reflector.v, reflector.t, overlaps.data),
            **tuning.panel_tile(stack.rows).parameters,
        )
        # Without partial sums to add up, the rows can be cut finer.
        chunks = Chunks.of(panel.rows, batch, stream._replace(shortest=stream.rows), math.inf)
        arguments = panel, stack, state, reflector.v, *chunks
        plan.launch(expand, batch * chunks.count, *arguments, **stream.parameters)


@gluon.jit
def _factor_stack(
    grams: Matrices,
    count: gl.tensor,
    stack: Matrices,
    state: Matrices,
    tau: Matrices,
    v: Matrices,
    t: Matrices,
    overlaps: gl.tensor,
    SHAPE: gl.constexpr,
    LANES: gl.constexpr,
    WARPS: gl.constexpr,
    CHAINED: gl.constexpr,
) -> None:
    follow_previous(CHAINED)
    if load(state, gl.program_id(0), 0, REJECTED) != 0:
        cholesky_pass(grams, count, stack, state, True, False)
        tl.debug_barrier()
    factor_own_tile(stack, stack, tau, v, t, None, overlaps, 1, SHAPE, LANES, WARPS, 1, False)
