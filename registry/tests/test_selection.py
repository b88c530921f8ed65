import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest
import torch
from torch.testing._internal.two_tensor import TwoTensor

import registry
from registry import Hardware, Problem, conditions
from registry.plugins import installed
from registry.selection import select

A = torch.ones(3, 2)


def test_torch_is_the_fallback(install):
    assert registry.explain("geqrf", A).winner == "torch"
    result = registry.get("geqrf")(A, precision="fast")
    assert torch.equal(result.a, torch.geqrf(A).a)
    assert torch.equal(result.tau, torch.geqrf(A).tau)


def test_priority_wins_and_ties_break_by_name(offer):
    offer("zeta", "priority=1")
    offer("beta", "priority=1")
    offer("alpha", "priority=-5")
    names = [record.name for record in registry.implementations("geqrf")]
    assert names == ["beta", "zeta", "alpha", "torch"]
    assert registry.get("geqrf")(A) == "beta"


def test_each_call_selects_by_shape_dtype_and_options(offer):
    wanted = "((3, 2), torch.float32, (('precision', 'full'),))"
    offer("picky", f"lambda p: None if (p.shape, p.dtype, p.options) == {wanted} else 'no'")
    geqrf = registry.get("geqrf")
    assert geqrf(A) == "picky"
    for other in geqrf(A.T), geqrf(A.double()), geqrf(A, precision="fast"):
        assert isinstance(other, torch.return_types.geqrf)
    assert geqrf(A=A) == "picky"


@pytest.mark.parametrize(
    ("hardware", "winner"),
    [
        (Hardware("cuda", 90), "kernel"),
        (Hardware("cuda", 80), "kernel"),
        (Hardware("cuda", 120), "kernel"),
        (Hardware("cuda", 75), "torch"),
        (Hardware("rocm"), "torch"),
        (Hardware("cpu"), "torch"),
        (Hardware("cpu", interpreted=True), "torch"),
    ],
)
def test_selects_by_architecture(offer, hardware, winner):
    conditions = "__import__('registry.conditions').conditions"
    offer("kernel", f"{conditions}.needs_triton, {conditions}.slow_when_interpreted")
    problem = Problem((3, 2), torch.float32, hardware)
    assert select(installed(), "geqrf", problem, None).winner == winner


def test_missing_triton_says_what_to_install(monkeypatch):
    monkeypatch.setattr(conditions, "find_spec", lambda name: None)
    problem = Problem((3, 2), torch.float32, Hardware("cuda", 90))
    assert "pip install triton" in conditions.needs_triton(problem)


def test_explanation_gives_each_losers_reason(offer):
    offer("unable", "can_run=lambda p: 'too round'")
    offer("unwise", "should_run=lambda p: 'too slow'")
    offer("willing")
    explanation = registry.explain("geqrf", A)
    assert explanation.winner == "willing"
    assert explanation.reasons == {
        "unable": "cannot run: too round",
        "unwise": "should not run: too slow",
        "torch": "can run, but ranks below willing",
    }
    assert str(explanation).startswith("geqrf of float32 3x2 on cpu")
    assert all(reason in str(explanation) for reason in explanation.reasons.values())


def test_forcing_overrides_should_run_but_not_can_run(offer):
    offer("unable", "can_run=lambda p: 'too round'")
    offer("unwise", "should_run=lambda p: 'too slow'")
    assert registry.get("geqrf", impl="unwise")(A) == "unwise"
    with pytest.raises(RuntimeError, match=r"unable cannot run geqrf of float32 3x2.*too round"):
        registry.get("geqrf", impl="unable")(A)


def test_a_missing_implementation_says_what_to_install(offer):
    offer("qr-fancy")
    with pytest.raises(LookupError, match=r"Did you mean 'qr-fancy'.*pip install"):
        registry.get("geqrf", impl="qr-fancey")


@pytest.mark.parametrize("call", [registry.get, registry.explain, registry.implementations])
def test_an_unknown_op_lists_near_matches(call):
    with pytest.raises(LookupError, match=r"unknown op 'gerqf'\. Did you mean 'geqrf'"):
        call("gerqf")


def test_selection_is_cached(install):
    install(
        "counting",
        """
        asked = []

        @hookimpl
        def kernel_implementations():
            return [Implementation("geqrf", "counting", lambda: torch.geqrf, asked.append)]
        """,
    )
    for _ in range(3):
        registry.get("geqrf")(A.clone())
    assert len(sys.modules["counting"].asked) == 1


def test_a_cached_call_still_checks_the_strides():
    tril_ = registry.get("tril_")
    tril_(torch.ones(3, 3))
    with pytest.raises(RuntimeError, match="single memory location"):
        tril_(torch.ones(3).expand(3, 3))


@pytest.mark.parametrize(
    ("good", "bad"),
    [((4, 4), (4.0, 4.0)), ([1, 1], [True, True]), (numpy.int64(4), numpy.int64(4).view(float))],
    ids=["floats", "bools", "numpy"],
)
def test_a_cached_call_still_checks_the_types_of_equal_arguments(good, bad):
    upsample, x = registry.get("upsample_nearest2d"), torch.ones(1, 1, 2, 2)
    upsample(x, good)
    with pytest.raises(TypeError, match="size must be an int"):
        upsample(x, bad)


def test_a_kernels_exception_is_not_swallowed(install):
    install(
        "faulty",
        """
        @hookimpl
        def kernel_implementations():
            return [Implementation("geqrf", "faulty", lambda: lambda A: 1 / 0)]
        """,
    )
    with pytest.raises(ZeroDivisionError):
        registry.get("geqrf")(A)


def test_tensors_without_plain_memory_go_to_torch(offer):
    offer("kernel")
    assert "not TwoTensor" in registry.explain("geqrf", TwoTensor(A, A)).reasons["kernel"]
    assert "dense" in registry.explain("geqrf", A.to_sparse()).reasons["kernel"]
    assert registry.explain("geqrf", torch.nn.Parameter(A)).winner == "kernel"


@pytest.mark.parametrize("bad", [torch.ones(3), torch.ones(2, 2).long(), A.half(), [[1.0]]])
def test_bad_arguments_raise_what_torch_raises(offer, bad):
    offer("kernel")
    with pytest.raises((TypeError, RuntimeError)) as expected:
        torch.geqrf(bad)
    with pytest.raises(expected.type, match="geqrf: A must"):
        registry.get("geqrf")(bad)


def test_an_unknown_precision_is_refused():
    with pytest.raises(ValueError, match="precision must be 'full' or 'fast', not 'half'"):
        registry.get("geqrf")(A, precision="half")


def test_listing_imports_no_triton_and_leaves_cuda_alone():
    program = (
        "import sys, torch, registry; registry.implementations(); "
        "assert 'torch._dynamo' not in sys.modules; "
        "assert 'triton' not in sys.modules; assert not torch.cuda.is_initialized()"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("impl", [None, "torch"])
def test_a_model_that_holds_an_op_can_be_pickled(impl):
    model = torch.nn.Module()
    model.qr = registry.get("qr", impl=impl)
    assert pickle.loads(pickle.dumps(model, protocol=2)).qr is model.qr


def test_a_name_with_a_dot_can_be_pickled(offer):
    offer("acme", called="acme.qr")
    function = registry.get("geqrf", impl="acme.qr")
    assert pickle.loads(pickle.dumps(function)) is function


def test_threads_that_ask_together_get_one_function(install):
    install("slow", "import time\ntime.sleep(0.1)\nkernel_implementations = hookimpl(lambda: [])")
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(registry.get, ["qr"] * 4))) == 1
