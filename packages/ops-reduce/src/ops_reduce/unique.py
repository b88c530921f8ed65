"""`unique`: a counting table for integers in a small range, and otherwise a sort."""

import torch
from torch import Tensor

from ops_reduce.counting import unique_by_counting
from ops_reduce.found import Found
from ops_reduce.in_registers import LARGEST, unique_in_registers
from ops_reduce.runs import unique_by_sorting
from ops_reduce.screening import screen

# A table this large costs no more than a launch, however few the entries.
_FREE_BINS = 2**16


def _unique(x: Tensor, inverse: bool, counts: bool) -> Found:
    if not x.numel():
        indices = x.new_empty(x.shape, dtype=torch.int64)
        return x.new_empty(0), indices, indices.new_empty(0)
    if x.is_floating_point():
        if x.numel() <= LARGEST:
            return unique_in_registers(x, inverse, counts)
        if not inverse:
            # torch sorts without indices, but miscounts NaN (pytorch/pytorch#76571).
            # It waits for the stream, so the screen's answer is in by then.
            x = x.contiguous()
            holds_nan = screen(x)
            found = torch._unique2(x, True, False, counts)
            if not holds_nan():
                return found
        return unique_by_sorting(x, inverse, counts)
    bounds = torch.stack(torch.aminmax(x))
    lowest, highest = map(int, bounds.tolist())
    if highest - lowest < max(x.numel(), _FREE_BINS):
        return unique_by_counting(x, bounds, lowest, highest - lowest + 1, inverse)
    if inverse:
        return unique_by_sorting(x, inverse, counts)
    # `torch.sort` always carries indices along, which only an inverse would pay for.
    return torch._unique2(x, True, False, counts)


def unique(
    x: Tensor, sorted: bool, return_inverse: bool, return_counts: bool, dim: None
) -> Tensor | tuple[Tensor | None, ...]:
    values, inverse, counts = _unique(x, return_inverse, return_counts)
    extras = (inverse,) * return_inverse + (counts,) * return_counts
    return (values, *extras) if extras else values
