"""QR of a panel that is too tall for one program's registers, spread over the whole GPU.

The panel is a square top and a long tail. Cholesky QR in float64 compresses the tail to Q R. The
ordinary register kernel factors the stack [top; R], which has the panel's R, tau and T, and the
tail of V is Q times the lower half of the stack's V. It is TSQR with Cholesky QR for its leaf.

Cholesky QR squares the condition number, so each tail is checked on the GPU (`cholesky`). One that
fails gets a second pass, in a basis that the first pass made well-conditioned (`tail`).
"""

import torch

from qr_householder.block_reflector import BlockReflector
from qr_householder.partial_sums import Chunks, condense
from qr_householder.tall_panel.cholesky import STATE_COLUMNS, cholesky_pass
from qr_householder.tall_panel.tail import expand, gram_pass
from qr_householder.tile_qr import factor_tile
from qr_householder.tuning import PANEL, Tuning
from registry.launch import Matrices, Plan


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
        for second in (False, True):
            plan.launch(
                gram_pass,
                programs,
                *(panel, stack, state, grams, *chunks),
                SECOND=second,
                **stream.parameters,
            )
            sums = condense(plan, grams, batch)
            plan.launch(cholesky_pass, batch, sums, sums.batch // batch, stack, state, int(second))
        factor_tile(plan, stack, stack, tau, tuning.panel_tile(stack.rows), *reflector)
        plan.launch(
            expand, programs, panel, stack, state, reflector.v, *chunks, **stream.parameters
        )
