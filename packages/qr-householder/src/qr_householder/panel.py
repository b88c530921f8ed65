"""QR of one panel of at most `PANEL` columns, of any height."""

import dataclasses

import torch

from qr_householder.block_reflector import BlockReflector
from qr_householder.tall_panel import factor_tall_panel
from qr_householder.tile_qr import factor_tile
from qr_householder.tree_panel import factor_tree_panel
from qr_householder.tuning import Tuning
from registry.launch import Matrices, Plan


def factor_panel(
    plan: Plan, panel: Matrices, tau: Matrices, reflector: BlockReflector, tuning: Tuning
) -> None:
    """Factors the column-major `panel` in place, and writes `tau` and the panel's `reflector`."""
    # Vectors gain nothing here, and kernels would be compiled both with and without them.
    tau = tau._replace(data=dataclasses.replace(tau.data, buffer_aligned=False))
    if panel.rows <= tuning.tallest_panel:
        factor_tile(
            plan, panel, panel, tau, tuning.panel_tile(panel.rows), reflector.v, reflector.t
        )
    elif tuning.dtype == torch.float64:
        factor_tree_panel(plan, panel, tau, reflector, tuning, factor_panel)
    else:
        factor_tall_panel(plan, panel, tau, reflector, tuning)
