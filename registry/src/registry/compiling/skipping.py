"""`torch.compiler.disable`, without its import, which takes seconds and loads Triton."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch

_Function = TypeVar("_Function", bound=Callable[..., Any])
_frames: Any = torch._C._dynamo.eval_frame


def skips_own_frame(function: _Function) -> _Function:
    """Dynamo starts no graph in the function, nor in anything that it calls."""
    skip = _frames._FrameAction.SKIP
    _frames.set_code_exec_strategy(function.__code__, _frames._FrameExecStrategy(skip, skip))
    return function


def never_compiled(function: _Function) -> _Function:
    """Nor does it trace into the function from a caller."""
    function._torchdynamo_disable = True  # type: ignore[attr-defined]
    return skips_own_frame(function)
