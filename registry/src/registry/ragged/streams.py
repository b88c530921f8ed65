"""Overlaps jobs on side streams, which fork from the current stream and join it again."""

import functools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from registry.ragged.jobs import Job, share

# The allocator keeps memory for each stream, and one host thread feeds only a few.
_SIDE_STREAMS = 3


@functools.lru_cache(64)
def _side_streams(current: torch.cuda.Stream) -> list[torch.cuda.Stream]:
    """The same ones each time, so that their memory is used again."""
    return [torch.cuda.Stream(current.device) for _ in range(_SIDE_STREAMS)]


def overlap(jobs: Sequence[Job], run: Callable[[Job], Sequence[Tensor]]) -> None:
    """Runs the jobs of one GPU, dearest first. `run` returns the tensors that outlive a job.

    Inputs need no `record_stream`: the caller holds them until the join is in the current stream.
    """
    current = torch.cuda.current_stream(jobs[0].first.device)
    streams = [current, *_side_streams(current)]
    lanes = share([job.cost for job in jobs], len(streams))
    stream_of = {task: stream for stream, lane in zip(streams, lanes, strict=True) for task in lane}
    sides = set(stream_of.values()) - {current}
    for side in sides:
        side.wait_stream(current)
    try:
        for task in sorted(stream_of, key=lambda task: -jobs[task].cost):
            with torch.cuda.stream(stream_of[task]):
                kept = run(jobs[task])
            for x in kept:
                if x.is_cuda and stream_of[task] in sides:
                    x.record_stream(current)
    finally:
        for side in sides:
            current.wait_stream(side)
