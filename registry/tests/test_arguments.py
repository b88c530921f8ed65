"""A call answers to its own arguments, whatever an earlier one left in the caches."""

import pytest
import torch
from torch.nn.functional import interpolate

import registry

x = torch.randn(2, 3, 4, 5, generator=torch.manual_seed(0))
var, nearest = registry.get("var"), registry.get("upsample_nearest2d")

WITH_AN_INTEGER = {
    "size": lambda n: nearest(x, size=(n, n)),
    "dim": lambda n: var(x, n),
    "diagonal": lambda n: registry.get("tril")(x, n),
}


@pytest.mark.parametrize("name", WITH_AN_INTEGER)
def test_an_integer_in_a_tensor_is_read_on_each_call(name):
    call, n = WITH_AN_INTEGER[name], torch.tensor(0)
    for value in 1, 2, 3:
        torch.testing.assert_close(call(n.fill_(value)), call(value))


@pytest.mark.parametrize("dynamic", [None, True])
@pytest.mark.parametrize(
    "function",
    [lambda x, s: nearest(x, scale_factor=s), lambda x, s: var(x, 3, correction=s)],
    ids=["scale_factor", "correction"],
)
def test_a_float_may_change_between_compiled_calls(function, dynamic):
    torch.compiler.reset()
    compiled = torch.compile(function, fullgraph=True, backend="aot_eager", dynamic=dynamic)
    for value in 2.0, 1.5, 3.0:
        torch.testing.assert_close(compiled(x, value), function(x, value))


@pytest.mark.filterwarnings("ignore")
def test_the_jit_tracer_records_a_scale_factor_and_not_its_size():
    traced = torch.jit.trace(lambda x: nearest(x, scale_factor=2), x[..., :2, :2])
    assert torch.equal(traced(x), interpolate(x, scale_factor=2))


def test_a_list_may_change_before_the_backward_pass(opaque):
    A, subset = torch.tensor([1.0, 2, 3]).diag().requires_grad_(), [2, 2]
    largest = registry.get("eigvalsh", impl="opaque")(A, subset_by_index=subset)
    subset[:] = 0, 0
    largest.sum().backward()
    assert A.grad.diag().tolist() == [0, 0, 1]


def test_options_that_compare_equal_keep_their_types(install):
    install(
        "scaling",
        """
        @hookimpl
        def kernel_implementations():
            return [Op("scale", lambda x, by: (x, (("by", by),)), torch.mul, takes_options=True)]
        """,
    )
    dtypes = [registry.get("scale")(torch.arange(3), by).dtype for by in (2, 2.0, 2)]
    assert dtypes == [torch.int64, torch.float32, torch.int64]
