"""The interpreter accepts kernels that the compiler rejects."""

import pytest
import torch

from ops_reduce.counting import plan_counts, plan_inverse
from ops_reduce.in_registers import plan_unique
from ops_reduce.runs import plan_runs
from ops_reduce.screening import plan_screen
from ops_reduce.trace import plan_trace
from ops_reduce.variance import Tuning, plan_variance
from registry.launch.strided import plan_call
from registry.testing.compiling import GPUS, assert_compiles
from registry.testing.tensors import FLOATS, INTEGERS

pytestmark = pytest.mark.compiles


def on_gpus(dtypes):
    """Every dtype on sm_90, and the last one on the other architectures."""
    pairs = [("sm_90", dtype) for dtype in dtypes] + [("sm_80", dtypes[-1]), ("sm_100", dtypes[-1])]
    return pytest.mark.parametrize(("gpu", "dtype"), pairs, ids=str)


def check(planner, gpu, dtype, shape, *options):
    x = torch.empty(shape, dtype=dtype, device="meta")
    assert_compiles(plan_call(planner, GPUS[gpu], x, *options)[0])


@on_gpus(FLOATS)
@pytest.mark.parametrize(
    ("op", "shape", "dims"), [("std", (2**16, 2**15), (0,)), ("var_mean", (999, 3, 64), (0, 2))]
)
def test_variance(gpu, dtype, op, shape, dims):
    check(plan_variance, gpu, dtype, shape, op, dims, 1.0, False, Tuning())


@on_gpus((torch.bool, torch.int64, *FLOATS))
def test_trace(gpu, dtype):
    check(plan_trace, gpu, dtype, (9999, 9999))


@on_gpus((torch.bool, *INTEGERS[1:]))
def test_unique_by_counting(gpu, dtype):
    check(plan_counts, gpu, dtype, (9999,), torch.int32, 4, 64, dtype.itemsize > 2)
    check(plan_inverse, gpu, dtype, (9999,), torch.int32)


@on_gpus((*FLOATS, torch.int64))
def test_unique_by_sorting(gpu, dtype):
    check(plan_screen, gpu, dtype, (9999,))
    check(plan_runs, gpu, dtype, (99999 * dtype.itemsize,), True, True, dtype.itemsize > 2)


@pytest.mark.parametrize(("gpu", "dtype"), [("sm_80", torch.float64), ("sm_100", torch.bfloat16)])
def test_unique_in_registers(gpu, dtype):
    check(plan_unique, gpu, dtype, (99,), True, True)
