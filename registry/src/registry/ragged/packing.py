"""Results as a few buffers of bytes and a description, so that a rank sends few messages."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

# Enough for every dtype, and for the kernels' vector loads.
_ALIGNMENT = 256

Buffers = dict[torch.dtype, Tensor]
"""One for each dtype, because `torch.save` refuses views of one storage that differ in it."""


@dataclass(frozen=True)
class _Place:
    start: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype

    def view(self, buffers: Buffers) -> Tensor:
        """To autograd, it is a tensor of its own."""
        entries, offset = buffers[self.dtype].view(self.dtype), self.start // self.dtype.itemsize
        return entries.as_strided(self.shape, self.strides, offset).data


@dataclass(frozen=True)
class Manifest:
    sizes: dict[torch.dtype, int]
    places: Any
    """The results, with a `_Place` for each tensor."""

    @classmethod
    def of(cls, results: Any) -> "Manifest":
        sizes: Counter[torch.dtype] = Counter()

        def place(x: Tensor) -> _Place:
            start = sizes[x.dtype]
            sizes[x.dtype] += -(-x.nbytes // _ALIGNMENT) * _ALIGNMENT
            # A dense tensor keeps its strides, and any other becomes dense.
            strides = torch.empty_like(x, device="meta").stride()
            return _Place(start, tuple(x.shape), strides, x.dtype)

        return cls(sizes, tree_map(place, results))

    def allocate(self, device: torch.device) -> Buffers:
        return {
            dtype: torch.empty(size, dtype=torch.uint8, device=device)
            for dtype, size in self.sizes.items()
        }

    def unpack(self, buffers: Buffers) -> Any:
        return tree_map(lambda place: place.view(buffers), self.places)

    def pack(self, results: Any, buffers: Buffers) -> None:
        for view, x in zip(tree_leaves(self.unpack(buffers)), tree_leaves(results), strict=True):
            view.copy_(x)
