"""The derivatives of A = V W V', by first-order perturbation theory.

gA is the Hermitian part of U (U'gV / gaps) V' + V gW V', where U holds every eigenvector, V the
wanted ones, and gaps[i, j] = w[j] - w[i]. As in torch it belongs to both triangles, whichever was
read. Without gV there is no division, so a function of the eigenvalues may have repeated ones.
"""

from typing import Any

import torch
from torch import Tensor

from registry.ops.derivatives.precision import never_in_tf32
from registry.records import Derivative, Forward


def _through_values(V: Tensor, of_values: Tensor) -> Tensor:
    return (V * of_values[..., None, :]) @ V.mH


def _gaps(own: Tensor, others: Tensor) -> Tensor:
    return own[..., None, :] - others[..., None]


def _among_the_wanted(values: Tensor, V: Tensor, of_V: Tensor) -> Tensor:
    overlaps = V.mH @ of_V
    same = torch.eye(V.shape[-1], dtype=torch.bool, device=V.device)
    # An eigenvector's length and phase are free, so the diagonal adds nothing.
    rotations = (overlaps - overlaps.mH) / (2 * _gaps(values, values).masked_fill(same, 1))
    return V @ rotations.masked_fill(same, 0) @ V.mH


def _towards_the_rest(forward: Forward, values: Tensor, V: Tensor, of_V: Tensor) -> Tensor:
    """A subset's vectors also turn towards the others, which the forward pass never computed."""
    first, last = forward.arguments["subset_by_index"]
    everything = _solve_again(forward, subset_by_index=None)[:2]
    others, U = (torch.cat([x[..., :first], x[..., last + 1 :]], -1) for x in everything)
    half = U @ (U.mH @ of_V / (2 * _gaps(values, others))) @ V.mH
    return half + half.mH


def _solve_again(forward: Forward, subset_by_index: Any) -> Any:
    A, UPLO, precision = forward.saved[0], forward.arguments["UPLO"], forward.options["precision"]
    return forward.get("eigh_ex")(A, UPLO, subset_by_index=subset_by_index, precision=precision)


def _is_subset(arguments: dict[str, Any]) -> bool:
    return arguments["subset_by_index"] is not None


@never_in_tf32
def _eigh_backward(
    forward: Forward, of_values: Tensor | None, of_V: Tensor | None, of_info: Any = None
) -> Tensor:
    subset = _is_subset(forward.arguments)
    values, V = forward.saved[subset:][:2]
    terms = [] if of_values is None else [_through_values(V, of_values)]
    if of_V is not None:
        terms.append(_among_the_wanted(values, V, of_V))
        if subset:
            terms.append(_towards_the_rest(forward, values, V, of_V))
    return sum(terms[1:], terms[0])


@never_in_tf32
def _eigvalsh_backward(forward: Forward, of_values: Tensor) -> Tensor:
    vectors = _solve_again(forward, forward.arguments["subset_by_index"])[1]
    return _through_values(vectors, of_values)


EIGH_DERIVATIVE = Derivative(_eigh_backward, saves_input=_is_subset, saves_results=True)
EIGVALSH_DERIVATIVE = Derivative(_eigvalsh_backward, saves_input=True)
