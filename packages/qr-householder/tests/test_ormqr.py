"""`ormqr` and `householder_product`."""

import itertools

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import registry
from registry.testing import KINDS, assert_factors_accurate, matrices
from registry.testing.tensors import assert_keeps_promises, opinfo, opinfo_samples

DTYPES = [torch.float32, torch.float64]
FORMS = list(itertools.product([True, False], repeat=2))
ROUTES = {
    "registers": {},
    "plain blocks": {"tallest_applied": 16},
    "split blocks": {"tallest_applied": 16, "least_split_work": 0, "block": 64},
}

ormqr = registry.get("ormqr", impl="qr-householder")
householder_product = registry.get("householder_product", impl="qr-householder")


def assert_as_accurate_as_lapack(ours, theirs, *tensors):
    """In float32, at most 4 times LAPACK's distance from the float64 result, or one rounding."""
    result = ours(*tensors).cpu()
    tensors = [x.cpu() for x in tensors]
    exact, lapack = theirs(*(x.double() for x in tensors)), theirs(*tensors)
    assert result.stride() == lapack.stride()
    eps, size = torch.finfo(result.dtype).eps, exact.norm()
    allowed = 4 * max((lapack - exact).norm(), eps * size) if eps > 1e-9 else 32 * eps * size
    assert (result - exact).norm() <= allowed


def check_ormqr(ours, A, vectors, left, transpose):
    packed, tau = (x.to(A.device) for x in torch.geqrf(A.cpu()))
    other = matrices(["gaussian"] * len(A), A.shape[-2], vectors, dtype=A.dtype, device=A.device)
    assert_as_accurate_as_lapack(
        lambda *tensors: ours(*tensors, left, transpose),
        lambda *tensors: torch.ormqr(*tensors, left, transpose),
        *(packed, tau, other if left else other.mT.contiguous()),
    )


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("name", ["ormqr", "linalg.householder_product"])
def test_opinfo_samples(device, name, dtype):
    ours = registry.get(name.removeprefix("linalg."), impl="qr-householder")
    theirs = torch.ormqr if name == "ormqr" else torch.linalg.householder_product
    for sample in opinfo_samples(name, device, dtype):
        arguments = (sample.input, *sample.args)
        result, expected = ours(*arguments, **sample.kwargs), theirs(*arguments, **sample.kwargs)
        torch.testing.assert_close(result, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(("left", "transpose"), FORMS)
@pytest.mark.parametrize("route", ROUTES)
def test_all_four_forms(tuned, device, left, transpose, route):
    A = matrices(["gaussian", "zero_columns"], 75, 70, device=device)
    check_ormqr(tuned("ormqr", **ROUTES[route]), A, 5, left, transpose)


@settings(max_examples=10, deadline=None, derandomize=True, database=None)
@given(
    m=st.integers(1, 150),
    n=st.integers(1, 80),
    vectors=st.integers(1, 20),
    kind=st.sampled_from(KINDS),
    form=st.sampled_from(FORMS),
    dtype=st.sampled_from(DTYPES),
)
def test_any_shape_kind_and_dtype(tuned, device, m, n, vectors, kind, form, dtype):
    ours = tuned("ormqr", tallest_applied=32, longest_chunk=64)
    check_ormqr(ours, matrices(kind, m, n, dtype=dtype, device=device), vectors, *form)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("weight", [2, 0.7], ids=["orthogonal", "not orthogonal"])
def test_reflectors_that_geqrf_would_not_make(tuned, device, route, weight):
    """torch's orthogonal parametrisation, for one, passes long vectors and a small tau."""
    A = 1000 * matrices("gaussian", 80, 72, device=device)
    tau = (weight / (1 + A.tril(-1).square().sum(-2)))[..., :67]
    ours = tuned("householder_product", **ROUTES[route])
    assert_as_accurate_as_lapack(ours, torch.linalg.householder_product, A, tau)


@pytest.mark.parametrize("route", ROUTES)
def test_a_huge_vector_with_a_tau_of_zero_changes_nothing(tuned, device, route):
    packed, tau = torch.geqrf(matrices("gaussian", 80, 72, device=device))
    packed[..., 50:53], tau[..., 50:53] = 1e20, 0
    ours = tuned("householder_product", **ROUTES[route])
    assert_as_accurate_as_lapack(ours, torch.linalg.householder_product, packed, tau)


def test_promises_for_strided_and_broadcast_inputs(device):
    packed, tau = torch.geqrf(matrices("gaussian", 6, 4, device=device))
    reflectors = packed.expand(3, 2, 6, 4), tau.expand(3, 2, 4)
    other = matrices(["gaussian"] * 6, 5, 6, device=device).view(2, 3, 5, 6).permute(1, 0, 3, 2)
    torch.testing.assert_close(ormqr(*reflectors, other), torch.ormqr(*reflectors, other))
    assert_keeps_promises(lambda x: ormqr(*reflectors, x), other)


@pytest.mark.parametrize(
    ("op", "shapes", "cause"),
    [
        ("ormqr", [(4, 2), (3,), (4, 1)], "tau must have 2 entries, not 3"),
        ("ormqr", [(5, 0), (5,), (5, 5)], "tau must have 0 entries, not 5"),
        ("ormqr", [(4, 2), (2,), (3, 1)], "other has 3 rows"),
        ("ormqr", [(), (), ()], "at least 2 dimensions"),
        ("ormqr", [(2, 4, 2), (2, 2), (4, 1)], "other must have A's batch shape"),
        ("householder_product", [(2, 4), (2,)], "rows >= columns >= reflectors"),
        ("householder_product", [(4, 2), (3,)], "rows >= columns >= reflectors"),
        ("householder_product", [(2, 4, 2), (3, 2)], "tau must have A's batch shape"),
    ],
)
def test_bad_sizes_raise_what_torch_raises(op, shapes, cause):
    tensors = list(map(torch.ones, shapes))
    with pytest.raises(RuntimeError, match=cause):
        registry.get(op)(*tensors)
    with pytest.raises(RuntimeError):
        (torch.ormqr if op == "ormqr" else torch.orgqr)(*tensors)


def test_mixed_dtypes_are_refused():
    with pytest.raises(
        RuntimeError, match=r"tau is torch\.float64 on cpu, but A is torch\.float32"
    ):
        householder_product(torch.eye(2), torch.ones(2).double())


def test_a_gradient_for_any_argument_agrees_with_torchs(device):
    packed, tau = torch.geqrf(matrices("gaussian", 4, 3, dtype=torch.float64, device=device))
    other = packed.clone().requires_grad_()
    assert torch.autograd.gradcheck(lambda x: registry.get("ormqr")(packed, tau, x), other)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(("m", "n"), [(3, 3), (100, 100), (512, 512), (4099, 130)])
def test_catalogue_at_real_sizes(geqrf, device, dtype, m, n):
    A = matrices(KINDS, m, n, dtype=dtype, device=device)
    packed, tau = geqrf(A)
    assert_factors_accurate(A, householder_product(packed, tau), packed[:, :n].triu())
    for form in FORMS:
        check_ormqr(ormqr, A[:2], max(n, 200), *form)


@pytest.mark.gpu
@pytest.mark.parametrize("kind", KINDS)
def test_catalogue_with_split_reflectors(geqrf, device, kind):
    A = matrices(kind, 1701, 1600, device=device)
    packed, tau = geqrf(A)
    assert_factors_accurate(A, householder_product(packed, tau), packed[:, :1600].triu())
    check_ormqr(ormqr, A, 1500, *FORMS[KINDS.index(kind) % len(FORMS)])


def test_opinfo_error_samples(device):
    """Of the QR family, only `ormqr` has any."""
    errors = list(opinfo("ormqr").error_inputs(str(device)))
    assert errors
    for error in errors:
        sample = error.sample_input
        with pytest.raises(error.error_type, match="ormqr: "):
            registry.get("ormqr", impl="qr-householder")(
                sample.input, *sample.args, **sample.kwargs
            )
