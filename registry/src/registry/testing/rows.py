"""The rows of a benchmark: their inputs, from a short text, and their peers."""

import ast
from collections.abc import Callable
from typing import Any

import torch

from registry.testing.catalogue import KINDS, matrices, symmetrised
from registry.testing.tensors import random_tensor

DTYPES = {
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
    "f64": torch.float64,
    "c64": torch.complex64,
    "c128": torch.complex128,
    "u8": torch.uint8,
    "i8": torch.int8,
    "i16": torch.int16,
    "i32": torch.int32,
    "i64": torch.int64,
    "bool": torch.bool,
}


def gaussian(row: str, device: torch.device) -> torch.Tensor:
    """The input of a row such as "640x512x512" or "bf16 nhwc 8x3x64x64".

    "transposed" swaps the last two dimensions of the shape that is given.
    """
    words = row.split()
    shape = next(word for word in words if word[0].isdigit())
    dtype = next((DTYPES[word] for word in words if word in DTYPES), torch.float32)
    x = random_tensor([int(size) for size in shape.split("x")], dtype, device)
    if "nhwc" in words:
        x = x.movedim(1, -1).contiguous().movedim(-1, 1)
    return x.mT if "transposed" in words else x


def hard_batch(kind: str, batch: int, n: int, device: torch.device) -> torch.Tensor:
    """Square matrices of one kind of the catalogue or, for "mixed", of each kind in turn."""
    kinds = KINDS[:: -max(len(KINDS) // batch, 1)][:batch] if kind == "mixed" else [kind]
    return matrices(kinds, n, n, device=device)[torch.arange(batch) % len(kinds)]


def hermitian(row: str, device: torch.device) -> torch.Tensor:
    """The input of a row that ends in batch x n, such as "f64 640x512"."""
    return symmetrised(gaussian(f"{row}x{row.rpartition('x')[2]}", device))


def parse_row(row: str, device: torch.device) -> tuple[str, torch.Tensor, dict[str, Any]]:
    """The op, input and options of a row such as "var bf16 8x3x64x64 dim=0,2,3"."""
    pairs = (word.split("=") for word in row.split() if "=" in word)
    options = {name: ast.literal_eval(value) for name, value in pairs}
    return row.split()[0], gaussian(row, device), options


def sample(*batches: torch.Tensor, most: int = 8) -> list[torch.Tensor]:
    """The same few matrices of each batch, the first and last among them, for a slow check."""
    count = len(batches[0])
    chosen = torch.linspace(0, count - 1, min(count, most), dtype=torch.float64).long()
    return [batch[chosen] for batch in batches]


def peers(
    reference: Callable[[], object], least_bytes: int, *, compiled: bool
) -> dict[str, Callable[[], object]]:
    """For an op that memory bounds: torch, `torch.compile` and a copy that moves `least_bytes`.

    The copy's ratio in the printed table is our share of copy bandwidth.
    """
    source, target = torch.ones(2, least_bytes // 512 * 256, dtype=torch.uint8, device="cuda")
    found = {"torch": reference, "copy": lambda: target.copy_(source)}
    if compiled:
        # Rows share their code, and would otherwise run into the limit on recompiling it.
        torch.compiler.reset()
        found["compile"] = torch.compile(reference, dynamic=False)
    return found
