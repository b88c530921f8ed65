"""What this package offers the registry, and when."""

import functools
import math

import torch

from registry import Implementation, Problem, hookimpl
from registry.conditions import FLOATS, INTEGERS, needs_dtype, slow_when_interpreted
from registry.records import lazily

_NAME = "ops-reduce"
_FEWEST_TO_SORT = 2**21
_takes_floats = functools.partial(needs_dtype, dtypes=FLOATS)
_takes_reals = functools.partial(needs_dtype, dtypes=FLOATS | INTEGERS | {torch.bool})


def _unique_can_run(problem: Problem) -> str | None:
    if dict(problem.options)["dim"] is not None:
        return "finds unique entries, not unique slices along a dim"
    return _takes_reals(problem)


def _trace_should_run(problem: Problem) -> str:
    return "torch is faster: a diagonal is too little work to pay for a launch from Python"


def _unique_should_run(problem: Problem) -> str | None:
    options, floats = dict(problem.options), problem.dtype.is_floating_point
    # torch's counts can be wrong where there is a NaN (pytorch/pytorch#76571).
    if not (floats and options["return_counts"]):
        if 0 < math.prod(problem.shape) < _FEWEST_TO_SORT:
            return f"torch is faster below {_FEWEST_TO_SORT} entries"
        if floats and not options["return_inverse"]:
            return "torch is faster when only values are wanted: it sorts without indices"
    return slow_when_interpreted(problem)


@hookimpl
def kernel_implementations() -> list[Implementation]:
    trace, unique = lazily("ops_reduce.trace", "trace"), lazily("ops_reduce.unique", "unique")
    # The variances run at every size, because torch's squares can overflow or vanish.
    variances = {op: lazily("ops_reduce.variance", op) for op in ("var", "std", "var_mean")}
    return [
        Implementation("trace", _NAME, trace, _takes_reals, _trace_should_run),
        Implementation("unique", _NAME, unique, _unique_can_run, _unique_should_run),
        *(
            Implementation(op, _NAME, load, _takes_floats, slow_when_interpreted)
            for op, load in variances.items()
        ),
    ]
