"""`foreach` in one process. Its streams and process groups are in the integration tests."""

import io

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.linalg import LinAlgError

import registry
from registry.ragged.jobs import share
from registry.ragged.packing import Manifest
from registry.testing import symmetric_matrices
from registry.testing.samples import SAMPLES
from registry.testing.tensors import assert_same, random_tensor

CPU = torch.device("cpu")
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=30)
shapes = st.lists(st.integers(0, 3), min_size=2, max_size=3)
dtypes = st.sampled_from([torch.float32, torch.float64, torch.complex64])


def statistics(*sizes):
    return [symmetric_matrices("covariance", n, seed=seed)[0] for seed, n in enumerate(sizes)]


@seeded
@given(
    st.lists(st.tuples(shapes, dtypes), max_size=4), st.sampled_from(["reduced", "r"]), st.randoms()
)
def test_any_list_gives_the_loops_results_in_order(kinds, mode, rng):
    kinds = rng.sample(kinds * 2, 2 * len(kinds))
    tensors = [random_tensor(shape, dtype, CPU, k) for k, (shape, dtype) in enumerate(kinds)]
    expected = [torch.linalg.qr(A, mode) for A in tensors]
    torch.testing.assert_close(registry.foreach("qr", iter(tensors), mode=mode), expected)


@pytest.mark.parametrize("sample", [s for s in SAMPLES if len(s.shapes) == 1], ids=str)
def test_every_op(opaque, sample):
    tensors = [sample.tensors(torch.float64, CPU, seed)[0] for seed in range(3)]
    expected = [registry.get(sample.op)(x.clone(), **sample.keywords) for x in tensors]
    opaque.clear()
    results = registry.foreach(sample.op, tensors, impl="opaque", **sample.keywords)
    torch.testing.assert_close(results, expected, check_stride=True)
    assert type(results[0]) is type(expected[0])
    assert len(opaque) == (3 if sample.op in ("trace", "unique", "triu_") else 1)


def test_equal_shapes_become_one_call(opaque):
    registry.foreach("eigh", statistics(3, 5, 3, 4, 3, 5))
    assert sorted(shape for _, shape in opaque) == [(2, 5, 5), (3, 3, 3), (4, 4)]


@pytest.mark.parametrize("sent", [False, True])
def test_autograd_keeps_the_results_apart(sent):
    results = registry.foreach("qr", statistics(3, 3))
    if sent:
        manifest = Manifest.of(results)
        manifest.pack(results, buffers := manifest.allocate(CPU))
        results = manifest.unpack(buffers)
    first, second = (Q for Q, _ in results)
    weights = torch.ones(3, 3, requires_grad=True)
    expected, loss = first + second, (first * weights).sum()
    (loss + second.mul_(weights).sum()).backward()
    torch.testing.assert_close(weights.grad, expected)


def test_a_tensor_among_the_keywords_serves_every_entry(opaque):
    tensors, tau = statistics(3, 3), torch.tensor([1.0, 0.5])
    expected = [torch.linalg.householder_product(A, tau) for A in tensors]
    torch.testing.assert_close(registry.foreach("householder_product", tensors, tau=tau), expected)


def test_a_memory_format_survives(opaque):
    images = [torch.ones(1, 2, 2, 2).contiguous(memory_format=torch.channels_last)] * 2
    for result in registry.foreach("upsample_nearest2d", images, size=3):
        assert result.is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("op", ["eigh", "eigvalsh"])
def test_the_first_failure_is_named_after_everything_ran(opaque, op):
    tensors = statistics(3, 4, 3, 3, 5)
    tensors[1] = torch.stack([tensors[1], tensors[1] * torch.nan])
    tensors[3][0, 0] = torch.inf
    with pytest.raises(LinAlgError, match=rf"{op}: tensors\[1\]: \(Batch element 1\).*NaN or Inf"):
        registry.foreach(op, tensors)
    assert len(opaque) == 3
    with pytest.raises(LinAlgError, match=r"tensors\[1\]: The matrix holds"):
        registry.foreach(op, tensors[2:])
    with pytest.raises(LinAlgError):
        registry.get(op)(tensors[3])
    assert [int(r.info) for r in registry.foreach("eigh_ex", tensors[2:])] == [0, -1, 0]


@pytest.mark.parametrize("op", ["safe", "eigvalsh"])
def test_an_implementation_can_catch_the_failure_of_its_own_call(install, op):
    install(
        "forgiving",
        """
        import registry
        from registry.ops.eigh import EighEx, offer_solver
        from registry.records import no_objection

        def safe(A):
            try:
                return registry.get("eigvalsh", impl="torch")(A)
            except torch.linalg.LinAlgError:
                return A.new_zeros(len(A))

        def solve(A, request):
            return EighEx(safe(A), A[:, :0], torch.tensor(0, dtype=torch.int32))

        @hookimpl
        def kernel_implementations():
            offers = offer_solver("forgiving", lambda: solve, no_objection, no_objection)
            return [Op("safe", lambda A: (A, ()), safe), *offers]
        """,
    )
    assert registry.foreach(op, [torch.full((2, 2), torch.nan)])[0].tolist() == [0, 0]


def test_gradients_reach_the_entries_that_need_them(opaque):
    tensors = statistics(3, 3, 3)
    leaves = [tensors[0].requires_grad_(), tensors[2].requires_grad_()]
    values = registry.foreach("eigvalsh", tensors)
    assert [x.requires_grad for x in values] == [True, False, True]
    gradients = torch.autograd.grad(sum(x.square().sum() for x in values), leaves)
    torch.testing.assert_close(gradients, tuple(2 * A for A in leaves))


def test_entries_that_need_a_gradient_do_not_share_a_graph(opaque):
    regular, singular = torch.eye(2).requires_grad_(), torch.zeros(2, 2).requires_grad_()
    first, unused, second = registry.foreach("qr", [regular, singular, regular])
    first.R.trace().backward()
    second.R.trace().backward()
    assert torch.equal(regular.grad, 2 * torch.eye(2))
    assert singular.grad is None
    assert not unused.R.mul_(2).any()


def test_autocast_changes_nothing(opaque):
    x = torch.ones(2, 2, dtype=torch.float16)
    with torch.autocast("cpu", torch.bfloat16):
        assert_same(registry.foreach("tril", [x, x]), [x.tril()] * 2)


def test_it_works_under_vmap(opaque):
    stacks = [torch.stack(statistics(n, n)) for n in (3, 3, 2)]
    results = torch.vmap(lambda *tensors: registry.foreach("eigvalsh", tensors))(*stacks)
    torch.testing.assert_close(results, [torch.linalg.eigvalsh(A) for A in stacks])


@pytest.mark.parametrize(
    ("tensors", "error", "cause"),
    [
        (torch.ones(2, 3, 3), TypeError, "takes a list of tensors"),
        ([torch.eye(2), None], TypeError, r"tensors\[1\] must be a Tensor, not NoneType"),
        ([torch.eye(2), torch.ones(2, 3)], RuntimeError, r"(?s)square.*tensors\[1\]"),
    ],
)
def test_a_bad_list_is_refused_before_anything_runs(opaque, tensors, error, cause):
    with pytest.raises(error, match=cause):
        registry.foreach("eigh", tensors)
    assert not opaque


@seeded
@given(st.lists(st.integers(0, 1000)), st.integers(1, 5))
def test_shares_hold_every_task_once_and_differ_by_at_most_one_task(costs, workers):
    shares = share(costs, workers)
    assert sorted(task for tasks in shares for task in tasks) == list(range(len(costs)))
    loads = [sum(costs[task] for task in tasks) for tasks in shares]
    assert max(loads) - min(loads) <= max(costs, default=0)


@seeded
@given(st.lists(st.tuples(shapes, dtypes | st.just(torch.int8)), max_size=4))
def test_results_survive_packing_and_a_checkpoint(kinds):
    results = [random_tensor(shape, dtype, CPU).mT for shape, dtype in kinds]
    manifest = Manifest.of(results)
    buffers = manifest.allocate(CPU)
    manifest.pack(results, buffers)
    file = io.BytesIO()
    torch.save(manifest.unpack(buffers), file)
    file.seek(0)
    unpacked = torch.load(file)
    assert_same(unpacked, results)
    assert all(x.mT.is_contiguous() for x in unpacked)
