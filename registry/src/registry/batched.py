"""The host side of an op on matrices: results, slices and cached plans. Imports Triton."""

import functools
import math
from collections.abc import Callable, Hashable
from typing import NamedTuple

import torch
import triton
from torch import Tensor

from registry.hardware import Hardware, describe
from registry.launch import Matrices, Plan, Replay
from registry.launch.arguments import VECTOR_BYTES
from registry.launch.replay import Layout

_CACHED_SHAPES = 256


class Recipe(NamedTuple):
    """How to solve one shape of problem."""

    results: list[tuple[tuple[int, ...], torch.dtype]]
    """The shape, of up to two dimensions, and the dtype of each result for one matrix."""
    steps: Callable[..., None]
    """`steps(plan, source, *results)` adds the launches. Results are column-major `Matrices`."""
    workspace_limit: float = math.inf
    """A batch that would need more bytes runs in slices."""


class Batched:
    """Turns `recipe(hardware, (batch, m, n), dtype, *options)` into a function of tensors."""

    def __init__(self, recipe: Callable[..., Recipe]) -> None:
        self._recipe = recipe
        self._prepared = functools.lru_cache(_CACHED_SHAPES)(self._prepare)

    def __call__(self, A: Tensor, *options: Hashable) -> list[Tensor]:
        if A.is_neg():
            A = A.resolve_neg()
        aligned = A.data_ptr() % VECTOR_BYTES == 0
        return self._prepared(A.shape, A.stride(), aligned, A.dtype, A.device, options)(A)

    def plan(
        self,
        hardware: Hardware,
        shape: tuple[int, ...],
        dtype: torch.dtype,
        *options: Hashable,
        strides: tuple[int, ...] | None = None,
        aligned: bool = True,
    ) -> Plan:
        """The plan for a (batch, m, n) input, to be run on it and the results."""
        batch, m, n = shape
        recipe = self._recipe(hardware, shape, dtype, *options)
        at_once = batch
        while True:
            plan = Plan(hardware)
            data = plan.tensor(dtype, aligned=aligned)
            views = [Matrices(data, *shape, *(strides or (m * n, n, 1)))]
            for each, result_dtype in recipe.results:
                rows, columns = (*each, 1, 1)[:2]
                views.append(Matrices.column_major(plan.tensor(result_dtype), batch, rows, columns))
            for first in range(0, batch, at_once):
                with plan.scope():
                    recipe.steps(plan, *(view.part(first, at_once) for view in views))
            if plan.workspace_bytes <= recipe.workspace_limit or at_once == 1:
                return plan
            at_once = triton.cdiv(at_once, math.ceil(plan.workspace_bytes / recipe.workspace_limit))

    def _prepare(
        self,
        shape: torch.Size,
        strides: tuple[int, ...],
        aligned: bool,
        dtype: torch.dtype,
        device: torch.device,
        options: tuple[Hashable, ...],
    ) -> Callable[[Tensor], list[Tensor]]:
        *batch, m, n = shape
        flat_shape, hardware = (math.prod(batch), m, n), describe(device)
        results: list[Layout] = []
        for each, result_dtype in self._recipe(hardware, flat_shape, dtype, *options).results:
            model = torch.empty((*batch, *reversed(each)), device="meta")
            model = model.mT if len(each) == 2 else model
            results.append((tuple(model.shape), model.stride(), result_dtype))
        if not shape.numel():
            allocate = Replay(Plan(hardware), device, results)
            return lambda A: [result.zero_() for result in allocate()]
        try:
            flat = torch.empty_strided(shape, strides, device="meta").view(flat_shape)
        except RuntimeError:  # The batch dimensions have no common stride.
            return lambda A: self(A.contiguous(), *options)
        plan = self.plan(
            hardware, flat_shape, dtype, *options, strides=flat.stride(), aligned=aligned
        )
        return Replay(plan, device, results)
