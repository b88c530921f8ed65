"""`torch.compile` and other tracers see a call as one operator."""

import pytest
import torch
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.testing import CompileCounterWithBackend
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

import registry
from registry.testing import opcheck
from registry.testing.samples import SAMPLES

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def compiled(function, **options):
    return torch.compile(function, **{"fullgraph": True, "backend": "aot_eager"} | options)


def inputs(sample):
    return [x.requires_grad_(sample.differentiable) for x in sample.tensors(torch.float64, CPU)]


def with_gradients(function, tensors):
    results = function(*tensors)
    losses = [x.cos().sum() for x in tree_leaves(results) if x.requires_grad]
    return results, torch.autograd.grad(losses, tensors) if losses else ()


@pytest.mark.parametrize("sample", SAMPLES, ids=str)
def test_a_full_graph_with_dynamic_shapes_and_gradients(opaque, sample):
    function, tensors = sample.function("opaque"), inputs(sample)
    results, gradients = with_gradients(compiled(function, dynamic=True), tensors)
    assert opaque
    expected, expected_gradients = with_gradients(function, tensors)
    assert type(results) is type(expected)
    torch.testing.assert_close((results, gradients), (expected, expected_gradients))


@pytest.mark.parametrize("sample", [s for s in SAMPLES if not s.op.endswith("_")], ids=str)
def test_opcheck(opaque, sample):
    # It compiles a backward pass several times, so only a few samples bring one.
    tensors = (
        inputs(sample) if sample.op in ("qr", "var_mean") else sample.tensors(torch.float32, CPU)
    )
    opcheck(sample.op, *tensors, impl="opaque", **sample.keywords)
    assert opaque


def test_new_sizes_compile_nothing(opaque):
    def program(x, A):
        larger = registry.get("upsample_bilinear2d")(x, size=(x.shape[2] + 1, A.shape[-1]))
        doubled = registry.get("upsample_nearest2d")(larger, scale_factor=2)
        Q, _ = registry.get("qr")(registry.get("tril")(A, A.shape[-1] - 2))
        values = registry.get("eigvalsh")(Q + Q.mT)
        top = registry.get("eigvalsh")(A + A.mT, subset_by_index=(1, A.shape[-1] - 1))
        return registry.get("var")(doubled, dim=(2, 3)), values, top

    counter = CompileCounterWithBackend("aot_eager")
    function = compiled(program, backend=counter, dynamic=True)
    for n in 4, 7, 9:
        torch.manual_seed(n)
        tensors = torch.randn(2, 3, n + 2, 15 - 2 * n % 7), torch.randn(n + 1, n, n)
        tensors = [x.double().requires_grad_() for x in tensors]
        torch.testing.assert_close(*(with_gradients(f, tensors) for f in (function, program)))
    assert counter.frame_count == 1


def test_each_op_has_its_own_allowance_of_compilations(opaque):
    with torch._dynamo.config.patch(recompile_limit=1):
        for op in "tril", "triu", "trace":
            function = registry.get(op)
            assert torch.equal(compiled(function)(torch.eye(2)), function(torch.eye(2)))


def test_results_get_the_promised_strides_from_any_implementation(install):
    install(
        "row-major",
        """
        def qr(A):
            return torch.return_types.linalg_qr([x.contiguous() for x in torch.linalg.qr(A)])

        @hookimpl
        def kernel_implementations():
            return [Implementation("qr", "row-major", lambda: qr)]
        """,
    )
    A = torch.randn(2, 4, 3)
    results = compiled(registry.get("qr"))(A)
    torch.testing.assert_close(results, torch.linalg.qr(A), check_stride=True)


def test_a_failure_raises_from_compiled_code(opaque):
    eigh = compiled(registry.get("eigh"))
    with pytest.raises(torch.linalg.LinAlgError, match="NaN or Inf"):
        eigh(torch.full((2, 2), torch.nan))


def test_a_bad_argument_names_its_cause_while_compiling(opaque):
    with pytest.raises(RuntimeError, match="must be batches of square matrices"):
        compiled(registry.get("eigh"))(torch.ones(2, 3))


@pytest.mark.parametrize(("op", "dynamic"), [("tril", False), ("tril_", True), ("tril", True)])
def test_torch_is_traced_where_it_is_known_to_be_selected(op, dynamic):
    graphs = []
    backend = aot_autograd(fw_compiler=lambda graph, _: graphs.append(graph.code) or graph)
    x = torch.ones(3, 4)
    assert torch.equal(compiled(registry.get(op), backend=backend, dynamic=dynamic)(x), x.tril())
    assert ("registry.call" in graphs[0]) == (dynamic and op == "tril")


def test_an_in_place_op_changes_the_callers_tensor(opaque):
    x = torch.ones(2, 2)
    compiled(registry.get("tril_"))(x.T)
    assert x.tolist() == [[1, 1], [0, 1]]


def test_function_transforms_compile(opaque):
    function = torch.vmap(torch.func.grad(lambda A: registry.get("qr")(A).R.sin().sum()))
    A = torch.randn(3, 4, 2, generator=torch.manual_seed(0))
    torch.testing.assert_close(compiled(function)(A), function(A))
    assert opaque == [("qr", (3, 4, 2))] * 2


def test_foreach_breaks_the_graph_and_still_batches(opaque):
    function = compiled(lambda x: registry.foreach("tril", [x + 1, x + 2])[1] * 2, fullgraph=False)
    assert function(torch.zeros(2, 2)).tolist() == [[4, 0], [4, 4]]
    assert opaque == [("tril", (2, 2, 2))]


class Factor(torch.nn.Module):
    def forward(self, A):
        return registry.get("qr")(A).R


TRACERS = {
    "make_fx": lambda A: make_fx(Factor())(A),
    "export": lambda A: torch.export.export(Factor(), (A,)).module(),
    "checkpoint": lambda A: lambda A: checkpoint(Factor(), A, use_reentrant=False),
}


@pytest.mark.parametrize("tracer", TRACERS)
def test_other_tracers_keep_the_call_and_its_gradient(opaque, tracer):
    traced = TRACERS[tracer](torch.eye(3))
    opaque.clear()
    tensors = [torch.randn(3, 3, generator=torch.manual_seed(0), requires_grad=True)]
    expected = with_gradients(lambda A: torch.linalg.qr(A).R, tensors)
    torch.testing.assert_close(with_gradients(traced, tensors), expected)
    assert opaque


def tangent_along_itself(function, A):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(function(forward_ad.make_dual(A, A))).tangent


TRANSFORMS = {
    "dual": tangent_along_itself,
    "jvp": lambda function, A: torch.func.jvp(function, (A,), (A,))[1],
    "vmap": lambda function, A: torch.vmap(function)(A[None]),
    "hessian": lambda function, A: torch.func.hessian(lambda A: function(A).sin().sum())(A),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_transform_inside_or_around_a_graph_gives_torchs_result(opaque, name):
    transform, A = TRANSFORMS[name], torch.tensor([[2.0, 1], [1, 3]], dtype=torch.float64)
    factor, expected = Factor(), transform(lambda A: torch.linalg.qr(A).R, A)
    torch.testing.assert_close(transform(make_fx(factor)(A), A), expected)
    torch.testing.assert_close(compiled(lambda A: transform(factor.forward, A))(A), expected)


def test_a_result_of_unknown_size_may_break_the_graph():
    unique = registry.get("unique")
    compiled = torch.compile(lambda x: unique(x) + 1, backend="aot_eager")
    assert compiled(torch.tensor([2, 1, 2])).tolist() == [2, 3]
