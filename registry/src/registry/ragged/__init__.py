"""`foreach`: one op over a list of tensors of mixed sizes."""

from collections.abc import Iterable
from typing import Any

from torch import Tensor

from registry.compiling.skipping import never_compiled
from registry.ragged.jobs import Job, plan_jobs
from registry.ragged.local import run_jobs
from registry.ragged.ranks import share_among_ranks
from registry.routing import router


@never_compiled
def foreach(
    op: str, tensors: Iterable[Tensor], *, group: Any = None, impl: str | None = None, **kw: Any
) -> list[Any]:
    """`[get(op, impl=impl)(x, **kw) for x in tensors]`, in fewer and overlapping calls.

    With a `torch.distributed` process `group`, every rank passes the same list, solves a share of
    it, and gets all the results.
    """

    def plan() -> list[Job]:
        return plan_jobs(router(op, impl, ()), tensors, kw)

    results = run_jobs(plan()) if group is None else share_among_ranks(plan, group)
    return [results[index] for index in range(len(results))]
