"""The real kernels under autograd, `torch.func`, the compiler, `override` and CUDA graphs."""

import warnings
from unittest import mock

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.utils._pytree import tree_leaves, tree_map

import registry
from registry.__main__ import main
from registry.dispatch import forget
from registry.testing import (
    assert_eigh_accurate,
    assert_factors_accurate,
    matrices,
    opcheck,
    symmetric_matrices,
)
from registry.testing.samples import SAMPLES, TORCH_CALLS
from registry.testing.tensors import assert_captures, assert_same, random_tensor, tf32_allowed
from registry.tuning import trials
from registry.tuning.storage import PATH_VARIABLE

OURS = ("qr-householder", "eigh-jacobi", "ops-elementwise", "ops-reduce", "ops-resample")
WAITING = ("eigh", "eigvalsh", "unique")


def kernel_for(op):
    return next(offer.name for offer in registry.implementations(op) if offer.name in OURS)


def forced(op):
    return registry.get(op, impl=kernel_for(op))


def of(*ops):
    return [sample for sample in SAMPLES if sample.op in ops]


def even_loss(results):
    """It ignores the signs of eigenvectors."""
    return sum(x.cos().sum() for x in tree_leaves(results) if x.is_floating_point())


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


@pytest.mark.parametrize("sample", [s for s in SAMPLES if s.differentiable], ids=str)
def test_a_kernels_gradient_and_tangent_are_torchs(sample, device):
    tensors = tuple(sample.tensors(torch.float64, device))
    leaves, function = [x.clone().requires_grad_() for x in tensors], sample.function("torch")
    expected = torch.autograd.grad(even_loss(function(*(x.cpu() for x in leaves))), leaves)
    function = sample.function(kernel_for(sample.op))
    gradients = torch.autograd.grad(even_loss(function(*leaves)), leaves)
    torch.testing.assert_close(gradients, expected)
    _, tangent = torch.func.jvp(lambda *xs: even_loss(function(*xs)), tensors, tensors)
    torch.testing.assert_close(tangent, sum(map(torch.sum, map(torch.mul, expected, tensors))))


@pytest.mark.parametrize("op", ["qr", "eigh"])
def test_gradcheck_on_the_kernels(op, device):
    def function(A):
        return tuple(x.cos() for x in forced(op)(A + A.mT))

    A = random_tensor((2, 2), torch.float64, device).requires_grad_()
    assert gradcheck(function, A, check_forward_ad=True, fast_mode=True)
    assert gradgradcheck(function, A, fast_mode=True)


@pytest.mark.parametrize("impl", ["eigh-jacobi", "eigh-twostage"])
def test_the_gradient_at_repeated_eigenvalues(impl, device):
    A = torch.tensor([2.0, 2, 7], device=device).diag().requires_grad_()
    registry.get("eigh", impl=impl)(A).eigenvalues.square().sum().backward()
    torch.testing.assert_close(A.grad, 2 * A)


@pytest.mark.gpu
def test_a_large_gradient_ignores_tf32(device):
    A = matrices("gaussian", 512, 256, device=device).requires_grad_()
    weights = random_tensor(A.shape, torch.float32, device)
    (expected,) = torch.autograd.grad(torch.linalg.qr(A.double()).Q, A, weights.double())
    with tf32_allowed():
        (gradient,) = torch.autograd.grad(forced("qr")(A).Q, A, weights)
    # TF32 would be off by 3e-4.
    assert (gradient - expected).norm() < 2e-5 * expected.norm()


@pytest.mark.parametrize("sample", of("geqrf", "var_mean", "upsample_bilinear2d"), ids=str)
def test_vmap_and_opcheck_on_a_kernel(sample, device):
    (x,), impl = sample.tensors(torch.float32, device), kernel_for(sample.op)
    opcheck(sample.op, x, impl=impl, **sample.keywords)
    function = sample.function(impl)
    results = torch.vmap(function)(torch.stack([x.flip(-1), x]))
    torch.testing.assert_close(tree_map(lambda stack: stack[1], results), function(x))


def test_inductor_calls_the_kernels(device, kernel_calls):
    # Nothing lies between the calls, so on a CPU there is no C++ to compile.
    def program(A):
        Q, R = registry.get("qr", impl="qr-householder")(A)
        return Q, registry.get("eigvalsh", impl="eigh-jacobi")(R, "U")

    compiled = torch.compile(program, fullgraph=True, dynamic=True)
    for m in 5, 7:
        A = random_tensor((2, m, 3), torch.float32, device)
        assert_same(compiled(A), program(A))
    assert [call.op for call in kernel_calls] == ["qr", "eigvalsh"] * 4


@pytest.mark.gpu
@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_inductor_trains_through_the_kernels(mode, device):
    def loss(x):
        larger = registry.get("upsample_bilinear2d")(x, scale_factor=2)
        Q, R = registry.get("qr")(larger[..., ::4] + torch.eye(32, 8, device=device) * 10)
        values = registry.get("eigvalsh")(R @ R.mT)
        return values.log().sum() + registry.get("std")(Q, dim=(2, 3)).sum()

    compiled = torch.compile(loss, fullgraph=True, mode=mode)
    for seed in range(4):  # A CUDA graph is recorded in the second round.
        x = random_tensor((2, 3, 16, 16), torch.float32, device, seed).requires_grad_()
        torch.compiler.cudagraph_mark_step_begin()
        (gradient,), (expected,) = (torch.autograd.grad(f(x), x) for f in (compiled, loss))
        torch.testing.assert_close(gradient, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", TORCH_CALLS)
def test_override_reaches_a_kernel_with_torchs_values_and_strides(name, device, kernel_calls):
    op, call = TORCH_CALLS[name]
    A = random_tensor((2, 4, 4), torch.float32, torch.device("cpu"))
    with registry.override(*OURS):
        results = call(A.to(device, copy=True))
    assert op in [call.op for call in kernel_calls]
    # The signs are LAPACK's, which the GPU's libraries need not share.
    torch.testing.assert_close(results, call(A.clone()), check_device=False, rtol=1e-5, atol=1e-5)
    assert tree_map(torch.Tensor.stride, results) == tree_map(
        torch.Tensor.stride, call(A.to(device))
    )


@pytest.mark.gpu
def test_override_selects_our_kernels_at_real_sizes(device, kernel_calls):
    A = symmetric_matrices(["covariance"] * 4, 300, device=device)
    out = A.new_empty(0), A.new_empty(0)
    with registry.override():
        pairs = torch.linalg.eigh(A)
        torch.linalg.qr(A, out=out)
        with pytest.raises(torch.linalg.LinAlgError):
            torch.linalg.eigh(A * torch.nan)
    assert [c.impl for c in kernel_calls] == ["eigh-twostage", "qr-householder", "eigh-twostage"]
    assert_eigh_accurate(A, *pairs)
    assert_factors_accurate(A, *out)


@pytest.mark.gpu
@pytest.mark.parametrize("sample", [s for s in SAMPLES if s.op not in WAITING], ids=str)
def test_a_cuda_graph_replays_every_op_that_does_not_wait(sample, device):
    x, *others = sample.tensors(torch.float32, device)
    function = sample.function(kernel_for(sample.op))
    assert_captures(lambda x: function(x, *others), x)


@pytest.mark.gpu
@pytest.mark.parametrize("op", ["qr", "eigh_ex"])
def test_a_cuda_graph_replays_foreach_and_its_side_streams(op, device):
    def function(A):
        return registry.foreach(op, [A[:n, :n] for n in (300, 20, 100, 300, 64, 20, 200)])

    assert_captures(function, random_tensor((300, 300), torch.float32, device))


@pytest.mark.gpu
def test_a_cuda_graph_recorded_under_override_outlives_it(device):
    A, graph = random_tensor((8, 200, 100), torch.float32, device), torch.cuda.CUDAGraph()
    with registry.override():
        torch.linalg.qr(A)
        with torch.cuda.graph(graph):
            results = torch.linalg.qr(A)
    A.copy_(A.flip(-1))
    graph.replay()
    assert_same(results, forced("qr")(A))


@pytest.mark.gpu
@pytest.mark.parametrize("op", ["qr", "eigh_ex"])
def test_foreach_orders_its_streams_with_the_callers(op, device):
    sizes = (600, 30, 500, 130, 400, 257)
    sources = [symmetric_matrices("covariance", n, device=device)[0] for n in sizes]
    expected = [registry.get(op)(A) for A in sources]
    caller = torch.cuda.Stream()
    caller.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(caller):
        copies = []
        for _ in range(3):
            # The inputs are written late and overwritten at once, and results are freed at once.
            tensors = [torch.full_like(A, torch.nan) for A in sources]
            torch.cuda._sleep(10**8)
            torch._foreach_copy_(tensors, sources)
            copies.append(tree_map(torch.clone, registry.foreach(op, tensors)))
            torch._foreach_zero_(tensors)
    caller.synchronize()
    assert_same(copies, [expected] * 3)


@pytest.mark.gpu
@pytest.mark.parametrize("op", ["eigh", "eigvalsh"])
def test_foreach_uses_several_streams_and_waits_once(op, device, monkeypatch, recwarn):
    tensors = [symmetric_matrices("gaussian", n, device=device)[0] for n in (100, 8, 100, 200)]
    registry.foreach(op, tensors)
    entered = mock.Mock(wraps=torch.cuda.stream)
    monkeypatch.setattr(torch.cuda, "stream", entered)
    warnings.simplefilter("always")
    torch.cuda.set_sync_debug_mode("warn")
    try:
        registry.foreach(op, tensors)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert sum("called a synchronizing" in str(warning.message) for warning in recwarn) == 1
    assert len({call.args[0] for call in entered.call_args_list}) >= 3
    tensors[2][-1, 0] = torch.nan
    with pytest.raises(torch.linalg.LinAlgError, match=r"tensors\[2\]"):
        registry.foreach(op, tensors)


@pytest.mark.gpu
def test_tune_stores_what_explain_cites(device, tmp_path, monkeypatch):
    monkeypatch.setenv(PATH_VARIABLE, str(tmp_path / "tuning.json"))
    monkeypatch.setattr(trials, "_MATRIX_SIZES", (8, 128))
    monkeypatch.setattr(trials, "_BATCHES", (16,))
    try:
        main(["tune", "qr", "eigh", "trace"])
        for op, kernel in ("qr", "qr-householder"), ("eigh", "eigh-twostage"):
            explanation = registry.explain(op, torch.empty(16, 128, 128, device=device))
            assert str(tmp_path) in explanation.tuned
            assert "rejected" not in explanation.reasons.get(kernel, "")
    finally:
        forget()
