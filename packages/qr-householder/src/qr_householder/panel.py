"""QR of one panel of at most `PANEL` columns, of any height."""

from qr_householder.block_reflector import BlockReflector
from qr_householder.tall_panel import factor_tall_panel
from qr_householder.tile_qr import factor_tile
from qr_householder.tuning import Tuning
from registry.launch import Matrices, Plan


def factor_panel(
    plan: Plan, panel: Matrices, tau: Matrices, reflector: BlockReflector, tuning: Tuning
) -> None:
    """Factors the column-major `panel` in place, and writes `tau` and the panel's `reflector`."""
    if panel.rows <= tuning.tallest_tile:
        factor_tile(plan, panel, panel, tau, tuning.panel_tile(panel.rows), *reflector)
    else:
        factor_tall_panel(plan, panel, tau, reflector, tuning)
