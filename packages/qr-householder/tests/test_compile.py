"""The interpreter accepts kernels that the compiler rejects."""

import itertools

import pytest
import torch

from qr_householder.geqrf import batched_geqrf
from qr_householder.ormqr import batched_ormqr
from qr_householder.qr import batched_qr
from registry.testing.compiling import GPUS, assert_compiles

pytestmark = pytest.mark.compiles


def plan(gpu, *shape):
    return batched_geqrf.plan(GPUS[gpu], shape, torch.float32)


@pytest.mark.parametrize("gpu", GPUS)
@pytest.mark.parametrize("shape", [(10000, 3, 3), (2, 20000, 300), (640, 256, 256)], ids=str)
def test_every_kernel_on_every_architecture(gpu, shape):
    assert_compiles(plan(gpu, *shape))


@pytest.mark.parametrize(
    "shape",
    [(9999, 8, 8), (9999, 2000, 3), (9999, 3, 100), (9999, 63, 63), (1, 1023, 40), (1, 40, 2**26)],
    ids=str,
)
def test_other_tiles_alignments_and_64_bit_offsets(shape):
    assert_compiles(plan("sm_90", *shape))


@pytest.mark.parametrize("gpu", ["sm_80", "sm_90"])
@pytest.mark.parametrize("shape", [(9999, 3, 3), (2, 20000, 300)], ids=str)
def test_float64(gpu, shape):
    assert_compiles(batched_qr.plan(GPUS[gpu], shape, torch.float64, "reduced"))


def test_a_float64_panel_of_over_2_to_the_31_rows():
    assert_compiles(batched_geqrf.plan(GPUS["sm_90"], (1, 2**31 + 512, 1), torch.float64))


@pytest.mark.parametrize(
    ("gpu", "m"), [*itertools.product(GPUS, [100, 250]), ("sm_86", 1000), ("sm_90", 1000)]
)
def test_ormqr(gpu, m):
    options, others = ((m, m), True, False), [(m, 1), (m, m)]
    assert_compiles(
        batched_ormqr.plan(GPUS[gpu], (9, m, m), torch.float32, *options, others=others)
    )


def test_fast_precision():
    assert_compiles(
        batched_qr.plan(GPUS["sm_90"], (9, 1024, 1024), torch.float32, "reduced", "fast")
    )
