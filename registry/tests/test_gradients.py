"""A call that needs a gradient gets the right one, or goes to torch, or raises."""

import gc
import weakref

import pytest
import torch
from torch.autograd import forward_ad, gradcheck, gradgradcheck
from torch.multiprocessing.reductions import StorageWeakRef

import registry

PLUGIN = """
    from registry.records import Derivative

    def bind(x, rate=1.0):
        return x, (("rate", float(rate)),)

    def backward(forward, of_growth, of_square):
        x, growth, _ = forward.saved
        parts = (of_growth, forward.options["rate"] * growth), (of_square, 2 * x)
        return sum(gradient * slope for gradient, slope in parts if gradient is not None)

    def plain(x, rate=1.0):
        return (rate * x).exp(), x * x

    def kernel(x, rate=1.0):
        return plain(torch.from_numpy(x.detach().numpy()), rate)

    def only_growth(problem):
        return "cannot differentiate decay" if dict(problem.options)["rate"] < 0 else None

    @hookimpl
    def kernel_implementations():
        derivative = Derivative(backward, True, True, only_growth)
        return [
            Op("grow", bind, plain, derivative),
            Op("bare", bind, plain),
            *(Implementation(op, "kernel", lambda: kernel) for op in ("grow", "bare")),
        ]
"""


@pytest.fixture
def x(install):
    install("kernel", PLUGIN)
    return torch.linspace(-1, 1, 4, dtype=torch.float64, requires_grad=True)


def test_a_derivative_serves_the_first_and_second_order(x):
    grow = registry.get("grow", impl="kernel")
    assert gradcheck(lambda x: grow(x, 0.5), x)
    assert gradgradcheck(lambda x: grow(x, rate=0.5), x)


def test_changing_a_saved_result_is_noticed(x):
    growth, _ = registry.get("grow")(x)
    growth.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        growth.sum().backward()


def test_results_are_freed_without_the_garbage_collector(x):
    growth = weakref.ref(registry.get("grow")(x)[0])
    assert growth() is None


def test_what_the_derivative_does_not_cover_goes_to_torch(x):
    assert registry.explain("grow", x, 1.0).winner == "kernel"
    assert registry.explain("grow", x.detach(), -1.0).winner == "kernel"
    assert "decay" in registry.explain("grow", x, -1.0).reasons["kernel"]
    with pytest.raises(RuntimeError, match="with a gradient: cannot differentiate decay"):
        registry.get("grow", impl="kernel")(x, -1.0)


def test_an_op_without_a_derivative_goes_to_torch_or_raises(x):
    assert "only torch differentiates" in registry.explain("bare", x).reasons["kernel"]
    assert gradcheck(registry.get("bare"), x)
    with torch.no_grad():
        assert registry.explain("bare", x).winner == "kernel"
    growth, _ = registry.get("bare", impl="kernel")(x)
    with pytest.raises(NotImplementedError, match="derivative for 'bare'"):
        growth.sum().backward()


def test_a_gradient_for_another_argument_goes_to_torch(x):
    rate = torch.tensor(2.0, requires_grad=True)
    grow, constant = registry.get("grow"), x.detach()
    with pytest.warns(UserWarning, match="requires_grad"):
        results = grow(constant, rate), grow(constant, rate=rate)
    assert all(growth.requires_grad for growth, _ in results)


@pytest.mark.parametrize(("op", "impl"), [("grow", "kernel"), ("grow", None), ("bare", None)])
def test_forward_mode_and_function_transforms(x, op, impl):
    grow, x = registry.get(op, impl=impl), x.detach()
    with forward_ad.dual_level():
        _, square = grow(forward_ad.make_dual(x, torch.ones_like(x)))
        assert torch.equal(forward_ad.unpack_dual(square).tangent, 2 * x)
    assert torch.equal(torch.func.grad(lambda x: grow(x)[1].sum())(x), 2 * x)
    assert torch.equal(torch.vmap(grow)(x)[1], x * x)


def test_forward_mode_nests(x):
    def total(x):
        return registry.get("grow", impl="kernel")(x, 2.0)[0].sum()

    x = x.detach()
    second = torch.func.jacfwd(torch.func.jacfwd(total))(x)
    torch.testing.assert_close(second, (4 * (2 * x).exp()).diag())


@pytest.mark.parametrize(("op", "rate"), [("grow", 0.5), ("grow", -0.5), ("bare", 0.5)])
def test_a_plugins_own_op_compiles_with_its_gradient(x, op, rate):
    def loss(x):
        return registry.get(op)(x, rate)[0].sum()

    torch.compiler.reset()
    compiled = torch.compile(loss, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(torch.autograd.grad(compiled(x), x)[0], rate * (rate * x).exp())


def test_a_backward_pass_stays_differentiable_through_an_op_without_a_derivative(x, install):
    install(
        "exponential",
        """
        from registry.records import Derivative

        def backward(forward, gradient):
            return gradient * forward.get("bare")(forward.saved[0])[0]

        @hookimpl
        def kernel_implementations():
            contract = Op("exp", lambda x: (x, ()), torch.exp, Derivative(backward, True))
            return [contract, Implementation("exp", "kernel", lambda: torch.exp)]
        """,
    )
    assert gradgradcheck(registry.get("exp"), x)


@pytest.mark.filterwarnings("ignore")
def test_the_jit_tracer_gets_torch(x):
    grow, x = registry.get("grow"), x.detach()
    grow(x)
    torch.testing.assert_close(torch.jit.trace(lambda x: grow(x), x)(2 * x), grow(2 * x))
    with pytest.raises(RuntimeError, match=r"use torch\.export"):
        torch.jit.trace(lambda x: registry.get("grow", impl="kernel")(x), x)


def test_a_tensor_in_a_list_keeps_its_gradient(install):
    install(
        "adding",
        """
        def add(x, terms):
            return x + sum(terms)

        @hookimpl
        def kernel_implementations():
            kernel = Implementation("add", "adding", lambda: torch.no_grad()(add))
            return [Op("add", lambda x, terms: (x, ()), add), kernel]
        """,
    )
    x, y = torch.ones(1), torch.ones(1, requires_grad=True)
    assert registry.explain("add", x, [x]).winner == "adding"
    assert torch.autograd.grad(registry.get("add")(x, [y, y]), y)[0] == 2
    with pytest.raises(RuntimeError, match="tensors in a list"):
        registry.get("add", impl="adding")(x, [y])


def test_a_failure_in_forward_mode_frees_the_input(opaque):
    A = torch.eye(3, requires_grad=True) * 1
    storage = StorageWeakRef(A.untyped_storage())
    with pytest.raises(NotImplementedError), forward_ad.dual_level():
        registry.get("geqrf", impl="opaque")(forward_ad.make_dual(A, torch.eye(3)))
    del A
    gc.collect()
    assert storage.expired()
