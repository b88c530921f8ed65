"""Runs jobs in this process, and checks them all with one wait for each GPU."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_unflatten

from registry.layers.detection import is_bare, is_intercepted
from registry.layers.folding import map_over_first_dimension
from registry.ops.deferred import Check, deferring
from registry.ragged.jobs import Job
from registry.ragged.streams import overlap


def run_jobs(jobs: Sequence[Job]) -> dict[int, Any]:
    """Each entry's results, by its place in the list."""
    results: dict[int, Any] = {}
    checks: list[tuple[Job, Check]] = []

    def run(job: Job) -> list[Tensor]:
        pending: list[Check] = []
        # A transform changes the shape of `info`, so there each call checks its own.
        with nullcontext() if is_intercepted() else deferring(job.call.contract.name, pending):
            tensors, by_entry = _solve(job)
        results.update(zip(job.entries, by_entry, strict=True))
        checks.extend((job, check) for check in pending)
        return [*tensors, *(check.info for check in pending)]

    overlapping: dict[torch.device, list[Job]] = defaultdict(list)
    for job in jobs:
        if len(jobs) > 1 and _can_change_stream(job):
            overlapping[job.first.device].append(job)
        else:
            run(job)
    for on_one_gpu in overlapping.values():
        overlap(on_one_gpu, run)
    if _any_failed([check.info for _, check in checks]):
        _raise_the_first_failure(checks)
    return results


def _can_change_stream(job: Job) -> bool:
    """A backward pass would follow its call to a side stream. In place, entries may alias."""
    if not job.first.is_cuda or job.call.contract.out_of_place or is_intercepted():
        return False
    return all(map(is_bare, (job.first, *job.others)))


def _solve(job: Job) -> tuple[list[Tensor], list[Any]]:
    """The tensors that the call returned, and each entry's part of them."""
    if len(job.entries) == 1:
        results = job.call.repeat(job.first, *job.others)
        return tree_flatten(results)[0], [results]
    with torch._C._DisableAutocast():  # It refuses to stack the other 16-bit type.
        stack = torch.stack(list(job.entries.values()))
    others = [x.expand(len(stack), *x.shape) for x in job.others]
    tensors, structure = tree_flatten(
        map_over_first_dimension(job.call, job.options, [stack, *others])
    )
    # Autograd would count a change to one view of the batch as a change to all.
    by_entry = zip(*([part.data for part in x.unbind()] for x in tensors), strict=True)
    return tensors, [tree_unflatten(parts, structure) for parts in by_entry]


def _any_failed(infos: Sequence[Tensor]) -> bool:
    by_device = defaultdict(list)
    for info in infos:
        by_device[info.device].append(info.flatten())
    return any([torch.cat(parts).any() for parts in by_device.values()])  # noqa: C419 (launch all)


def _raise_the_first_failure(checks: Sequence[tuple[Job, Check]]) -> None:
    by_entry = [
        (index, job.call.contract.name, info, check)
        for job, check in checks
        for index, info in zip(
            job.entries, check.info.cpu() if len(job.entries) > 1 else [check.info], strict=True
        )
    ]
    for index, op, info, check in sorted(by_entry, key=lambda entry: entry[0]):
        check.raise_on_failure(f"{op}: tensors[{index}]", info)
