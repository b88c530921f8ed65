"""What Dynamo writes into its graph for a call. Import it only while compiling: that takes long."""

from typing import Any

import torch

from registry.dispatch import dispatcher


@torch.compiler.allow_in_graph
def registry_call(
    op: str, impl: str | None, preferred: tuple[str, ...], /, *args: Any, **kwargs: Any
) -> Any:
    return dispatcher(op, impl, preferred)(*args, **kwargs)
