"""The contract of the eigh family, for every implementation."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.linalg import LinAlgError

import registry
from registry import Hardware, Problem
from registry.plugins import installed
from registry.selection import select
from registry.testing import assert_eigh_accurate, assert_eigvalsh_accurate, symmetric_matrices

OURS = ["eigh-jacobi", "eigh-twostage"]
ALL = [*OURS, pytest.param("eigh-cusolver", marks=pytest.mark.gpu), "torch"]
PLUGINS = ALL[:-1]

VIEWS = {
    "column-major": lambda A: A.mT.contiguous().mT,
    "every other column": lambda A: A.repeat_interleave(2, -1)[..., ::2],
    "unaligned": lambda A: torch.cat([A.new_zeros(1), A.flatten()])[1:].view(A.shape),
    "negated view": lambda A: torch.complex(A, -A).conj().imag,
}


@pytest.fixture(params=ALL)
def get(request):
    return lambda op: registry.get(op, impl=request.param)


@pytest.fixture
def A(device):
    return symmetric_matrices(["gaussian", "covariance"], 4, device=device)


def assert_same_bits(result, expected):
    torch.testing.assert_close(result, expected, rtol=0, atol=0)


@pytest.mark.parametrize("shape", [(3, 3), (2, 1, 3, 3), (1, 1), (0, 3, 3), (2, 0, 0), (0, 0)])
def test_results_have_torchs_types_shapes_and_strides(get, device, shape):
    A = torch.ones(shape, device=device)
    result, expected = get("eigh")(A), torch.linalg.eigh(A)
    assert type(result) is type(expected)
    assert [x.shape for x in result] == [x.shape for x in expected]
    if A.numel():
        assert [x.stride() for x in result] == [x.stride() for x in expected]
    torch.testing.assert_close(result.eigenvalues, expected.eigenvalues)
    torch.testing.assert_close(get("eigvalsh")(A), expected.eigenvalues)
    assert_same_bits(get("eigh_ex")(A).info, A.new_zeros(shape[:-2], dtype=torch.int32))


@pytest.mark.parametrize("op", ["eigh", "eigvalsh"])
@pytest.mark.parametrize("filler", [torch.nan, 7.0])
def test_only_the_named_triangle_is_read(get, A, op, filler):
    lower = A.tril() + torch.full_like(A, filler).triu(1)
    expected = get(op)(A)
    assert_same_bits(get(op)(lower), expected)
    assert_same_bits(get(op)(lower.mT.contiguous(), "U"), expected)


@pytest.mark.parametrize("view", VIEWS)
def test_any_strides_give_the_same_bits_and_the_input_is_left_alone(get, A, view):
    strided = VIEWS[view](A)
    assert_same_bits(get("eigh")(strided), get("eigh")(A))
    assert torch.equal(strided, A)


def test_results_are_fresh_and_ignore_stale_memory(get, A):
    first = get("eigh")(A)
    kept = [x.clone() for x in first]
    get("eigh")(A + 1)
    assert_same_bits(list(first), kept)
    stale = [A.new_full((2**power,), torch.nan) for power in range(4, 22)]
    del stale
    assert_same_bits(get("eigh")(A), first)


@pytest.mark.parametrize(("first", "last"), [(0, 0), (2, 5), (6, 6), (0, 6)])
def test_a_subset_is_those_columns_of_the_whole(get, device, first, last):
    A = symmetric_matrices("gaussian", 7, device=device)
    whole, part = get("eigh")(A), get("eigh")(A, subset_by_index=(first, last))
    assert_same_bits(list(part), [x[..., first : last + 1] for x in whole])
    assert part.eigenvectors.mT.is_contiguous()
    values = get("eigvalsh")(A, subset_by_index=[first, last])
    assert values.shape == (1, last + 1 - first)
    assert_eigvalsh_accurate(A, values, first)


@pytest.mark.parametrize("poison", [torch.nan, -torch.inf])
def test_a_non_finite_matrix_fails_alone(get, device, poison):
    A = torch.tensor(
        [[[2.0, 1], [1, 2]], [[poison, 0], [0, 1]], [[1, 0], [poison, 1]]], device=device
    )
    values, vectors, info = get("eigh_ex")(A)
    assert info.tolist() == [0, -1, -1]
    assert values[1:].isnan().all()
    assert vectors[1:].isnan().all()
    assert_eigh_accurate(A[0], values[0], vectors[0])
    for op in "eigh", "eigvalsh":
        with pytest.raises(LinAlgError, match=r"Batch element 1\): The matrix holds NaN or Inf"):
            get(op)(A)
    with pytest.raises(LinAlgError, match="eigvalsh: The matrix holds NaN"):
        get("eigvalsh")(A[1])


@pytest.mark.parametrize("impl", PLUGINS)
def test_sparse_rank_one_statistics(impl, device):
    g = torch.logspace(-6, 0, 24 if impl == "eigh-jacobi" else 96, device=device)
    g[::3] = 0
    A = torch.outer(g, g)
    values, vectors = registry.get("eigh", impl=impl)(A)
    torch.testing.assert_close(values[-1], g @ g)
    assert values[:-1].abs().max() < 1e-6 * (g @ g)
    assert_eigh_accurate(A, values, vectors)


@pytest.mark.parametrize(("impl", "dtype"), [(None, torch.float64), (OURS[1], torch.float32)])
def test_one_past_a_tile_size(device, impl, dtype):
    A = (torch.eye(33, dtype=dtype, device=device) + 1).expand(8 if impl is None else 1, 33, 33)
    values, vectors = registry.get("eigh", impl=impl)(A)
    torch.testing.assert_close(values, A.new_tensor([1] * 32 + [34]).expand_as(values))
    assert_eigh_accurate(A, values, vectors)


def test_the_gradient_at_repeated_eigenvalues(device):
    A = torch.tensor([2.0, 2, 7], device=device).diag().requires_grad_()
    registry.get("eigh")(A).eigenvalues.square().sum().backward()
    torch.testing.assert_close(A.grad, 2 * A)


@pytest.mark.parametrize(
    ("dtype", "n", "winner"),
    [
        (torch.float32, 3, "eigh-jacobi"),
        (torch.float64, 32, "eigh-jacobi"),
        (torch.float32, 33, "eigh-twostage"),
        (torch.float32, 16384, "eigh-twostage"),
        (torch.float64, 33, "eigh-twostage"),
        (torch.complex64, 3, "eigh-jacobi"),
        (torch.complex128, 129, "eigh-twostage"),
        (torch.complex64, 20000, "eigh-cusolver"),
    ],
)
@pytest.mark.parametrize("op", ["eigh", "eigvalsh", "eigh_ex"])
def test_selection_on_an_h100(op, dtype, n, winner):
    problem = Problem((8, n, n), dtype, Hardware("cuda", 90, 132))
    explanation = select(installed(), op, problem, None)
    assert explanation.winner == winner
    assert len(explanation.reasons) == 3


def test_the_limit_of_the_band_does_not_bind_a_complex_matrix():
    def winner(dtype):
        problem = Problem((10000, 10000), dtype, Hardware("cuda", 86, 24))
        return select(installed(), "eigh", problem, None).winner

    assert (winner(torch.float32), winner(torch.complex64)) == ("eigh-cusolver", "eigh-twostage")


def test_speed_alone_does_not_make_eigh_ex_wait():
    problem = Problem((6144, 6144), torch.complex128, Hardware("cuda", 90, 132))
    winners = [select(installed(), op, problem, None).winner for op in ("eigh", "eigh_ex")]
    assert winners == ["eigh-cusolver", "eigh-twostage"]


@pytest.mark.gpu
@pytest.mark.parametrize("impl", PLUGINS)
@pytest.mark.parametrize("copies", ["repeat", "expand"])
def test_batches_past_the_limits_of_libraries(impl, device, copies):
    A = torch.tensor([[2.0, 1, 0], [1, 2, 0], [0, 0, 5]], device=device)
    A = A.repeat(70001, 1, 1) if copies == "repeat" else A.expand(2_100_000, 3, 3)
    values, vectors = registry.get("eigh", impl=impl)(A)
    torch.testing.assert_close(values, A.new_tensor([1, 3, 5]).expand_as(values))
    assert_eigh_accurate(A[-2:], values[-2:], vectors[-2:])


@pytest.mark.gpu
@pytest.mark.parametrize(("impl", "n"), [(OURS[0], 30), (OURS[1], 600), ("eigh-cusolver", 100)])
def test_threads_on_their_own_streams_get_the_same_bits(impl, device, n):
    eigh = registry.get("eigh_ex", impl=impl)
    inputs = [symmetric_matrices(["gaussian"] * 60, n, device=device, seed=k) for k in range(4)]
    expected = [eigh(A) for A in inputs]
    torch.cuda.synchronize()

    def work(A):
        with torch.cuda.stream(torch.cuda.Stream()):
            # On any other stream, the kernels would read the copy before it is written.
            torch.cuda._sleep(10**7)
            results = [eigh(A.clone()) for _ in range(3)]
            torch.cuda.current_stream().synchronize()
        return results

    with ThreadPoolExecutor(4) as pool:
        for results, wanted in zip(pool.map(work, inputs), expected, strict=True):
            assert_same_bits(results, [wanted] * 3)


@pytest.mark.gpu
@pytest.mark.parametrize(("impl", "n"), [(OURS[0], 30), (OURS[1], 200)])
def test_a_cuda_graph_replays_eigh_ex_on_other_input(impl, device, n):
    eigh = registry.get("eigh_ex", impl=impl)
    A = symmetric_matrices(["gaussian"] * 2, n, device=device)
    eigh(A)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = eigh(A)
    A.copy_(symmetric_matrices(["ones", "glued_wilkinson"], n, device=device))
    graph.replay()
    assert_same_bits(result, eigh(A))
