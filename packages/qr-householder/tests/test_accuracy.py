"""The catalogue, in mixed batches, through every path."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from registry.testing import KINDS, SCALES, assert_qr_accurate, matrices

# One of each way to be hard, for the paths that are slow in the interpreter.
HARD = ["gaussian", "ones", "zero_columns", "graded_rows", "rotated_kahan", "hilbert"]


@pytest.mark.parametrize(("m", "n"), [(1, 1), (2, 2), (3, 3), (1, 6), (6, 1), (13, 7), (7, 13)])
def test_catalogue_of_tiny_matrices(geqrf, device, m, n):
    A = matrices(KINDS, m, n, scales=SCALES, device=device)
    assert_qr_accurate(A, *geqrf(A))


@pytest.mark.parametrize(("m", "n"), [(32, 32), (33, 33), (200, 20), (2000, 7), (9, 100), (3, 400)])
def test_catalogue_in_one_launch(geqrf, device, m, n):
    A = matrices(KINDS, m, n, device=device)
    assert_qr_accurate(A, *geqrf(A))


@pytest.mark.parametrize("scale", SCALES)
def test_catalogue_blocked(tuned, device, scale):
    A = matrices(KINDS, 41, 37, scales=[scale], device=device)
    assert_qr_accurate(A, *tuned(widest_tile=32)(A))


@pytest.mark.parametrize(
    ("m", "n", "block"), [(100, 100, 64), (131, 130, 96), (150, 170, 128), (45, 140, 64)]
)
def test_two_level_blocking(tuned, device, m, n, block):
    A = matrices(["gaussian", "low_rank"], m, n, device=device)
    assert_qr_accurate(A, *tuned(widest_tile=32, block=block, tallest_tile=128)(A))


@pytest.mark.parametrize(("m", "n"), [(45, 34), (37, 50)])
def test_a_copy_with_added_rows_gives_the_same_results(tuned, device, m, n):
    A = matrices(["gaussian", "ones"], m, n, device=device)
    packed, tau = torch.geqrf(A[:1])
    rank = min(m, n)
    for op, *arguments in (
        ("geqrf", A[:1]),
        ("qr", A[:1], "complete"),
        ("qr", A[:1], "r"),
        ("householder_product", packed[..., :rank], tau),
        ("ormqr", packed, tau, A[:1].mT, False),
    ):
        added, bare = (
            tuned(op, widest_tile=32, tallest_applied=16, fewest_to_align=fewest)(*arguments)
            for fewest in (1, 100)
        )
        torch.testing.assert_close(added, bare)
    assert_qr_accurate(A, *tuned(widest_tile=32, fewest_to_align=1)(A))


@pytest.mark.parametrize("op", ["geqrf", "qr"])
def test_looking_ahead_changes_no_bit(tuned, device, op):
    A = matrices("gaussian", 130, 170, device=device)
    ahead, in_turn = (
        tuned(op, widest_tile=32, tallest_applied=16, block=64, look_ahead_batch=batch)(A)
        for batch in (1, 0)
    )
    torch.testing.assert_close(ahead, in_turn, rtol=0, atol=0)


@pytest.mark.parametrize("scale", SCALES)
def test_catalogue_in_tall_panels(tuned, device, scale):
    A = matrices(KINDS if scale == 1 else HARD, 150, 32, scales=[scale], device=device)
    assert_qr_accurate(A, *tuned(tallest_tile=128)(A))


@pytest.mark.parametrize(("m", "n"), [(300, 70), (2200, 35), (1030, 1)])
def test_rows_cut_into_chunks(tuned, device, m, n):
    A = matrices(["gaussian", "ones"], m, n, device=device)
    assert_qr_accurate(A, *tuned(tallest_tile=128, longest_chunk=64, block=64)(A))


def test_an_exactly_singular_tall_panel_with_no_small_pivot(tuned, device):
    """Every entry is exact in float32, so no rounding lifts the condition number of 3^31."""
    signs = torch.ones(1, 1)
    for _ in range(8):
        signs = torch.kron(signs, torch.tensor([[1.0, 1], [1, -1]]))
    triangle = torch.eye(32) - 2 * torch.ones(32, 32).triu(1)
    A = (signs[:, :32] @ triangle).to(device)
    assert_qr_accurate(A, *tuned(tallest_tile=128)(A))


@pytest.mark.parametrize("decades", [2, 3, 3.5, 4, 6, 8])
def test_tall_panels_on_both_sides_of_the_guard(tuned, device, decades):
    left, right = (
        torch.linalg.qr(matrices("gaussian", 200, 32)[0].double()).Q,
        torch.eye(32) - 1 / 16,
    )
    A = (left * torch.logspace(0, -decades, 32) @ right.double()).float().to(device)
    assert_qr_accurate(A, *tuned(tallest_tile=128)(A))


@settings(max_examples=20, deadline=None, derandomize=True, database=None)
@given(
    m=st.integers(1, 160),
    n=st.integers(1, 80),
    kinds=st.lists(st.sampled_from(KINDS), min_size=1, max_size=2),
    exponent=st.integers(-30, 30),
    block=st.sampled_from([32, 64]),
)
def test_any_shape_kind_and_scale(tuned, device, m, n, kinds, exponent, block):
    A = matrices(kinds, m, n, scales=[10.0**exponent], device=device)
    assert_qr_accurate(A, *tuned(widest_tile=32, tallest_tile=128, block=block)(A))


@pytest.fixture
def tf32_on():
    torch.backends.cuda.matmul.allow_tf32 = True
    yield
    torch.backends.cuda.matmul.allow_tf32 = False


@pytest.mark.gpu
@pytest.mark.usefixtures("tf32_on")
@pytest.mark.parametrize(
    ("m", "n"),
    [
        *[(n, n) for n in (31, 64, 65, 128, 129, 176, 500, 512, 1025)],
        *[
            (1024, 32),
            (1025, 33),
            (4099, 130),
            (300, 1001),
            (20000, 3),
            (5, 20000),
            (8192, 4),
            (2047, 15),
            (131072, 64),
        ],
    ],
)
def test_catalogue_at_real_sizes(geqrf, device, m, n):
    for scale in SCALES:
        A = matrices(KINDS, m, n, scales=[scale], device=device)
        assert_qr_accurate(A, *geqrf(A))


@pytest.mark.gpu
@pytest.mark.usefixtures("tf32_on")
@pytest.mark.parametrize("kind", KINDS)
def test_catalogue_one_large_matrix(geqrf, device, kind):
    A = matrices(kind, 3000, 3000, device=device)
    assert_qr_accurate(A, *geqrf(A))


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("m", "n"), [(2, 2), (3, 3), (8, 8), (16, 13), (100, 3), (5, 60), (500, 8), (3, 200)]
)
def test_catalogue_in_large_batches(geqrf, device, m, n):
    A = matrices(KINDS * 12, m, n, scales=SCALES, device=device)
    assert_qr_accurate(A, *geqrf(A))
