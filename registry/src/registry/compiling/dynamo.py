"""What Dynamo writes into its graph for a call. Import it only while compiling: that takes long."""

from typing import Any

import torch

from registry.compiling.skipping import skips_own_frame
from registry.dispatch import dispatcher


# After a graph break this runs eagerly, and must not be compiled into a call of itself.
@torch.compiler.allow_in_graph
@skips_own_frame
def registry_call(
    op: str, impl: str | None, preferred: tuple[str, ...], /, *args: Any, **kwargs: Any
) -> Any:
    return dispatcher(op, impl, preferred)(*args, **kwargs)
