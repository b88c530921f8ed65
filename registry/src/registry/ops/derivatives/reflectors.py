"""The derivatives of `householder_product` and `ormqr`, in a few matrix products.

The reflectors' product is H = I - V T V' (Schreiber and Van Loan, 1989). With D = diag(tau) and S
the strict upper triangle of V'V, T = L D for L = inv(I + D S), which also holds where tau is 0. So
dT = L dD (I - S T) - T dS T.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from registry.ops.derivatives.precision import never_in_tf32
from registry.records import Derivative, Forward


class _Product(NamedTuple):
    V: Tensor
    S: Tensor
    L: Tensor
    T: Tensor
    unused_columns: int

    @classmethod
    def of(cls, A: Tensor, tau: Tensor) -> "_Product":
        m, count = A.shape[-2], tau.shape[-1]
        identity = torch.eye(m, count, dtype=A.dtype, device=A.device)
        V = A[..., :count].tril(-1) + identity
        S = (V.mH @ V).triu(1)
        L = torch.linalg.solve_triangular(
            tau[..., None] * S, identity[:count].expand_as(S), upper=True, unitriangular=True
        )
        return cls(V, S, L, L * tau[..., None, :], A.shape[-1] - count)

    def times(self, X: Tensor, adjoint: bool) -> Tensor:
        return X - self.V @ ((self.T.mH if adjoint else self.T) @ (self.V.mH @ X))

    def backward(self, X: Tensor, Y: Tensor) -> tuple[Tensor, Tensor]:
        """The gradients of A and tau, when that of H is X Y'."""
        V, S, L, T, unused_columns = self
        XV, YV = X.mH @ V, Y.mH @ V
        of_T = -XV.mH @ YV
        of_TT = of_T @ T.mH
        of_S = -(T.mH @ of_TT).triu(1)
        of_V = V @ (of_S + of_S.mH) - X @ (YV @ T.mH) - Y @ (XV @ T)
        of_tau = (L.conj() * (of_T - of_TT @ S.mH)).sum(-2)
        return torch.nn.functional.pad(of_V.tril(-1), (0, unused_columns)), of_tau


@never_in_tf32
def _householder_product_backward(forward: Forward, gradient: Tensor) -> tuple[Tensor, Tensor]:
    A, tau = forward.saved
    first_columns = torch.eye(A.shape[-2], A.shape[-1], dtype=A.dtype, device=A.device)
    return _Product.of(A, tau).backward(gradient, first_columns)


@never_in_tf32
def _ormqr_backward(forward: Forward, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    A, tau, other = forward.saved
    left, adjoint = forward.arguments["left"], forward.arguments["transpose"]
    if not left:  # C H = (H'C')'.
        other, gradient, adjoint = other.mH, gradient.mH, not adjoint
    H = _Product.of(A, tau)
    of_other = H.times(gradient, not adjoint)
    of_A, of_tau = H.backward(other, gradient) if adjoint else H.backward(gradient, other)
    return of_A, of_tau, of_other if left else of_other.mH


HOUSEHOLDER_PRODUCT_DERIVATIVE = Derivative(
    _householder_product_backward, saves_input=True, every_tensor=True
)
ORMQR_DERIVATIVE = Derivative(_ormqr_backward, saves_input=True, every_tensor=True)
