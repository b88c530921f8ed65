"""Sorts a list into jobs, each of which is one call, and shares work out by its cost."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from registry.calls import Call, split
from registry.layers.detection import is_bare, is_intercepted
from registry.layers.folding import batch_dimensions
from registry.routing import Router

# Stacking is a pass over memory, which an op that is itself one such pass repays only while a
# launch takes longer than the copy.
_MOST_ENTRIES_TO_STACK = 2**18


@dataclass(frozen=True)
class Job:
    """Entries of the list that have one shape, dtype and device."""

    call: Call
    options: dict[str, Any]
    entries: dict[int, Tensor]
    """By their place in the list."""
    others: Sequence[Tensor]
    """The tensors among the keywords, which every entry is called with."""

    @property
    def first(self) -> Tensor:
        return next(iter(self.entries.values()))

    @property
    def cost_of_each(self) -> float:
        batching = self.call.contract.batching
        return ((batching and batching.cost) or math.prod)(self.first.shape)

    @property
    def cost(self) -> float:
        return self.cost_of_each * len(self.entries)


def plan_jobs(router: Router, tensors: Iterable[Tensor], keywords: dict[str, Any]) -> list[Job]:
    """Checks every entry, so that a bad one stops the list before anything runs."""
    op = router.contract.name
    if isinstance(tensors, Tensor):
        raise TypeError(f"foreach takes a list of tensors; for a single batch, use get({op!r})")
    shared = [value for value in keywords.values() if isinstance(value, Tensor)]
    jobs: list[Job] = []
    stacks: dict[Any, Job] = {}
    for index, x in enumerate(tensors):
        if not isinstance(x, Tensor):
            raise TypeError(f"{op}: tensors[{index}] must be a Tensor, not {type(x).__name__}")
        kind = _kind(router, x) if all(map(is_bare, shared)) else None
        if kind in stacks:
            stacks[kind].entries[index] = x
            continue
        try:
            options = dict(router.contract.bind(x, **keywords)[1])
        except Exception as error:
            error.add_note(f"This is about tensors[{index}], of shape {tuple(x.shape)}.")
            raise
        call, (_, *others) = split(router, x, (x,), keywords)
        jobs.append(Job(call, options, {index: x}, others))
        if kind and batch_dimensions(router.contract, x.ndim, options) is not None:
            stacks[kind] = jobs[-1]
    return jobs


def _kind(router: Router, x: Tensor) -> tuple[Any, ...] | None:
    """What tensors must agree in to be stacked, or None if this one is better left alone."""
    batching = router.contract.batching
    # In one graph, the entries would share a backward pass, and each other's NaN gradients.
    if not batching or not is_bare(x) or is_intercepted():
        return None
    # Such an op's results may also follow the memory format, which a stack would lose.
    if not batching.cost and (x.numel() > _MOST_ENTRIES_TO_STACK or not x.is_contiguous()):
        return None
    return x.shape, x.dtype, x.device


def share(costs: Sequence[float], workers: int) -> list[list[int]]:
    """For each worker, its tasks: the dearest goes next, to whoever has least (Graham, 1969)."""
    shares: list[list[int]] = [[] for _ in range(workers)]
    loads = [0.0] * workers
    for task in sorted(range(len(costs)), key=lambda task: -costs[task]):
        worker = loads.index(min(loads))
        shares[worker].append(task)
        loads[worker] += costs[task]
    return shares
