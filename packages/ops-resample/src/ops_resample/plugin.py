"""What this package offers the registry, and when."""

import functools
import math

import torch

from registry import Implementation, Problem, hookimpl
from registry.conditions import FLOATS, INTEGERS, needs_dtype, slow_when_interpreted
from registry.records import lazily

_FEWEST_FOR_NEAREST = 2**19

# The op, the function's module and name, and its dtypes.
_OFFERS = (
    ("upsample_bilinear2d", "upsample", "bilinear", FLOATS),
    ("upsample_nearest2d", "upsample", "nearest", FLOATS | {torch.uint8}),
    ("upsample_nearest3d", "upsample", "nearest", FLOATS | {torch.uint8}),
    ("upsample_bilinear2d_backward", "upsample_backward", "bilinear", FLOATS),
    ("upsample_nearest2d_backward", "upsample_backward", "nearest", FLOATS),
    ("upsample_nearest3d_backward", "upsample_backward", "nearest", FLOATS),
    ("unfold_backward", "overlap_add", "unfold_backward", FLOATS | INTEGERS),
)


def _nearest_should_run(problem: Problem) -> str | None:
    # With a gradient, torch would also run its own backward pass.
    entries = math.prod(dict(problem.options)["resize"].output)
    if entries < _FEWEST_FOR_NEAREST and not problem.needs_gradient:
        return f"torch is faster below {_FEWEST_FOR_NEAREST} entries"
    return slow_when_interpreted(problem)


@hookimpl
def kernel_implementations() -> list[Implementation]:
    return [
        Implementation(
            op,
            "ops-resample",
            lazily(f"ops_resample.{module}", function),
            functools.partial(needs_dtype, dtypes=dtypes),
            _nearest_should_run
            if (module, function) == ("upsample", "nearest")
            else slow_when_interpreted,
        )
        for op, module, function, dtypes in _OFFERS
    ]
