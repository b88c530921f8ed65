"""A problem is plain data. Its text holds all of it, so any printed line can be run again."""

import ast
import zlib
from dataclasses import dataclass, field, replace
from typing import Any, Self

from registry.testing.catalogue import KINDS
from registry.testing.rows import DTYPES

QR = ("geqrf", "qr", "householder_product", "ormqr")
EIGH = ("eigh", "eigvalsh", "eigh_ex")
FACTORISATIONS = QR + EIGH
TRIANGLES = ("tril", "triu", "tril_", "triu_")
VARIANCES = ("var", "std", "var_mean")
_UPSAMPLING = ("upsample_bilinear2d", "upsample_nearest2d", "upsample_nearest3d")
RESIZES = (*_UPSAMPLING, *(f"{op}_backward" for op in _UPSAMPLING))
OPS = (*FACTORISATIONS, *TRIANGLES, "trace", *VARIANCES, "unique", *RESIZES, "unfold_backward")

LAYOUTS = ("contiguous", "transposed", "nhwc", "padded", "stepped", "broadcast")
_DEFAULTS = {"layout": "contiguous", "kind": "gaussian", "scale": 1.0, "width": 1}


@dataclass(frozen=True)
class Problem:
    """Its text is such as "qr f32 40x176x100 layout=padded kind=hilbert mode=complete"."""

    op: str
    dtype: str
    shape: tuple[int, ...]
    """The first size is the batch. For a backward op, this is the forward pass's input."""
    layout: str = "contiguous"
    kind: str = "gaussian"
    """From the matrix catalogue, or "mixed". Tensor ops have "offset" and "few_values"."""
    scale: float = 1.0
    width: int = 1
    """For `ormqr`: how many columns or rows Q is applied to."""
    options: dict[str, Any] = field(default_factory=dict)
    """The op's keywords."""

    def __post_init__(self) -> None:
        kinds = (*KINDS, "mixed", "offset", "few_values")
        choices = {"op": OPS, "dtype": tuple(DTYPES), "layout": LAYOUTS, "kind": kinds}
        for name, known in choices.items():
            if (value := getattr(self, name)) not in known:
                raise ValueError(f"unknown {name} {value!r}; choose from {', '.join(known)}")

    def __str__(self) -> str:
        own = {name: v for name, usual in _DEFAULTS.items() if (v := getattr(self, name)) != usual}
        pairs = [
            f"{name}={value}".replace(" ", "").replace("(", "").replace(")", "")
            for name, value in (own | self.options).items()
        ]
        return " ".join([self.op, self.dtype, "x".join(map(str, self.shape)), *pairs])

    @classmethod
    def parse(cls, text: str) -> Self:
        op, dtype, shape, *pairs = text.split()
        options = {name: _value(value) for name, value in (pair.split("=") for pair in pairs)}
        own = {name: options.pop(name) for name in _DEFAULTS if name in options}
        return cls(op, dtype, tuple(map(int, shape.split("x"))), **own, options=options)

    @property
    def seed(self) -> int:
        return zlib.crc32(str(self).encode())

    @property
    def resampled_shape(self) -> tuple[int, ...]:
        """The result of the forward pass, for upsampling and `unfold_backward`."""
        if self.op == "unfold_backward":
            dim, size, step = (self.options[name] for name in ("dim", "size", "step"))
            windows = (self.shape[dim] - size) // step + 1
            return (*self.shape[:dim], windows, *self.shape[dim + 1 :], size)
        if "size" in self.options:
            return (*self.shape[:2], *self.options["size"])
        return (*self.shape[:2], *(int(n * self.options["scale_factor"]) for n in self.shape[2:]))

    def with_batch(self, batch: int) -> Self:
        return replace(self, shape=(batch, *self.shape[1:]))


def _value(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except ValueError:
        return text
