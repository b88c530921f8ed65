"""A small call of every built-in op, for tests of what the core does with all of them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from registry.dispatch import get
from registry.testing.tensors import random_tensor


class Sample(NamedTuple):
    op: str
    shapes: tuple[tuple[int, ...], ...]
    keywords: dict[str, Any]

    def __str__(self) -> str:
        words = [self.op, "x".join(map(str, self.shapes[0])), *map(str, self.keywords.values())]
        return "-".join(words).replace(" ", "")

    @property
    def differentiable(self) -> bool:
        return self.op not in ("geqrf", "unique") and self.keywords.get("mode") != "r"

    def tensors(self, dtype: torch.dtype, device: torch.device, seed: int = 0) -> list[Tensor]:
        return [random_tensor(s, dtype, device, seed + 100 * k) for k, s in enumerate(self.shapes)]

    def function(self, impl: str | None = None) -> Callable[..., Any]:
        """The op as a function of any tensors of these shapes, which it leaves alone."""
        op, name, keywords = get(self.op, impl=impl), self.op, self.keywords

        def function(x: Tensor, *others: Tensor) -> Any:
            x = x + x.mH if name.startswith("eig") else x.clone() if name.endswith("_") else x
            return op(x, *others, **keywords)

        return function


def _sample(op: str, *shapes: tuple[int, ...], **keywords: Any) -> Sample:
    return Sample(op, shapes, keywords)


SAMPLES = (
    _sample("geqrf", (2, 4, 3)),
    _sample("qr", (2, 4, 3)),
    _sample("qr", (2, 3), mode="complete"),
    _sample("qr", (2, 4, 3), mode="r"),
    _sample("householder_product", (2, 4, 3), (2, 2)),
    _sample("ormqr", (2, 3, 2), (2, 2), (2, 3, 2)),
    _sample("ormqr", (3, 2), (2,), (3, 2), transpose=True),
    _sample("ormqr", (2, 3), (2,), (3, 2), left=False),
    _sample("ormqr", (3, 3), (3,), (2, 3), left=False, transpose=True),
    _sample("eigh", (2, 3, 3)),
    _sample("eigh", (4, 4), UPLO="U", subset_by_index=(1, 2)),
    _sample("eigh_ex", (2, 3, 3)),
    _sample("eigvalsh", (2, 3, 3), subset_by_index=(1, 2)),
    _sample("tril", (2, 3, 4), diagonal=1),
    _sample("triu_", (2, 3, 4)),
    _sample("trace", (3, 4)),
    _sample("var", (2, 3, 4), dim=(1, 2), correction=0),
    _sample("std", (3, 4)),
    _sample("var_mean", (2, 3, 4), dim=1, keepdim=True),
    _sample("unique", (2, 3), return_inverse=True, return_counts=True),
    _sample("upsample_bilinear2d", (2, 1, 2, 3), scale_factor=1.5),
    _sample("upsample_nearest2d", (2, 1, 2, 3), size=(3, 4), exact=True),
    _sample("upsample_nearest3d", (2, 1, 2, 2, 2), scale_factor=(1, 2, 1.5)),
    _sample("upsample_bilinear2d_backward", (2, 1, 3, 4), input_sizes=(2, 1, 2, 2), size=(3, 4)),
    _sample("unfold_backward", (2, 3, 3), input_sizes=(2, 7), dim=1, size=3, step=2),
)
