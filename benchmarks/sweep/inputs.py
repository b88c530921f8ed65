"""Builds a problem's tensors, the same on every run."""

from random import Random
from typing import NamedTuple

import torch
from torch import Tensor

import registry
from benchmarks.sweep.problems import EIGH, FACTORISATIONS, Problem
from registry.testing.catalogue import KINDS, matrices, symmetrised
from registry.testing.rows import DTYPES
from registry.testing.tensors import random_tensor

_DISTINCT_HARD_MATRICES = 7


class Inputs(NamedTuple):
    source: Tensor
    """The values that the results are checked against. No op writes to it."""
    arguments: tuple[Tensor, ...]


def default_device() -> torch.device:
    return torch.device("cuda:0" if torch.cuda.is_available() else "cpu")


def build(problem: Problem, device: torch.device) -> Inputs:
    source = _values(problem, device)
    if problem.layout == "broadcast":
        source = source[:1].expand_as(source)
    if problem.op not in ("householder_product", "ormqr"):
        return Inputs(source, (_laid_out(source, problem.layout),))
    packed, tau = registry.get("geqrf")(source)
    arguments = _laid_out(packed, problem.layout), tau
    if problem.op == "householder_product":
        return Inputs(source, arguments)
    batch, m, _ = problem.shape
    sides = (m, problem.width) if problem.options.get("left", True) else (problem.width, m)
    other = random_tensor((batch, *sides), source.dtype, device, problem.seed + 1)
    return Inputs(source, (*arguments, _laid_out(other, problem.layout)))


def _values(problem: Problem, device: torch.device) -> Tensor:
    if problem.op in FACTORISATIONS:
        A = _matrices(problem, device)
        return symmetrised(A) if problem.op in EIGH else A
    shape = problem.resampled_shape if problem.op.endswith("_backward") else problem.shape
    dtype = DTYPES[problem.dtype]
    if problem.kind == "few_values":
        return (random_tensor(shape, torch.int32, device, problem.seed) % 100).to(dtype)
    x = random_tensor(shape, dtype, device, problem.seed)
    return x.add_(100) if problem.kind == "offset" else x


def _matrices(problem: Problem, device: torch.device) -> Tensor:
    (batch, m, n), dtype, seed = problem.shape, DTYPES[problem.dtype], problem.seed
    if problem.kind == "gaussian":
        return random_tensor(problem.shape, dtype, device, seed).mul_(problem.scale)
    # The catalogue builds one matrix at a time, so a long batch repeats a few.
    count = min(batch, _DISTINCT_HARD_MATRICES)
    kinds = Random(seed).sample(KINDS, count) if problem.kind == "mixed" else [problem.kind] * count
    distinct = matrices(kinds, m, n, scales=[problem.scale], dtype=dtype, device=device, seed=seed)
    return distinct[torch.arange(batch, device=device) % count]


def _laid_out(x: Tensor, layout: str) -> Tensor:
    """A copy of x."""
    *outer, last = x.shape
    match layout:
        case "broadcast":
            return x[:1].clone().expand_as(x)
        case "transposed":
            target = x.new_empty(x.mT.shape).mT
        case "nhwc":
            target = x.new_empty(x.movedim(1, -1).shape).movedim(-1, 1)
        case "padded":
            target = x.new_zeros(*outer, last + 1)[..., 1:]
        case "stepped":
            target = x.new_zeros(*outer, 2 * last)[..., ::2]
        case _:
            target = x.new_empty(x.shape)
    return target.copy_(x)
