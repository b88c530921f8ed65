"""Fits a batch to cuSOLVER's limits: range, batch size and workspace."""

import torch
from torch import Tensor

from eigh_cusolver import library
from registry.ops.eigh import EighEx, Request, guarded

# cuSOLVER refuses batches from about 32768, and indexes a batch's entries with 32 bits.
_MOST_MATRICES = 2**14
_MOST_ENTRIES = 2**31 - 1
WORKSPACE_CAP = 2**32
# Past n = 256 its batched kernels take as long as this many single solves, however small the batch.
_FEW = 6


def _slice_length(a: Tensor, vectors: bool) -> int:
    batch, n, _ = a.shape
    if n > 256 and batch <= _FEW:
        return 1
    length = max(min(batch, _MOST_MATRICES, _MOST_ENTRIES // n**2), 1)
    while length > 1:
        if library.workspace_bytes((length, n, n), a.dtype, a.device, vectors)[0] <= WORKSPACE_CAP:
            break
        length = -(-length // 2)
    return length


def solve_slices(a: Tensor, vectors: bool) -> EighEx:
    """Solves a dense, column-major (batch, n, n) tensor in place."""
    values = a.new_empty(a.shape[:2], dtype=a.dtype.to_real())
    info = a.new_zeros(len(a), dtype=torch.int32)
    if a.numel():
        length = _slice_length(a, vectors)
        for first in range(0, len(a), length):
            part = slice(first, first + length)
            library.solve_in_place(a[part], values[part], info[part], vectors)
    return EighEx(values, a if vectors else a[..., :0], info)


def _solve_all(A: Tensor, request: Request) -> EighEx:
    batch, n = A.shape[:-2], A.shape[-1]
    # In single precision cuSOLVER has up to 9 times LAPACK's error.
    dtype = A.dtype if request.precision == "fast" else torch.promote_types(A.dtype, torch.float64)
    a = A.reshape(batch.numel(), n, n).tril().to(dtype).mT.contiguous().mT
    scale = _scale(a)
    values, a, info = solve_slices(a.div_(scale[..., None]).mul_(_dither(a)), request.vectors)
    # cuSOLVER can leave close eigenvalues out of order.
    values, order = (values * scale).to(A.dtype.to_real()).sort(stable=True)
    vectors = a.to(A.dtype)
    if request.vectors:
        vectors = vectors.mT.take_along_dim(order[..., None], 1).mT
    return EighEx(values.view(*batch, n), vectors.view(*batch, *a.shape[1:]), info.view(batch))


def _dither(a: Tensor) -> Tensor:
    """Fixed factors that move the entries below the diagonal by up to one unit in the last place.

    On a matrix of equal entries, each step of the reduction leaves equal, ever smaller rounding
    errors. When their squares underflow, cuSOLVER's reflectors stop being orthogonal.
    """
    rng = torch.Generator(a.device).manual_seed(0)
    steps = torch.randint(
        -1, 2, a.shape[1:], generator=rng, device=a.device, dtype=a.dtype.to_real()
    )
    return steps.tril_(-1).mul_(torch.finfo(a.dtype).eps / 2).add_(1)


def _scale(a: Tensor) -> Tensor:
    """A power of two near each matrix's largest entry. cuSOLVER squares entries without scaling."""
    if not a.numel():
        return a.real.new_ones(len(a), 1)
    peak = torch.linalg.vector_norm(a, torch.inf, dim=(1, 2)).clamp_min(torch.finfo(a.dtype).tiny)
    return (peak / (2 * peak.frexp().mantissa))[:, None]


solve = guarded(_solve_all)
