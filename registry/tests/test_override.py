"""Inside `override`, torch's own functions reach the plugins, and behave as they did."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.linalg import qr as bound_at_import

import registry
from registry.testing.samples import TORCH_CALLS

A = torch.randn(2, 4, 4, generator=torch.manual_seed(0))


def ops(calls):
    return [op for op, _ in calls]


@pytest.mark.parametrize("name", TORCH_CALLS)
def test_the_values_and_strides_are_torchs(opaque, name):
    op, call = TORCH_CALLS[name]
    expected = call(A.clone())
    assert not opaque
    with registry.override():
        results = call(A.clone())
    assert op in ops(opaque)
    torch.testing.assert_close(results, expected, check_stride=True)


OUT_FORMS = {
    "qr": (lambda out: torch.linalg.qr(A, out=out), 2),
    "geqrf": (lambda out: torch.geqrf(A, out=out), 2),
    "eigh": (lambda out: torch.linalg.eigh(A, out=out), 2),
    "eigvalsh": (lambda out: torch.linalg.eigvalsh(A, out=out[0]), 1),
    "householder_product": (lambda out: torch.orgqr(A, A[:, 0], out=out[0]), 1),
    "ormqr": (lambda out: torch.ormqr(A, A[:, 0], A, out=out[0]), 1),
    "tril": (lambda out: torch.tril(A, -1, out=out[0]), 1),
    "std": (lambda out: torch.std(A, 1, out=out[0]), 1),
    "upsample_nearest2d": (lambda out: torch._C._nn.upsample_nearest2d(A[None], 5, out=out[0]), 1),
}


@pytest.mark.parametrize("op", OUT_FORMS)
def test_out_tensors_are_resized_or_kept_as_torch_does(opaque, op):
    call, count = OUT_FORMS[op]

    def fill():
        empty = [torch.empty(0) for _ in range(count)]
        call(empty)
        strided = [torch.zeros(*x.shape, 2)[..., 0] for x in empty]
        call(strided)
        return empty, strided

    expected = fill()
    with registry.override():
        torch.testing.assert_close(fill(), expected, check_stride=True)
    assert ops(opaque) == [op] * 2


@pytest.mark.parametrize(
    "call",
    [
        lambda: torch.linalg.qr(A, "thin"),
        lambda: torch.linalg.qr(A.long()),
        lambda: torch.linalg.eigh(A[:, 1:]),
        lambda: torch.linalg.qr(A, out=(torch.empty(0).long(), torch.empty(0))),
        lambda: torch.ormqr(A, A[:, 0], A[:, 1:]),
        lambda: torch.var(A, 5),
        lambda: torch.tril(A[0, 0]),
        lambda: torch.nn.functional.interpolate(A[None], size=0),
    ],
)
def test_errors_are_torchs_to_the_letter(opaque, call):
    with pytest.raises((RuntimeError, IndexError)) as expected:
        call()
    with registry.override(), pytest.raises(expected.type) as raised:
        call()
    assert str(raised.value) == str(expected.value)


def test_a_failed_eigh_raises_what_callers_catch(opaque):
    with registry.override(), pytest.raises(torch.linalg.LinAlgError, match="element 1"):
        torch.linalg.eigh(torch.stack([A[0], A[0] * torch.nan]))


def test_scales_that_disagree_with_the_size_stay_with_torch(opaque):
    expected = torch.ops.aten.upsample_nearest2d(A[None], [8, 8], 3.0, 2.0)
    with registry.override():
        assert torch.equal(torch.ops.aten.upsample_nearest2d(A[None], [8, 8], 3.0, 2.0), expected)
    assert not opaque


def test_it_covers_other_threads_and_names_bound_earlier(opaque):
    with registry.override(), ThreadPoolExecutor(1) as pool:
        pool.submit(bound_at_import, A).result()
    assert ops(opaque) == ["qr"]


def test_it_nests_and_restores_torch_even_after_an_error(opaque):
    def kernels():
        return torch._C._dispatch_dump("aten::linalg_qr")

    before = kernels()
    with registry.override():
        with registry.override("torch"):
            torch.linalg.qr(A)
        assert not opaque
        with pytest.raises(ZeroDivisionError), registry.override():
            raise ZeroDivisionError
        torch.linalg.qr(A)
    assert kernels() == before
    torch.linalg.qr(A)
    assert ops(opaque) == ["qr"]


def test_blocks_may_end_in_any_order(opaque):
    first, second = registry.override("torch"), registry.override()
    first.__enter__()
    with second:
        first.__exit__(None, None, None)
        torch.linalg.qr(A)
    torch.linalg.qr(A)
    assert ops(opaque) == ["qr"]


def test_forcing_torch_still_means_torch(opaque):
    with registry.override():
        registry.get("qr", impl="torch")(A)
    assert not opaque


def test_a_call_that_is_left_to_torch_stays_there(install):
    install(
        "zeroing",
        """
        @hookimpl
        def kernel_implementations():
            return [
                Implementation("qr", "zeroing", lambda: print, can_run=lambda p: "never"),
                Implementation("triu", "zeroing", lambda: lambda x, diagonal: x * 0),
            ]
        """,
    )
    expected = torch.linalg.qr(A)
    with registry.override():
        assert not A.triu().any()
        # torch's own kernel calls `triu`.
        assert torch.equal(torch.linalg.qr(A).R, expected.R)
        assert not A.triu().any()


def test_selection_decides_unless_an_implementation_is_preferred(install):
    install(
        "unwise",
        """
        def twice(x, diagonal):
            return 2 * torch.tril(x, diagonal)

        @hookimpl
        def kernel_implementations():
            return [Implementation("tril", "unwise", lambda: twice, should_run=lambda p: "slow")]
        """,
    )
    expected = A.tril()
    with registry.override():
        assert torch.equal(A.tril(), expected)
    with registry.override("unwise"):
        assert torch.equal(A.tril(), 2 * expected)
    with pytest.raises(LookupError, match="Did you mean 'unwise'"), registry.override("unwize"):
        pass


@pytest.mark.parametrize("load", ["lambda: lambda A: int('broken')", "lambda: int('broken')"])
def test_a_plugins_exception_is_not_swallowed(install, load):
    hook = "@hookimpl\ndef kernel_implementations():"
    install("faulty", f"{hook} return [Implementation('geqrf', 'faulty', {load})]")
    with registry.override(), pytest.raises(ValueError, match="broken"):
        torch.geqrf(A)


def test_a_repeated_call_keeps_apart_layouts_arguments_and_preferences(opaque):
    x = torch.randn(3, 3, generator=torch.manual_seed(0))
    calls = [(x, 0), (x, 1), (x.T, 0), (x.double(), 0)] * 2
    expected = [y.var(dim) for y, dim in calls]
    with registry.override():
        torch.testing.assert_close([y.var(dim) for y, dim in calls], expected)
        with registry.override("torch"):
            x.var(0)
    assert len(opaque) == len(calls)


def test_a_plugin_can_replace_another_operator(install):
    install(
        "negating",
        """
        from registry.records import AtenOperator

        @hookimpl
        def kernel_implementations():
            replaced = AtenOperator("neg", "out", lambda run, x: run("negate", x))
            return [
                Op("negate", lambda x: (x, ()), torch.neg, replaces=(replaced,)),
                Implementation("negate", "negating", lambda: torch.zeros_like),
            ]
        """,
    )
    with registry.override():
        assert not (-A).any()
    assert (-A).all()


def test_a_block_that_fails_to_open_leaves_torch_as_it_was(opaque, install):
    install(
        "mistaken",
        """
        from registry.records import AtenOperator

        @hookimpl
        def kernel_implementations():
            replaced = AtenOperator("no_such_operator", None, print)
            return [
                Op("zeta", lambda x: (x, ()), torch.neg, replaces=(replaced,)),
                Implementation("zeta", "mistaken", lambda: torch.neg),
            ]
        """,
    )
    with pytest.raises(RuntimeError, match="no_such_operator"), registry.override():
        pass
    torch.linalg.qr(A)
    assert not opaque


def test_a_plugin_may_call_the_registry_below_autograd(opaque, install):
    install(
        "composed",
        """
        from registry import get

        def qr(A, mode="reduced"):
            a, tau = get("geqrf")(A)
            return torch.return_types.linalg_qr((get("householder_product")(a, tau), a.triu()))

        @hookimpl
        def kernel_implementations():
            return [Implementation("qr", "composed", lambda: qr)]
        """,
    )
    x = A[0].double().requires_grad_()
    with registry.override("composed"):
        assert torch.autograd.gradcheck(torch.linalg.qr, x, check_forward_ad=True, fast_mode=True)
    assert "geqrf" in ops(opaque)


def test_compiled_code_reaches_the_plugins(opaque):
    torch.compiler.reset()
    with registry.override():
        R = torch.compile(lambda A: torch.linalg.qr(A * 2).R, fullgraph=True, backend="aot_eager")(
            A
        )
    assert ops(opaque) == ["qr"]
    torch.testing.assert_close(R, torch.linalg.qr(A * 2).R)


def test_it_prints_nothing_and_imports_no_compiler():
    program = (
        "import sys, torch, registry\n"
        "with registry.override(): torch.linalg.qr(torch.eye(2))\n"
        "assert not {'triton', 'torch._dynamo'} & set(sys.modules)"
    )
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
