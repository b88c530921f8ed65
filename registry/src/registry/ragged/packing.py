"""Results as one buffer of bytes and a description, so that a rank sends them in one message."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

# Enough for every dtype, and for the kernels' vector loads.
_ALIGNMENT = 256


@dataclass(frozen=True)
class _Place:
    start: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype

    def view(self, buffer: Tensor) -> Tensor:
        offset = self.start // self.dtype.itemsize
        return buffer.view(self.dtype).as_strided(self.shape, self.strides, offset)


@dataclass(frozen=True)
class Manifest:
    size: int
    places: Any
    """The results, with a `_Place` for each tensor."""

    @classmethod
    def of(cls, results: Any) -> "Manifest":
        size = 0

        def place(x: Tensor) -> _Place:
            nonlocal size
            start, size = size, size + -(-x.nbytes // _ALIGNMENT) * _ALIGNMENT
            # A dense tensor keeps its strides, and any other becomes dense.
            return _Place(
                start, tuple(x.shape), torch.empty_like(x, device="meta").stride(), x.dtype
            )

        places = tree_map(place, results)
        return cls(size, places)

    def allocate(self, device: torch.device) -> Tensor:
        return torch.empty(self.size, dtype=torch.uint8, device=device)

    def unpack(self, buffer: Tensor) -> Any:
        return tree_map(lambda place: place.view(buffer), self.places)

    def pack(self, results: Any, buffer: Tensor) -> None:
        for view, x in zip(tree_leaves(self.unpack(buffer)), tree_leaves(results), strict=True):
            view.copy_(x)
