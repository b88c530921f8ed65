"""The interpreter accepts kernels that the compiler rejects."""

import pytest
import torch

from ops_resample import upsample, upsample_backward
from ops_resample.overlap_add import plan_overlap_add
from registry.launch.strided import plan_call
from registry.ops.resampling import Resize
from registry.testing.compiling import GPUS, assert_compiles

pytestmark = pytest.mark.compiles


def meta(shape, dtype, channels_last=False):
    x = torch.empty(shape, dtype=dtype, device="meta")
    return x.movedim(1, -1).contiguous().movedim(-1, 1) if channels_last else x


@pytest.mark.parametrize(
    ("gpu", "dtype", "linear", "shape", "channels_last", "scale"),
    [
        ("sm_80", torch.bfloat16, True, (2, 8, 16, 16), False, 2),
        ("sm_90", torch.float16, True, (2, 8, 16, 16), True, 2),
        ("sm_90", torch.float32, True, (2, 3, 5, 7), True, 99),
        ("sm_90", torch.float64, True, (2, 3, 2**15, 2**15), False, 1),
        ("sm_100", torch.float32, True, (2, 8, 16, 16), False, 3),
        ("sm_80", torch.float64, False, (2, 8, 16, 16), True, 2),
        ("sm_90", torch.float32, True, (2, 8, 16, 1), False, 2),
        ("sm_90", torch.float16, False, (2, 8, 4, 16, 3), False, 2),
        ("sm_90", torch.bfloat16, False, (2, 8, 4, 16, 16), False, 2),
        ("sm_90", torch.float16, False, (1, 8, 2, 2**13, 2**13), True, 2),
        ("sm_100", torch.float16, False, (2, 8, 4, 16, 16), True, 3),
    ],
    ids=str,
)
def test_upsampling_and_its_backward_pass(gpu, dtype, linear, shape, channels_last, scale):
    resize = Resize(shape, (*shape[:2], *(scale * size for size in shape[2:])), None)
    for planner, source, tuning in (
        (upsample.plan_upsample, resize.input, upsample.Tuning()),
        (upsample_backward.plan_backward, resize.output, None),
    ):
        x = meta(source, dtype, channels_last)
        assert_compiles(plan_call(planner, GPUS[gpu], x, resize, linear, False, tuning)[0])


@pytest.mark.parametrize("gpu", ["sm_80", "sm_90", "sm_100"])
@pytest.mark.parametrize(
    "dtype", [torch.float16, torch.bfloat16, torch.float64, torch.uint8, torch.int64], ids=str
)
def test_overlap_add(gpu, dtype):
    grad = meta((3, 5, 64), dtype)
    assert_compiles(plan_call(plan_overlap_add, GPUS[gpu], grad, (3, 128), 1, 64, 16)[0])
