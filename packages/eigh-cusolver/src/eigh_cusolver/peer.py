"""cuSOLVER with no guards around it, as the peer in the benchmarks of the eigh plugins."""

from collections.abc import Callable

import torch
from torch import Tensor

import registry
from eigh_cusolver.solver import solve_slices
from registry.ops.eigh import EighEx
from registry.testing import assert_eigh_accurate, assert_eigvalsh_accurate
from registry.testing.catalogue import symmetrised
from registry.testing.tensors import random_tensor

_CHECKED_MATRICES = 8
_DTYPES = {"": torch.float32, "f64": torch.float64, "c64": torch.complex64}


def gaussian(row: str, device: torch.device) -> Tensor:
    """The Hermitian batch of a row such as "640x512" or "f64 10000x32"."""
    dtype, _, shape = row.rpartition(" ")
    batch, n = map(int, shape.split("x"))
    return symmetrised(random_tensor((batch, n, n), _DTYPES[dtype], device))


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
    sample = torch.linspace(0, len(A) - 1, min(len(A), _CHECKED_MATRICES)).long()
    if op == "eigh":
        assert_eigh_accurate(A[sample], *(x[sample] for x in ours(A)))
    else:
        assert_eigvalsh_accurate(A[sample], ours(A)[sample])
