"""The public building blocks, each on its own."""

import pytest
import torch
import triton
import triton.language as tl

from qr_householder.block_reflector import BlockReflector, apply_transposed
from qr_householder.panel import factor_panel
from qr_householder.product import BOUNDED_SCALE, product, split_bounded, split_rows
from qr_householder.t_factor import merge_t
from qr_householder.tuning import PANEL, Tuning
from registry.hardware import describe
from registry.launch import Matrices, Plan, Replay
from registry.testing import assert_qr_accurate, matrices


def column_major(plan, tensor):
    return Matrices.column_major(plan.tensor(tensor.dtype), *tensor.shape)


def unsplit(planes):
    return (planes[::2].double() + planes[1::2].double()) / BOUNDED_SCALE.value


@triton.jit
def multiply(a, b, result):
    index = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    left, right = split_rows(tl.load(a + index)), split_bounded(tl.load(b + index))
    tl.store(result + index, product(left, right))


def test_product_is_float32_accurate_in_every_row_at_any_scale(device):
    a, b = matrices(["gaussian"] * 2, 64, 64, device=device)
    a, b = a * torch.logspace(-34, 34, 64, device=device)[:, None], b.clamp(-4, 4)
    result = torch.empty_like(a)
    multiply[1,](a, b, result)
    exact = a.double() @ b.double()
    assert ((result - exact).norm(dim=1) / exact.norm(dim=1)).max() < 3 * 2**-23


@pytest.mark.parametrize(("m", "width"), [(72, 32), (168, 32), (168, 96)])
def test_panels_merged_into_one_reflector_that_applies_q_transposed(device, m, width):
    hardware = describe(device)
    tuning, plan = Tuning(hardware, tallest_tile=128), Plan(hardware)
    A = matrices(["gaussian", "zero_columns"], m, width, device=device)
    C = matrices(["gaussian"] * 2, m, 21, device=device, seed=1)
    tensors = [x.mT.contiguous().mT for x in (A, C, A.new_empty(2, width, 1))]
    tensors += [A.new_full((4, width, rows), torch.nan).half().mT for rows in (m, width)]
    a, c, tau, *planes = (column_major(plan, tensor) for tensor in tensors)
    reflector = BlockReflector(*planes)
    for k in range(0, width, PANEL):
        factor_panel(
            plan, a.block(k, k, columns=PANEL), tau.block(k, 0, PANEL), reflector.panel(k), tuning
        )
        apply_transposed(plan, reflector.panel(k), a.block(k, k + PANEL), tuning)
    merge_t(plan, *planes, tuning)
    apply_transposed(plan, reflector, c, tuning)
    Replay(plan, device)(*tensors)

    packed, updated, taus, V, T = *tensors[:2], tensors[2][..., 0], *map(unsplit, tensors[3:])
    assert_qr_accurate(A, packed, taus)
    identity = torch.eye(m, device=device).double().expand(2, m, m)
    Q = torch.ormqr(packed.double(), taus.double(), identity)
    torch.testing.assert_close(identity - V @ T @ V.mT, Q, atol=1e-6, rtol=0)
    torch.testing.assert_close(updated.double(), Q.mT @ C.double(), atol=5e-6, rtol=0)
