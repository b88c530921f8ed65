"""The core's derivatives and batching rules, around a plugin that hides torch from autograd."""

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.func import hessian, jacfwd, jacrev, vmap
from torch.utils._pytree import tree_leaves, tree_map

import registry
from registry.testing import symmetric_matrices
from registry.testing.samples import SAMPLES
from registry.testing.tensors import tf32_allowed

CPU = torch.device("cpu")
DIFFERENTIABLE = [sample for sample in SAMPLES if sample.differentiable]
COMPLEX = [sample for sample in DIFFERENTIABLE if not sample.op.startswith("upsample")]


def smooth(sample):
    """The sample's function, without what has no derivative: `info`, and eigenvectors' phases."""
    function = sample.function("opaque")

    def smoothed(*tensors):
        results = function(*tensors)
        if sample.op in ("eigh", "eigh_ex"):
            values, V = results[:2]
            return values, V[..., None, :] * V.conj()[..., None, :, :]
        return results

    return smoothed


@pytest.mark.parametrize(
    ("sample", "dtype"),
    [(s, torch.float64) for s in DIFFERENTIABLE] + [(s, torch.complex128) for s in COMPLEX],
    ids=str,
)
def test_both_modes_to_the_second_order(opaque, sample, dtype):
    tensors = [x.requires_grad_() for x in sample.tensors(dtype, CPU)]
    assert gradcheck(smooth(sample), tensors, check_forward_ad=True, fast_mode=True)
    assert gradgradcheck(smooth(sample), tensors, check_fwd_over_rev=True, fast_mode=True)
    assert opaque


@pytest.mark.parametrize("sample", DIFFERENTIABLE, ids=str)
def test_every_way_to_a_hessian_agrees(opaque, sample):
    x, *others = sample.tensors(torch.float64, CPU)

    def loss(x):
        return sum(result.sin().sum() for result in tree_leaves(smooth(sample)(x, *others)))

    expected = torch.autograd.functional.hessian(loss, x)
    for second in hessian(loss), jacfwd(jacfwd(loss)), jacrev(jacrev(loss)):
        torch.testing.assert_close(second(x), expected)


def test_trace_has_a_hessian_under_torchs_older_vmap(opaque):
    def second(trace):
        options = {"vectorize": True, "outer_jacobian_strategy": "forward-mode"}
        return torch.autograd.functional.hessian(lambda x: trace(x).sin(), torch.eye(3), **options)

    torch.testing.assert_close(second(registry.get("trace", impl="opaque")), second(torch.trace))


@pytest.mark.parametrize("sample", [s for s in SAMPLES if s.op != "unique"], ids=str)
def test_vmap_folds_into_one_call(opaque, sample):
    function = sample.function("opaque")
    calls = [sample.tensors(torch.float64, CPU, seed) for seed in range(3)]
    others = calls[0][1:]
    each = [function(x, *others) for x, *_ in calls]
    opaque.clear()
    stack = torch.stack([x for x, *_ in calls], -1)
    results = vmap(lambda x: function(x, *others), in_dims=-1)(stack)
    torch.testing.assert_close(results, tree_map(lambda *parts: torch.stack(parts), *each))
    assert len(opaque) == (3 if sample.op == "trace" else 1)


def test_nested_vmaps_fold_and_keep_the_gradient(opaque):
    A = torch.randn(2, 3, 4, 3, generator=torch.manual_seed(0), requires_grad=True)
    losses = [qr(A).R.sin().sum() for qr in (vmap(vmap(registry.get("qr"))), torch.linalg.qr)]
    assert opaque == [("qr", (2, 3, 4, 3))]
    torch.testing.assert_close(*(torch.autograd.grad(loss, A) for loss in losses))


def test_vmap_over_scalars_and_of_an_op_without_a_batch(opaque):
    x = torch.arange(8.0).view(2, 2, 2)
    assert vmap(registry.get("trace"))(x).tolist() == [3, 11]
    assert vmap(registry.get("trace", impl="opaque"))(x[:0]).shape == (0,)
    assert vmap(registry.get("var"))(x[0, 0], correction=0).tolist() == [0, 0]


def test_autograds_zeros_without_memory_never_reach_a_kernel(opaque):
    x, tril = torch.ones(2, 2, requires_grad=True), registry.get("tril")
    (zeros,) = torch.autograd.grad(x.sgn().sum(), x)
    assert zeros._is_zerotensor()
    assert not tril(zeros).any()
    torch.cat([tril(x), tril(x)]).sgn().sum().backward()
    assert not x.grad.any()


def test_tensors_passed_by_keyword_get_their_own_gradients(opaque):
    def ormqr(A, tau, other):
        return registry.get("ormqr")(other=other, left=False, tau=tau, A=A)

    tensors = [torch.rand(shape, generator=torch.manual_seed(0)) for shape in [(3, 2), 2, (4, 3)]]
    tensors[1][0] = 0  # LAPACK's tau for a column that needs no reflection.
    assert gradcheck(ormqr, [x.double().requires_grad_() for x in tensors])


@pytest.mark.parametrize("op", ["eigh", "eigh_ex", "eigvalsh"])
def test_the_gradient_at_repeated_eigenvalues(opaque, op):
    def loss(A):
        return tree_leaves(registry.get(op, impl="opaque")(A))[0].square().sum()

    A = torch.tensor([2.0, 2, 7]).diag()
    for derivative in jacrev, jacfwd:
        torch.testing.assert_close(derivative(loss)(A), 2 * A)


def test_a_subset_has_a_gradient_where_the_other_eigenvalues_repeat(opaque):
    A = torch.tensor([0.0, 0, 0, 2]).diag().requires_grad_()
    top = registry.get("eigh")(A, subset_by_index=(3, 3)).eigenvectors[:, 0]
    (top[0] * top[3]).backward()
    assert A.grad.nonzero().tolist() == [[0, 3], [3, 0]]
    assert A.grad[0, 3] == 0.25


def test_eighs_gradient_is_torchs_and_does_not_need_the_input(opaque):
    leaf = symmetric_matrices("gaussian", 4, dtype=torch.float64).requires_grad_()
    gradients = []
    for eigh in registry.get("eigh"), torch.linalg.eigh:
        A = leaf.clone()
        values, vectors = eigh(A)
        A.zero_()
        gradients.append(torch.autograd.grad(values.exp().sum() + vectors.pow(4).sum(), leaf))
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize(("mode", "cause"), [("r", "needs Q"), ("complete", "more rows")])
def test_qr_refuses_the_backward_passes_that_torch_refuses(opaque, mode, cause):
    R = registry.get("qr")(torch.eye(3, 2, requires_grad=True), mode).R
    with pytest.raises(RuntimeError, match=cause):
        R.sum().backward()


@pytest.mark.parametrize("sample", [s for s in SAMPLES if s.op in ("ormqr", "eigvalsh")], ids=str)
def test_a_backward_pass_ignores_autocast_and_tf32(opaque, sample):
    def gradients(dtype):
        tensors = [x.to(dtype).requires_grad_() for x in sample.tensors(torch.float32, CPU)]
        result = sample.function("opaque")(*tensors)
        with torch.autocast("cpu", torch.bfloat16):
            return [x.float() for x in torch.autograd.grad(result.sum(), tensors)]

    expected = gradients(torch.float64)
    torch.testing.assert_close(gradients(torch.float32), expected, rtol=1e-5, atol=1e-4)
    with tf32_allowed():
        torch.testing.assert_close(gradients(torch.float32), expected, rtol=1e-5, atol=1e-4)
