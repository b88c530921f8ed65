"""Keeps a backward pass's matrix products out of TF32."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from registry.records import Forward


def never_in_tf32(backward: Callable[..., Any]) -> Callable[..., Any]:
    """The flag belongs to the whole process, so this works in double precision while it is set."""

    @functools.wraps(backward)
    def guarded(forward: Forward, *gradients: Tensor | None) -> Any:
        narrow = forward.saved[0].dtype in _WIDER
        if not narrow or torch.backends.cuda.matmul.fp32_precision != "tf32":
            return backward(forward, *gradients)

        def get(op: str) -> Callable[..., Any]:
            # The kernels ignore the flag, and are far quicker in single precision.
            function = forward.get(op)
            return lambda *args, **kwargs: _doubled(function(*_halved(args), **kwargs))

        doubled = forward._replace(saved=_doubled(forward.saved), get=get)
        return _halved(backward(doubled, *_doubled(gradients)))

    return guarded


def _convert(dtypes: dict[torch.dtype, torch.dtype], tensors: Any) -> Any:
    return tree_map_only(Tensor, lambda x: x.to(dtypes.get(x.dtype, x.dtype)), tensors)


_WIDER = {torch.float32: torch.float64, torch.complex64: torch.complex128}
_doubled = functools.partial(_convert, _WIDER)
_halved = functools.partial(_convert, {wide: narrow for narrow, wide in _WIDER.items()})
