"""What this package offers the registry, and when."""

import functools
import math

from registry import Implementation, Problem, hookimpl
from registry.conditions import needs_triton, slow_when_interpreted
from registry.records import lazily

# Below this many entries, torch's cheaper launch outweighs its slower kernel.
_FEWEST_ENTRIES = 2**23


def _should_run(problem: Problem) -> str | None:
    if math.prod(problem.shape) < _FEWEST_ENTRIES:
        return f"torch is faster below {_FEWEST_ENTRIES} entries"
    return slow_when_interpreted(problem)


@hookimpl
def kernel_implementations() -> list[Implementation]:
    load = functools.partial(lazily, "ops_elementwise.triangle")
    return [
        Implementation(op, "ops-elementwise", load(op), needs_triton, _should_run)
        for op in ("tril", "triu", "tril_", "triu_")
    ]
