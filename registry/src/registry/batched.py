"""The host side of an op on matrices: results, slices and cached plans. Imports Triton."""

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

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

    results: Sequence[tuple[tuple[int, ...], torch.dtype]]
    """The shape, of up to two dimensions, and the dtype of each result for one matrix."""
    steps: Callable[..., None]
    """`steps(plan, *inputs, *results)` adds the launches. Results are column-major `Matrices`."""
    workspace_limit: float = math.inf
    """A batch that would need more bytes runs in slices."""


class _Input(NamedTuple):
    """All that a plan depends on in a tensor of matrices, beside its dtype and device."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    aligned: bool = True
    pending: bool = False
    """Memory holds the values without their change of sign, or their conjugation."""


def _describe(x: Tensor) -> tuple[Any, ...]:
    """The fields of `_Input`. A plain tuple is quicker to build."""
    return x.shape, x.stride(), x.data_ptr() % VECTOR_BYTES == 0, x.is_neg() or x.is_conj()


def _flattened(x: _Input) -> _Input | None:
    """With one batch dimension, if a kernel can read the memory as it is."""
    *batch, m, n = x.shape
    try:
        flat = torch.empty_strided(x.shape, x.strides, device="meta").view(math.prod(batch), m, n)
    except RuntimeError:  # The batch dimensions have no common stride.
        return None
    return None if x.pending else x._replace(shape=flat.shape, strides=flat.stride())


class Batched:
    """Turns `recipe(hardware, (batch, m, n), dtype, *options)` into a function of tensors."""

    def __init__(self, recipe: Callable[..., Recipe]) -> None:
        self._recipe = recipe
        self._prepared = functools.lru_cache(_CACHED_SHAPES)(self._prepare)

    def __call__(
        self, A: Tensor, *options: Hashable, others: tuple[Tensor, ...] = ()
    ) -> list[Tensor]:
        """`others` are further inputs, with A's batch shape, dtype and device."""
        run = self._prepared(A.dtype, A.device, options, _describe(A), *map(_describe, others))
        return run(A, *others)

    def plan(
        self,
        hardware: Hardware,
        shape: tuple[int, ...],
        dtype: torch.dtype,
        *options: Hashable,
        others: Sequence[tuple[int, int]] = (),
    ) -> Plan:
        """The plan for contiguous inputs: one of (batch, m, n), and `others` of (m, n) each."""
        inputs = [_Input((shape[0], m, n), (m * n, n, 1)) for m, n in (shape[1:], *others)]
        return self._plan(hardware, dtype, options, inputs)

    def _plan(
        self,
        hardware: Hardware,
        dtype: torch.dtype,
        options: tuple[Hashable, ...],
        inputs: list[_Input],
    ) -> Plan:
        recipe = self._recipe(hardware, tuple(inputs[0].shape), dtype, *options)
        at_once = batch = inputs[0].shape[0]
        while True:
            plan = Plan(hardware)
            views = [
                Matrices(plan.tensor(dtype, aligned=x.aligned), *x.shape, *x.strides)
                for x in inputs
            ]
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
        dtype: torch.dtype,
        device: torch.device,
        options: tuple[Hashable, ...],
        *described: tuple[Any, ...],
    ) -> Callable[..., list[Tensor]]:
        inputs, hardware = list(map(_Input._make, described)), describe(device)
        *batch, m, n = inputs[0].shape
        shape = (math.prod(batch), m, n)
        results: list[Layout] = []
        for each, result_dtype in self._recipe(hardware, shape, dtype, *options).results:
            model = torch.empty((*batch, *reversed(each)), device="meta")
            model = model.mT if len(each) == 2 else model
            results.append((tuple(model.shape), model.stride(), result_dtype))
        if not math.prod(shape):
            allocate = Replay(Plan(hardware), device, results)
            return lambda *tensors: [result.zero_() for result in allocate()]
        flat = [x for x in map(_flattened, inputs) if x]
        if len(flat) == len(inputs):
            return Replay(self._plan(hardware, dtype, options, flat), device, results)

        def on_copies(*tensors: Tensor) -> list[Tensor]:
            A, *others = (x.resolve_neg().resolve_conj().contiguous() for x in tensors)
            return self(A, *options, others=tuple(others))

        return on_copies
