"""A problem's op as a function of its tensors: ours, and the same in plain torch."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

import registry
from benchmarks.sweep.problems import RESIZES, Problem

Function = Callable[..., Any]

_IN_TORCH: dict[str, Function] = {
    "qr": torch.linalg.qr,
    "householder_product": torch.linalg.householder_product,
    "eigh": torch.linalg.eigh,
    "eigh_ex": torch.linalg.eigh,
    "eigvalsh": torch.linalg.eigvalsh,
    "tril_": torch.Tensor.tril_,
    "triu_": torch.Tensor.triu_,
    "unfold_backward": torch.ops.aten.unfold_backward.default,
}


def keywords(problem: Problem) -> dict[str, Any]:
    sizes = {"input_sizes": problem.shape} if problem.op.endswith("_backward") else {}
    return sizes | problem.options


def ours(problem: Problem, impl: str | None = None) -> Function:
    return partial(registry.get(problem.op, impl=impl), **keywords(problem))


def theirs(problem: Problem) -> Function:
    if problem.op in RESIZES:
        return _resize_backward(problem) if problem.op.endswith("_backward") else resize(problem)
    return partial(_IN_TORCH.get(problem.op) or getattr(torch, problem.op), **keywords(problem))


def compiled(function: Function) -> Function:
    # Problems share this code, and would otherwise run into the limit on recompiling it.
    torch.compiler.reset()
    return torch.compile(lambda *tensors: function(*tensors), dynamic=False)


def resize(problem: Problem) -> Function:
    """torch's forward pass, for an upsampling op or its backward one."""
    options = dict(problem.options)
    nearest = "nearest-exact" if options.pop("exact", False) else "nearest"
    mode = "bilinear" if "bilinear" in problem.op else nearest
    return partial(torch.nn.functional.interpolate, mode=mode, **options)


def _resize_backward(problem: Problem) -> Function:
    name, options, extents = problem.op, problem.options, problem.resampled_shape[2:]
    if options.get("exact"):
        name = "_" + name.replace("nearest", "nearest_exact")
    corners = [options.get("align_corners", False)] if "bilinear" in name else []
    scales = [options["scale_factor"]] * len(extents) if "scale_factor" in options else []
    operator = getattr(torch.ops.aten, name).default
    arguments = extents, problem.shape, *corners, *scales
    return lambda grad: operator(grad, *arguments)
