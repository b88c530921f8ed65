"""Shares a list among the ranks of a process group.

Whatever can fail on one rank alone happens inside `_in_step`, whose collective every rank reaches
either way. So a failure raises on all of them, and the group stays usable.
"""

import pickle
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from registry.layers.detection import have_tangents, is_bare
from registry.ragged.jobs import Job, share
from registry.ragged.local import run_jobs
from registry.ragged.packing import Buffers, Manifest

# The types that keep their identity on other ranks, each before its bases.
_ERRORS: tuple[type[Exception], ...] = (
    torch.linalg.LinAlgError,  # type: ignore[attr-defined]
    torch.OutOfMemoryError,
    NotImplementedError,
    IndexError,
    LookupError,
    TypeError,
    ValueError,
)


def share_among_ranks(plan: Callable[[], list[Job]], group: Any) -> dict[int, Any]:
    rank, ranks = dist.get_rank(group), dist.get_world_size(group)
    if rank < 0:
        raise ValueError("foreach: this process is not a member of the group")
    jobs: list[Job] = []
    own: dict[int, Any] = {}
    buffers: list[Buffers] = []

    def solve() -> tuple[Any, Manifest]:
        jobs.extend(plan())
        _check_shareable(jobs)
        own.update(run_jobs(_share_of(jobs, rank, ranks)))
        return _outline(jobs), Manifest.of(own)

    outlines, manifests = zip(*_in_step(solve, group), strict=True)
    for other, outline in enumerate(outlines):
        if outline != outlines[0]:
            raise ValueError(
                f"foreach: ranks 0 and {other} differ in the op, its options, or the tensors' "
                "number, shapes or dtypes"
            )
    if not jobs or ranks == 1:
        return own

    def pack() -> None:
        buffers.extend(manifest.allocate(jobs[0].first.device) for manifest in manifests)
        manifests[rank].pack(own, buffers[rank])

    _in_step(pack, group)
    results: dict[int, Any] = {}
    for owner, manifest in enumerate(manifests):
        for buffer in filter(Tensor.numel, buffers[owner].values()):
            dist.broadcast(buffer, group=group, group_src=owner)
        results |= manifest.unpack(buffers[owner])
    return results


def _check_shareable(jobs: Sequence[Job]) -> None:
    for job in jobs:
        if job.call.contract.out_of_place:
            raise ValueError("foreach: an in-place op cannot be shared among ranks")
        tensors = job.first, *job.others
        if not all(map(is_bare, tensors)) or have_tangents(tensors):
            raise ValueError(
                "foreach: with a group, the tensors must be plain, dense, and need no gradient"
            )
        if job.first.device != jobs[0].first.device:
            raise ValueError("foreach: with a group, a rank's tensors must be on one device")


def _outline(jobs: Sequence[Job]) -> Any:
    """What all ranks must agree in."""
    return {
        index: (job.call.contract.name, repr(job.call.by_name()), x.shape, x.dtype)
        for job in jobs
        for index, x in job.entries.items()
    }


def _share_of(jobs: Sequence[Job], rank: int, ranks: int) -> list[Job]:
    # In the list's order, because strides may make the ranks' jobs differ.
    costs = {index: job.cost_of_each for job in jobs for index in job.entries}
    mine = set(share([costs[index] for index in range(len(costs))], ranks)[rank])
    parts = [{index: x for index, x in job.entries.items() if index in mine} for job in jobs]
    return [replace(job, entries=part) for job, part in zip(jobs, parts, strict=True) if part]


def _in_step(step: Callable[[], Any], group: Any) -> list[Any]:
    """Every rank's result of `step`. If any raised, all do."""
    reports: list[Any] = [None] * dist.get_world_size(group)
    try:
        report = pickle.dumps(step())
    except Exception as error:
        kind = next((kind for kind in _ERRORS if isinstance(error, kind)), RuntimeError)
        message = " ".join([str(error), *getattr(error, "__notes__", ())])
        dist.all_gather_object(reports, (kind, message), group)
        raise
    dist.all_gather_object(reports, report, group)
    for rank, other in enumerate(reports):
        if isinstance(other, tuple):
            kind, message = other
            raise kind(f"foreach failed on rank {rank}: {message}")
    return list(map(pickle.loads, reports))
