"""What every implementation promises about memory, layout, streams and state."""

import math
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import registry
from qr_householder.geqrf import batched_geqrf
from qr_householder.qr import batched_qr
from registry import Hardware, Problem
from registry.plugins import installed
from registry.selection import select
from registry.testing import assert_qr_accurate, matrices, qr_ratios
from registry.testing.compiling import GPUS

# One tile, strips, blocked, and a tall panel.
SHAPES = [(6, 5), (12, 300), (36, 136), (1028, 17)]

VIEWS = {
    "column-major": lambda A: A.mT.contiguous().mT,
    "every other entry": lambda A: A.repeat_interleave(2, -1).repeat_interleave(2, -2)[
        ..., ::2, ::2
    ],
    "unaligned": lambda A: torch.cat([A.new_zeros(1), A.flatten()])[1:].view(A.shape),
    "batch innermost": lambda A: A.permute(1, 2, 0).contiguous().permute(2, 0, 1),
    "negated view": lambda A: torch.complex(A, -A).conj().imag,
}


def gaussian(device, *shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(device)


def assert_same_bits(result, expected):
    torch.testing.assert_close(result, expected, rtol=0, atol=0)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("view", VIEWS)
def test_any_strides_give_the_same_bits_and_the_input_is_left_alone(geqrf, device, shape, view):
    A = gaussian(device, 2, *shape)
    strided = VIEWS[view](A)
    assert_same_bits(geqrf(strided), geqrf(A))
    assert torch.equal(strided, A)


def test_broadcast_and_unmergeable_batch_dimensions(geqrf, device):
    A = gaussian(device, 3, 2, 6, 5)
    for view in (
        A.transpose(0, 1),
        A[:1].expand(4, 2, 6, 5),
        A[0, 0].expand(3, 6, 5),
        A[..., :1].expand_as(A),
    ):
        assert_same_bits(geqrf(view), geqrf(view.contiguous()))


@pytest.mark.parametrize(
    "shape", [(4, 3), (3, 4), (1, 1), (2, 1, 3, 4, 1), (0, 4, 3), (2, 0, 3), (2, 3, 0), (0, 0)]
)
def test_results_have_torchs_type_shapes_and_strides(geqrf, device, shape):
    A = gaussian(device, *shape)
    result, expected = geqrf(A), torch.geqrf(A)
    assert type(result) is type(expected)
    torch.testing.assert_close(result, expected, check_stride=True)


@pytest.mark.parametrize("shape", SHAPES)
def test_results_are_fresh_and_ignore_stale_memory(geqrf, device, shape):
    A = gaussian(device, 2, *shape)
    first = geqrf(A)
    kept = [x.clone() for x in first]
    geqrf(A + 1)
    assert_same_bits(list(first), kept)
    stale = [torch.full((2**power,), torch.nan, device=device) for power in range(4, 22)]
    del stale
    assert_same_bits(geqrf(A), first)


def test_autocast_and_default_dtype_change_nothing(geqrf, device):
    A = gaussian(device, 36, 136)
    expected = geqrf(A)
    torch.set_default_dtype(torch.float64)
    try:
        with torch.autocast(device.type, torch.bfloat16):
            assert_same_bits(geqrf(A), expected)
    finally:
        torch.set_default_dtype(torch.float32)


def test_like_torch_it_takes_a_leaf_and_refuses_the_backward_pass(geqrf, device):
    A = gaussian(device, 4, 3).requires_grad_()
    result = geqrf(A)
    assert_same_bits(result.a.detach(), geqrf(A.detach()).a)
    with pytest.raises(NotImplementedError, match="derivative for 'geqrf'"):
        result.a.sum().backward()


def test_a_batch_over_the_workspace_cap_runs_in_slices(tuned, device):
    A = gaussian(device, 5, 36, 136)
    assert_same_bits(tuned(workspace_cap=30000)(A), tuned()(A))


@pytest.mark.parametrize(
    "shape",
    [
        (640, 512, 512),
        (1, 8192, 8192),
        (1, 8191, 8191),
        (100, 769, 769),
        (1, 10**6 + 1, 96),
        (1, 32767, 2000),
        (1, 10**6, 64),
        (1, 10**8, 1),
        (50000, 1025, 17),
        (10**5, 33, 200),
    ],
    ids=str,
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_workspace_is_at_most_the_input_plus_64_mb_and_twice_that_for_qr(shape, dtype):
    size = math.prod(shape) * dtype.itemsize
    assert batched_geqrf.plan(GPUS["sm_90"], shape, dtype).workspace_bytes <= size + 64e6
    for mode in "reduced", "r":
        assert batched_qr.plan(GPUS["sm_90"], shape, dtype, mode).workspace_bytes <= 2 * size + 64e6


def test_a_small_matrix_takes_one_launch():
    assert len(batched_geqrf.plan(GPUS["sm_90"], (9, 128, 128), torch.float32).launches) == 1


@pytest.mark.parametrize(
    ("dtype", "capability", "winner"),
    [
        (torch.float32, 90, "qr-householder"),
        (torch.float32, 75, "torch"),
        (torch.float64, 90, "qr-householder"),
        (torch.float64, 86, "torch"),
        (torch.complex64, 90, "torch"),
    ],
)
@pytest.mark.parametrize("op", ["geqrf", "qr", "householder_product", "ormqr"])
def test_when_the_registry_selects_it(op, dtype, capability, winner):
    problem = Problem((8, 64, 64), dtype, Hardware("cuda", capability, 132))
    assert select(installed(), op, problem, None).winner == winner


@pytest.mark.parametrize(("batch", "winner"), [(1, "torch"), (2, "qr-householder")])
def test_torch_gets_one_very_thin_matrix(batch, winner):
    problem = Problem((batch, 20000, 3), torch.float32, GPUS["sm_90"])
    assert select(installed(), "geqrf", problem, None).winner == winner


def test_the_cpu_gets_torch_unless_forced():
    assert registry.explain("geqrf", torch.ones(4, 4)).winner == "torch"


@pytest.mark.gpu
def test_threads_on_their_own_streams_get_the_same_bits(geqrf, device):
    inputs = [gaussian(device, 3, 1100, 200, seed=seed) for seed in range(4)]
    expected = [geqrf(A) for A in inputs]
    torch.cuda.synchronize()

    def work(A):
        with torch.cuda.stream(torch.cuda.Stream()):
            # On any other stream, the kernels would read the copy before it is written.
            torch.cuda._sleep(10**7)
            results = [geqrf(A.clone()) for _ in range(10)]
            torch.cuda.current_stream().synchronize()
        return results

    with ThreadPoolExecutor(4) as pool:
        for results, wanted in zip(pool.map(work, inputs), expected, strict=True):
            assert_same_bits(results, [wanted] * 10)


@pytest.mark.gpu
def test_a_cuda_graph_replays_on_harder_input(geqrf, device):
    A = gaussian(device, 3, 1100, 200)
    geqrf(A)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = geqrf(A)
    A.copy_(matrices(["ones", "hilbert", "gaussian"], 1100, 200, device=device))
    graph.replay()
    assert_same_bits(result, geqrf(A))


@pytest.mark.gpu
@pytest.mark.parametrize(
    "shape", [(70001, 3, 3), (70001, 33, 136), (8300, 512, 512), (2**21 + 9, 32, 32)]
)
def test_batches_past_65535_and_offsets_past_2_to_the_31(geqrf, device, shape):
    A = torch.randn(shape, device=device)
    packed, tau = geqrf(A)
    for part in slice(0, 4), slice(-4, None):
        assert_qr_accurate(A[part], packed[part], tau[part])


@pytest.mark.gpu
def test_one_matrix_past_2_to_the_31_entries(geqrf, device):
    A = torch.randn(64, 2**25 + 64, device=device)
    packed, tau = geqrf(A)
    ends = [torch.cat([x[:, :64], x[:, -64:]], 1) for x in (A, packed)]
    assert_qr_accurate(*ends, tau)


@pytest.mark.gpu
def test_16384_columns(geqrf, device):
    """CPU LAPACK is too slow at this size, so cuSOLVER stands in for it."""
    A = torch.randn(16384, 16384, device=device)
    for ours, theirs in zip(qr_ratios(A, *geqrf(A)), qr_ratios(A, *torch.geqrf(A)), strict=True):
        assert ours <= 4 * theirs
