"""Checks a call as `torch.compile` sees it."""

from typing import Any

import torch

from registry.calls import split
from registry.compiling.operator import as_operator
from registry.routing import router


def opcheck(op: str, *args: Any, impl: str | None = None, **kwargs: Any) -> None:
    """Runs `torch.library.opcheck` on the operator behind `get(op, impl=impl)(*args, **kwargs)`."""
    routes = router(op, impl, ())
    x, _ = routes.contract.bind(*args, **kwargs)
    torch.library.opcheck(*as_operator(*split(routes, x, args, kwargs)))
