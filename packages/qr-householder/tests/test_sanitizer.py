"""Every kernel on ragged sizes, briefly enough to run under `compute-sanitizer`."""

import pytest
import torch

from registry.testing import assert_factors_accurate, assert_qr_accurate, matrices


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("copies", "m", "n", "block"),
    [
        (301, 3, 3, None),
        (301, 50, 7, None),
        (1, 3001, 5, None),
        (301, 5, 301, None),
        (1, 127, 101, None),
        (1, 1101, 299, 128),
        (1, 516, 260, 96),
        (1, 40001, 35, None),
        (20, 41, 300, None),
        (70, 260, 260, 128),
    ],
)
def test_every_kernel(tuned, device, copies, m, n, block):
    A = matrices(["gaussian", "ones"], m, n).repeat(copies, 1, 1)
    packed, tau = tuned(block=block)(A.to(device))
    assert_qr_accurate(A[-2:], packed.cpu()[-2:], tau.cpu()[-2:])


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize(("copies", "m", "n"), [(301, 3, 3), (2, 101, 37), (1, 1101, 139)])
def test_the_rest_of_the_family(tuned, device, dtype, copies, m, n):
    A = matrices(["gaussian"] * copies, m, n, dtype=dtype)
    on_device = A.to(device)
    assert_factors_accurate(A, *(x.cpu() for x in tuned("qr")(on_device)))
    packed, tau = tuned()(on_device)
    R = packed.cpu()[:, :n].triu()
    assert_factors_accurate(A, tuned("householder_product")(packed, tau).cpu(), R)
    rotated = tuned("ormqr")(packed, tau, on_device.mT, False).cpu()
    torch.testing.assert_close(rotated.mT[:, :n], R, atol=1e-4, rtol=0)
