"""The derivative of A = QR, where the leading square of R is invertible.

It is the formula of Liao, Liu, Wang and Xiang, "Differentiable Programming Tensor Networks" (2019):
gA = (gQ + Q sym(gR R' - Q' gQ)) inv(R)', where sym mirrors the upper triangle. A wide A = [X Y] is
the square X = QU with V = Q'Y beside it.
"""

import torch
from torch import Tensor

from registry.ops.derivatives.precision import never_in_tf32
from registry.records import Derivative, Forward


def _of_tall(Q: Tensor, R: Tensor, of_Q: Tensor, of_R: Tensor) -> Tensor:
    upper = (of_R @ R.mH - Q.mH @ of_Q).triu()
    mirrored = upper + upper.mH - upper.diagonal(0, -2, -1).real.diag_embed()
    return torch.linalg.solve_triangular(R.mH, of_Q + Q @ mirrored, upper=False, left=False)


@never_in_tf32
def _backward(forward: Forward, of_Q: Tensor | None, of_R: Tensor | None) -> Tensor:
    (Q, R), (m, n), mode = forward.saved, forward.shape[-2:], forward.options["mode"]
    if mode == "r":
        raise RuntimeError("qr: the derivative needs Q, which mode='r' does not compute")
    if mode == "complete" and m > n:
        raise RuntimeError("qr: mode='complete' is not differentiable with more rows than columns")
    of_Q = torch.zeros_like(Q) if of_Q is None else of_Q
    of_R = torch.zeros_like(R) if of_R is None else of_R
    if m >= n:
        return _of_tall(Q, R, of_Q, of_R)
    (U, V), (of_U, of_V) = R.split([m, n - m], -1), of_R.split([m, n - m], -1)
    return torch.cat([_of_tall(Q, U, of_Q + Q @ (V @ of_V.mH), of_U), Q @ of_V], -1)


QR_DERIVATIVE = Derivative(_backward, saves_results=True)
