"""Dense to tridiagonal in one stage, and back, for a matrix that fits one SM's registers.

The matrix may be complex; the tridiagonal one is always real. The reflectors are LAPACK's.
"""

from eigh_twostage.direct.expansion import undo_tridiagonalisation
from eigh_twostage.direct.reduction import tridiagonalise

__all__ = ["tridiagonalise", "undo_tridiagonalisation"]
