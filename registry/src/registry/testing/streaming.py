"""Benchmark rows for ops that memory bounds."""

import ast
from collections.abc import Callable
from typing import Any

import torch

from registry.testing.tensors import random_tensor

_DTYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "f64": torch.float64, "bool": torch.bool}


def parse_row(row: str, device: torch.device) -> tuple[str, torch.Tensor, dict[str, Any]]:
    """The op, input and options of a row such as "var bf16 nhwc 8x3x64x64 dim=0,2,3".

    "transposed" swaps the last two dimensions of the shape that is given.
    """
    op, *words = row.split()
    pairs = (word.split("=") for word in words if "=" in word)
    options = {name: ast.literal_eval(value) for name, value in pairs}
    shape = next(word for word in words if word[0].isdigit())
    dtype = next((_DTYPES[word] for word in words if word in _DTYPES), torch.float32)
    x = random_tensor([int(size) for size in shape.split("x")], dtype, device)
    if "nhwc" in words:
        x = x.movedim(1, -1).contiguous().movedim(-1, 1)
    return op, x.mT if "transposed" in words else x, options


def peers(
    reference: Callable[[], object], least_bytes: int, *, compiled: bool
) -> dict[str, Callable[[], object]]:
    """For `gpu_benchmark`: torch, `torch.compile` and a copy that moves `least_bytes` in all.

    The copy's ratio in the printed table is our share of copy bandwidth.
    """
    source, target = torch.ones(2, least_bytes // 512 * 256, dtype=torch.uint8, device="cuda")
    found = {"torch": reference, "copy": lambda: target.copy_(source)}
    if compiled:
        # Rows share their code, and would otherwise run into the limit on recompiling it.
        torch.compiler.reset()
        found["compile"] = torch.compile(reference, dynamic=False)
    return found
