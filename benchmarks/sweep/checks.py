"""Decides whether a result is right: by the accuracy rule, or beside torch in a wider dtype."""

import math
from typing import Any

import torch
from torch import Tensor

from benchmarks.sweep.calls import resize, theirs
from benchmarks.sweep.costs import products
from benchmarks.sweep.inputs import Inputs
from benchmarks.sweep.problems import FACTORISATIONS, RESIZES, VARIANCES, Problem
from registry import testing
from registry.testing.ratios import quotient
from registry.testing.rows import sample
from registry.testing.tensors import assert_same

_MOST_PRODUCTS_ON_CPU = 768**3
_MOST_ENTRIES_ON_CPU = 2**22
_ALLOWED_EPS = 100
"""For the results that LAPACK's ratios do not cover. One TF32 product would score thousands."""


def tensors_of(result: Any) -> tuple[Tensor, ...]:
    return (result,) if isinstance(result, Tensor) else tuple(result)


def check(problem: Problem, inputs: Inputs, result: Any, *, always_lapack: bool = False) -> None:
    """Raises `AssertionError`. Large matrices are judged by their device's library, for speed."""
    results, x = tensors_of(result), inputs.source
    if problem.op in FACTORISATIONS:
        if not all(each.isfinite().all() for each in results):
            raise AssertionError("the result holds NaN or Inf")
        entries = max(each[0].numel() for each in results if each.numel())
        large = products(problem) > _MOST_PRODUCTS_ON_CPU or entries > _MOST_ENTRIES_ON_CPU
        judge = x.device.type if large and not always_lapack else "cpu"
        try:
            _check_factorisation(problem, inputs, results, judge)
        except AssertionError as error:
            stand_in = "" if judge == "cpu" else "with cuSOLVER standing in for LAPACK, "
            raise AssertionError(f"{stand_in}{error}") from None
    elif problem.op in RESIZES:
        # torch takes the planes one after another, which is slow if they are many and small.
        x, part = sample(x, *results, most=32)
        _check_resize(problem.with_batch(len(x)), x, part)
    elif problem.op in (*VARIANCES, "unfold_backward") and x.is_floating_point():
        exact = tuple(each.to(x.dtype) for each in tensors_of(theirs(problem)(x.double())))
        torch.testing.assert_close(results, exact, equal_nan=True)
    else:
        agree = torch.testing.assert_close if problem.op == "trace" else assert_same
        agree(results, tensors_of(theirs(problem)(x.clone())))


def _check_factorisation(
    problem: Problem, inputs: Inputs, results: tuple[Tensor, ...], judge: str
) -> None:
    def few(*batches: Tensor) -> list[Tensor]:
        return sample(*batches, most=8 if products(problem) <= 256**3 else 2)

    (A,) = few(inputs.source)
    match problem.op:
        case "geqrf":
            testing.assert_qr_accurate(A, *few(*results), judge=judge)
        case "qr" if problem.options.get("mode") == "r":
            (R,) = few(results[1])
            assert_same(R, R.triu())
            _assert_near(R.double().mT @ R.double(), A.double().mT @ A.double(), A.dtype)
        case "qr":
            testing.assert_factors_accurate(A, *few(*results), judge=judge)
        case "householder_product":
            Q, packed = few(*results, inputs.arguments[0])
            testing.assert_factors_accurate(A, Q, packed[:, : A.shape[-1]].triu(), judge=judge)
        case "ormqr":
            exact = theirs(problem)(*(each.double() for each in few(*inputs.arguments)))
            _assert_near(few(*results)[0], exact, A.dtype)
        case "eigvalsh":
            testing.assert_eigvalsh_accurate(A, few(*results)[0], judge=judge)
        case _:
            testing.assert_eigh_accurate(A, *few(*results[:2]), judge=judge)


def _assert_near(result: Tensor, exact: Tensor, dtype: torch.dtype) -> None:
    error, size = (torch.linalg.matrix_norm(x) for x in (result - exact, exact))
    worst = float(quotient(error, size).max()) / torch.finfo(dtype).eps
    if not worst <= _ALLOWED_EPS:
        raise AssertionError(f"the relative error is {worst:.3g} eps, over {_ALLOWED_EPS}")


def _check_resize(problem: Problem, x: Tensor, result: Tensor) -> None:
    if "bilinear" in problem.op:
        # Not float64, in which torch would place the pixels differently.
        wide = x.to(torch.promote_types(x.dtype, torch.float32))
        torch.testing.assert_close(result, theirs(problem)(wide).to(x.dtype))
    elif problem.op.endswith("_backward"):
        # torch's backward pass can round an index unlike its forward pass, so transpose the latter.
        pixels = torch.arange(math.prod(problem.shape[2:]), dtype=torch.float64, device=x.device)
        read = resize(problem)(pixels.view(1, 1, *problem.shape[2:])).flatten().long()
        exact = pixels.new_zeros(problem.shape)
        exact.flatten(2).index_add_(2, read, x.flatten(2).double())
        torch.testing.assert_close(result, exact.to(x.dtype))
    else:
        assert_same(result, theirs(problem)(x))
