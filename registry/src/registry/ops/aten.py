"""The operators of torch's dispatcher that each built-in op replaces under `override`.

They sit below autograd, so torch's own derivatives apply, and what those call comes here too. The
dispatcher leaves out arguments that have their default value.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from registry.records import AtenOperator, LeftToTorch

Run = Callable[..., Any]


def same_arguments(
    op: str, name: str, out: str | None, only_translates: bool = True, around: Run | None = None
) -> tuple[AtenOperator]:
    def kernel(run: Run, *args: Any, **kwargs: Any) -> Any:
        return run(op, *args, **kwargs)

    return (AtenOperator(name, out, kernel, only_translates, around),)


def _eigh(run: Run, A: Tensor, UPLO: str = "L", compute_v: bool = True) -> Any:
    return run("eigh" if compute_v else "eigvalsh", A, UPLO)


def _with_both_results(eigh: Run, A: Tensor, UPLO: str = "L", compute_v: bool = True) -> Any:
    results = eigh(A, UPLO, compute_v)
    return results if compute_v else (results, A.new_empty(0))


def _with_all_three_results(
    unique: Run, x: Tensor, sorted: bool = True, inverse: bool = False, counts: bool = False
) -> tuple[Tensor, ...]:
    results = unique(x, sorted, inverse, counts)
    values, *extras = results if inverse or counts else (results,)
    unwanted = functools.partial(x.new_empty, 0, dtype=torch.int64)
    return values, extras[0] if inverse else unwanted(), extras[-1] if counts else unwanted()


EIGH = (AtenOperator("_linalg_eigh", "eigenvalues", _eigh, True, _with_both_results),)
UNIQUE = same_arguments("unique", "_unique2", None, around=_with_all_three_results)


def _resize(op: str, exact: bool, run: Run, x: Tensor, size: list[int], *rest: Any) -> Any:
    scales = list(rest)
    input_sizes = [scales.pop(0)] if op.endswith("_backward") else []
    variant = {"align_corners": scales.pop(0)} if "bilinear" in op else {"exact": exact}
    if not scales:
        return run(op, x, *input_sizes, size, **variant)
    # aten takes a size and scales that need not agree, as `F.interpolate`'s always do.
    pairs = zip((input_sizes[0] if input_sizes else x.shape)[2:], scales, strict=False)
    if [extent * (scale or 0) // 1 for extent, scale in pairs] != size:
        raise LeftToTorch
    return run(op, x, *input_sizes, None, scales, **variant)


def _with_contiguous_result(
    backward: Run, grad: Tensor, size: list[int], input_size: list[int], *scales: Any
) -> Tensor:
    """Reorders the smaller of the two tensors."""
    if grad.numel() < math.prod(input_size):
        grad = grad.contiguous()
    return backward(grad, size, input_size, *scales).contiguous()


def resizing(op: str) -> tuple[AtenOperator, ...]:
    out = "grad_input" if op.endswith("_backward") else "out"
    names = [op, "_" + op.replace("nearest", "nearest_exact")] if "nearest" in op else [op]
    # This is the one pass in which torch drops a channels-last format.
    around = _with_contiguous_result if op == "upsample_nearest3d_backward" else None
    return tuple(
        AtenOperator(name, out, functools.partial(_resize, op, name != op), True, around)
        for name in names
    )
