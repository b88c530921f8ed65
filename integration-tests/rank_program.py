"""One rank of `test_distributed.py`: `python rank_program.py RANK RANKS FOLDER DEVICE CASE...`.

It reports each case as it ends. All of them use one group, which must survive every failure.
"""

import json
import sys
import traceback
from datetime import timedelta
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from torch.autograd import forward_ad
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.debug import CommDebugMode
from torch.utils._pytree import tree_leaves, tree_map

import registry
from registry.plugins import installed
from registry.ragged.packing import Manifest
from registry.records import Implementation
from registry.testing import assert_eigh_accurate, interpret, symmetric_matrices
from registry.testing.samples import SAMPLES

RANK, RANKS, FOLDER = int(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3])
DEVICE = torch.device(sys.argv[4])


def statistics(*sizes):
    return [symmetric_matrices("covariance", n, seed=k)[0].to(DEVICE) for k, n in enumerate(sizes)]


def foreach(op, tensors, **keywords):
    return registry.foreach(op, tensors, group=dist.group.WORLD, **keywords)


def from_all(value, group=None):
    values = [None] * dist.get_world_size(group)
    dist.all_gather_object(values, value, group)
    return values


def shard(x, *placements):
    mesh = init_device_mesh(DEVICE.type, (RANKS,))
    return distribute_tensor(x, mesh, placements or [Shard(0)], src_data_rank=None)


def whole(results):
    return tree_map(DTensor.full_tensor, results)


def foreach_gives_every_rank_the_same_results():
    tensors = statistics(3, 40, 3, 5, 40, 3, 1)
    results = foreach("eigh", tensors)
    for A, result in zip(tensors, results, strict=True):
        assert_eigh_accurate(A, result.eigenvalues, result.eigenvectors)
        assert result.eigenvectors.mT.is_contiguous()
    copies = from_all([x.tolist() for x in tree_leaves(results)])
    assert copies == copies[:1] * RANKS


def foreach_shares_by_cost():
    solved = []

    def qr(A):
        solved.extend([A.shape[-1]] * A.shape[:-2].numel())
        return torch.linalg.qr(A)

    installed().add([Implementation("qr", "counting", lambda: qr, should_run=lambda p: "a test")])
    foreach("qr", statistics(*[4] * 8, 8, 8), impl="counting")
    assert sorted(from_all(solved)) == [[4] * 8, [8], [8]]


def foreach_takes_short_lists_and_any_results():
    (A,) = statistics(3)
    assert foreach("qr", []) == []
    torch.testing.assert_close(foreach("qr", [A], mode="r"), [torch.linalg.qr(A, "r")])
    tensors = [torch.arange(n, device=DEVICE) // 2 for n in (5, 0, 8, 1)]
    expected = [x.unique(return_counts=True) for x in tensors]
    torch.testing.assert_close(foreach("unique", tensors, return_counts=True), expected)


def foreach_keeps_to_a_subgroup():
    group, tensors = dist.new_group([1, 2]), statistics(3, 4, 5)
    if RANK == 0:
        with pytest.raises(ValueError, match="not a member"):
            registry.foreach("tril", tensors, group=group)
    else:
        results = registry.foreach("tril", tensors, group=group)
        torch.testing.assert_close(results, [A.tril() for A in tensors])


def foreach_raises_a_failed_matrix_on_every_rank():
    tensors = statistics(3, 3, 3)
    tensors[1][0, 0] = torch.nan
    with pytest.raises(torch.linalg.LinAlgError, match=r"tensors\[1\]: The matrix holds NaN"):
        foreach("eigh", tensors)


def foreach_raises_one_ranks_bad_argument_on_every_rank():
    with pytest.raises(TypeError, match=r"tensors\[1\] must be a Tensor"):
        foreach("qr", [*statistics(3), None] if RANK == 2 else statistics(3, 3))
    with pytest.raises(LookupError, match="unknown op"):
        foreach("rq" if RANK == 1 else "qr", statistics(3))
    with pytest.raises(ValueError, match="need no gradient"):
        foreach("qr", [A.requires_grad_(RANK == 0) for A in statistics(3)])
    with forward_ad.dual_level(), pytest.raises(ValueError, match="need no gradient"):
        foreach("qr", [forward_ad.make_dual(A, A) for A in statistics(3)])
    with pytest.raises(ValueError, match="in-place"):
        foreach("tril_", statistics(3))


def foreach_raises_when_one_rank_has_no_room_for_the_results():
    full = mock.Mock(side_effect=torch.OutOfMemoryError("no room"))
    fault = mock.patch.object(Manifest, "allocate", full if RANK == 1 else Manifest.allocate)
    with fault, pytest.raises(torch.OutOfMemoryError, match="no room"):
        foreach("qr", statistics(3, 3, 3))


def foreach_refuses_lists_that_differ():
    for tensors in statistics(3, 3 + RANK), statistics(*[3] * RANK):
        with pytest.raises(ValueError, match="ranks 0 and 1 differ"):
            foreach("qr", tensors)


def dtensor_reaches_a_kernel_without_communication():
    A = torch.stack(statistics(2, 2, 2, 2))  # The last rank's shard is empty.
    sharded = shard(A)
    with CommDebugMode() as communication:
        results = registry.get("eigh", impl="eigh-jacobi")(sharded)
    assert communication.get_total_counts() == 0
    assert [x.placements for x in results] == [(Shard(0),)] * 2
    assert_eigh_accurate(A, *whole(results))


def dtensor_works_for_every_op():
    for sample in SAMPLES:
        tensors, function = sample.tensors(torch.float64, DEVICE), sample.function()
        results = function(*map(shard, tensors))
        torch.testing.assert_close(whole(results), function(*tensors), msg=str(sample))
        if len(sample.shapes[0]) > 2:
            assert tree_leaves(results)[-1].placements == (Shard(0),), sample


def dtensor_keeps_an_inner_batch_shard_and_its_gradient():
    A = torch.stack(statistics(*[3] * 8)).view(2, 4, 3, 3)
    sharded = shard(A, Shard(1)).requires_grad_()
    with CommDebugMode() as communication:
        values = registry.get("eigvalsh")(sharded)
        (gradient,) = torch.autograd.grad(values, sharded, 2 * values.detach())
    assert communication.get_total_counts() == 0
    torch.testing.assert_close(gradient.full_tensor(), 2 * A)


def dtensor_compiles():
    A = torch.stack(statistics(*[3] * 6))
    qr = torch.compile(registry.get("qr"), fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(whole(qr(shard(A))), torch.linalg.qr(A))


def dtensor_gathers_split_matrices_and_partial_sums():
    A = torch.stack(statistics(4, 4))
    split = shard(A, Shard(2))
    partial = DTensor.from_local(A / RANKS, split.device_mesh, [Partial()])
    for values in registry.foreach("eigvalsh", [split, partial]):
        assert values.placements == (Replicate(),)
        torch.testing.assert_close(values.to_local(), torch.linalg.eigvalsh(A))
    with pytest.raises(RuntimeError, match="mix of DTensor"):
        registry.get("householder_product")(split, A[:, 0])


if __name__ == "__main__":
    if DEVICE.type == "cpu":
        interpret()
    address, limit = (FOLDER / "rendezvous").as_uri(), timedelta(seconds=240)
    dist.init_process_group("gloo", address, limit, world_size=RANKS, rank=RANK)
    outcomes = {}
    for case in sys.argv[5:]:
        try:
            outcomes[case] = globals()[case]() or "passed"
        except (Exception, pytest.fail.Exception):
            outcomes[case] = traceback.format_exc()
        (FOLDER / f"{RANK}.json").write_text(json.dumps(outcomes))
    dist.barrier()
    dist.destroy_process_group()
