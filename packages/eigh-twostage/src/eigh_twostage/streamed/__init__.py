"""Complex to real tridiagonal in one stage, and back, for a matrix that outgrows the registers.

Each reflector I - tau v v* has a real tau. So on interleaved real and imaginary parts it is two
real reflectors, those of v and of i v, and the real `ormqr` can apply it. The price is a complex
subdiagonal, which a diagonal matrix of phases makes real: A = Q D T D* Q*.
"""

from eigh_twostage.streamed.expansion import undo_streamed
from eigh_twostage.streamed.reduction import Reflectors, allocate_parts, reduce_streamed

__all__ = ["Reflectors", "allocate_parts", "reduce_streamed", "undo_streamed"]
