"""cuSOLVER with no guards around it, as the peer in the benchmarks of the eigh plugins."""

from collections.abc import Callable

import torch
from torch import Tensor

import registry
from eigh_cusolver.solver import solve_slices
from registry.ops.eigh import EighEx
from registry.testing import assert_eigh_accurate, assert_eigvalsh_accurate
from registry.testing.rows import sample


def bare_cusolver(A: Tensor, vectors: bool) -> EighEx:
    """The least that a caller needs: a copy of the symmetric A, the solve, and a look at `info`."""
    result = solve_slices(A.clone(memory_format=torch.contiguous_format).mT, vectors)
    if result.info.any():
        raise RuntimeError("cuSOLVER did not converge")
    return result


def compare(gpu_benchmark: Callable[..., None], impl: str, op: str, A: Tensor) -> None:
    """Times `eigh` or `eigvalsh` of a batch beside cuSOLVER, and checks a sample of the results."""
    ours = registry.get(op, impl=impl)
    gpu_benchmark(lambda: ours(A), cusolver=lambda: bare_cusolver(A, op == "eigh"))
    if op == "eigh":
        assert_eigh_accurate(*sample(A, *ours(A)))
    else:
        A, values = sample(A, ours(A))
        assert_eigvalsh_accurate(A, values)
