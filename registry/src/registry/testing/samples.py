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


def _resize(x: Tensor, channels_last: bool = False, **keywords: Any) -> Tensor:
    x = x.movedim(1, -1).contiguous().movedim(-1, 1) if channels_last else x
    return torch.nn.functional.interpolate(x, **keywords)


def _resize_backward(x: Tensor, **keywords: Any) -> Tensor:
    result = _resize(x.requires_grad_(), channels_last=True, **keywords)
    (gradient,) = torch.autograd.grad(result, x, result.detach())
    return gradient


def _volume_backward(A: Tensor, depth: int) -> Tensor:
    grad = A.view(1, 2, 2, 4, 2).contiguous(memory_format=torch.channels_last_3d)
    return torch.ops.aten.upsample_nearest3d_backward(grad, [2, 4, 2], [1, 2, depth, 2, 2])


def _istft(A: Tensor) -> Tensor:
    return torch.istft(torch.complex(A[0], A[1]), 6, 2, window=A.new_ones(6))


def _unsigned(values: Tensor, vectors: Tensor) -> tuple[Tensor, Tensor]:
    return values, vectors.abs()


TORCH_CALLS: dict[str, tuple[str, Callable[[Tensor], Any]]] = {
    "geqrf": ("geqrf", torch.geqrf),
    "qr": ("qr", lambda A: torch.linalg.qr(A[..., :3])),
    "qr-r": ("qr", lambda A: torch.linalg.qr(A, mode="r")),
    "qr-empty": ("qr", lambda A: torch.linalg.qr(A[..., :0], mode="complete")),
    "orgqr": ("householder_product", lambda A: torch.orgqr(*torch.geqrf(A))),
    "ormqr": ("ormqr", lambda A: torch.ormqr(*torch.geqrf(A), A, left=False)),
    "eigh": ("eigh", lambda A: _unsigned(*torch.linalg.eigh(A, "U"))),
    "eigvalsh": ("eigvalsh", torch.linalg.eigvalsh),
    "tril": ("tril", lambda A: A.mT.tril()),
    "triu_": ("triu_", lambda A: A.mT.triu_(1)),
    "trace": ("trace", lambda A: A[0].trace()),
    "var": ("var", lambda A: A.permute(2, 1, 0).var(1, unbiased=False)),
    "std": ("std", torch.std),
    "var_mean": ("var_mean", lambda A: torch.var_mean(A, (0, 2), keepdim=True)),
    "unique": ("unique", lambda A: A.long().unique()),
    "unique-counts": ("unique", lambda A: A.long().unique(return_counts=True)),
    "unique-inverse": ("unique", lambda A: A.round().abs().unique(return_inverse=True)),
    "bilinear": ("upsample_bilinear2d", lambda A: _resize(A[None], size=7, mode="bilinear")),
    "nearest": ("upsample_nearest2d", lambda A: _resize(A[None], True, scale_factor=1.7)),
    "nearest-exact": (
        "upsample_nearest3d",
        lambda A: _resize(A[None, None], scale_factor=(1.0, 1.5, 0.5), mode="nearest-exact"),
    ),
    "bilinear-backward": (
        "upsample_bilinear2d_backward",
        lambda A: _resize_backward(A[None], scale_factor=1.5, mode="bilinear", align_corners=True),
    ),
    "nearest-backward": (
        "upsample_nearest2d_backward",
        lambda A: _resize_backward(A[None], size=(8, 3), mode="nearest-exact"),
    ),
    "volume-backward": ("upsample_nearest3d_backward", lambda A: _volume_backward(A, 2)),
    "shrunk-volume-backward": ("upsample_nearest3d_backward", lambda A: _volume_backward(A, 5)),
    "istft": ("unfold_backward", _istft),
}
"""Plain torch on a float tensor of 2 x 4 x 4, and the op that it reaches under `override`."""
