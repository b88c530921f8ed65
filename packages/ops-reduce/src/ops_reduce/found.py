"""`unique`'s results. They have room for every entry, so that no launch waits for a size."""

import torch
from torch import Tensor

from registry.launch import Plan
from registry.launch.strided import Strided, result

Found = tuple[Tensor, Tensor | None, Tensor | None]
"""The values, the inverse and the counts."""


def plan_results(plan: Plan, x: Strided, inverse: bool, counts: bool) -> list[Strided | None]:
    """The number of values that are found, then the parts of `Found`."""
    return [
        result(plan, (), torch.int64),
        result(plan, (x.numel,), x.data.dtype),
        result(plan, x.shape, torch.int64) if inverse else None,
        result(plan, (x.numel,), torch.int64) if counts else None,
    ]


def trimmed(results: list[Tensor], inverse: bool, counts: bool) -> Found:
    """Takes those of `plan_results` that are not None, and waits for the stream."""
    total, values, *extras = results
    runs = int(total)
    lengths = extras[-1].resize_(runs) if counts else None
    return values.resize_(runs), extras[0] if inverse else None, lengths
