"""float64, and `precision="fast"`."""

import pytest
import torch

import registry
from registry.testing import KINDS, SCALES, assert_qr_accurate, factor_ratios, matrices, qr_ratios

FAST_RESIDUAL, FAST_ORTHOGONALITY = 20, 100


def doubles(kinds, m, n, device, scales=(1.0,)):
    return matrices(kinds, m, n, scales=scales, dtype=torch.float64, device=device)


@pytest.mark.parametrize(("m", "n"), [(1, 1), (3, 3), (13, 7), (3, 200)])
def test_float64_catalogue_in_one_launch(geqrf, device, m, n):
    A = doubles(KINDS, m, n, device, [1e-280, 1, 1e280])
    assert_qr_accurate(A, *geqrf(A))


def test_float64_catalogue_in_a_tree_of_leaves(tuned, device):
    A = doubles(KINDS, 101, 9, device)
    assert_qr_accurate(A, *tuned(widest_tile=4, tallest_tile=128)(A))


@pytest.mark.parametrize(("m", "n"), [(100, 100), (230, 35), (45, 140)])
def test_float64_factors_are_lapacks(tuned, device, m, n):
    A = doubles(["gaussian", "upper_triangular"], m, n, "cpu")
    result = tuned(widest_tile=32, tallest_tile=128, block=64, longest_chunk=64)(A.to(device))
    torch.testing.assert_close(result, torch.geqrf(A), atol=1e-12, rtol=0, check_device=False)


def test_fast_rounds_the_wide_updates_to_11_bits(tuned, device):
    A = matrices("gaussian", 100, 100, device=device)
    full, fast = (tuned(widest_tile=32, block=64, fast=fast)(A).a for fast in (False, True))
    assert torch.equal(fast[..., :64], full[..., :64])
    assert 2**-14 < (fast - full).triu().norm() / full.norm() < 2**-10


def test_fast_changes_nothing_for_small_matrices(geqrf, device):
    A = matrices("gaussian", 36, 136, device=device)
    assert torch.equal(geqrf(A, precision="fast").a, geqrf(A).a)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("m", "n"), [(31, 31), (128, 128), (500, 500), (1025, 1025), (4099, 130), (40000, 33)]
)
def test_float64_catalogue_at_real_sizes(geqrf, device, m, n):
    A = doubles(KINDS, m, n, device, SCALES)
    assert_qr_accurate(A, *geqrf(A))


@pytest.mark.gpu
@pytest.mark.parametrize(("op", "n"), [("geqrf", 512), ("geqrf", 1025), ("qr", 512)])
def test_fast_stays_within_its_limits(device, op, n):
    A = matrices(KINDS, n, n, scales=SCALES, device=device)
    function = registry.get(op, impl="qr-householder")
    result = function(A, precision="fast")
    assert not torch.equal(result[0], function(A)[0])
    residual, _, orthogonality = (factor_ratios if op == "qr" else qr_ratios)(A, *result)
    assert residual.max() <= FAST_RESIDUAL
    assert orthogonality.max() <= FAST_ORTHOGONALITY
