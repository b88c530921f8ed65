"""Fits a batch to cuSOLVER's limits: range, batch size and workspace."""

import torch
from torch import Tensor

from eigh_cusolver import library
from eigh_cusolver.guards import dither, reflect_flat, scale_of
from registry.ops.eigh import NOT_FINITE, EighEx, Request

# cuSOLVER refuses batches from about 32768, and indexes a batch's entries with 32 bits.
_MOST_MATRICES = 2**14
_MOST_ENTRIES = 2**31 - 1
WORKSPACE_CAP = 2**32
# Past n = 256 its batched kernels take as long as this many single solves, however small the batch.
_FEW = 6
_SHORTEST_BIASED = 33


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


def solve(A: Tensor, request: Request) -> EighEx:
    """Every torch call here adds to the time, since cuSOLVER keeps the host busy."""
    batch, n = A.shape[:-2], A.shape[-1]
    # The rows of this are the columns of the lower triangle.
    rows = (A.mT if request.lower else A.conj()).reshape(batch.numel(), n, n).triu()
    if request.precision == "full":
        # In single precision cuSOLVER has up to 9 times LAPACK's error.
        rows = rows.to(torch.promote_types(A.dtype, torch.float64))
    rows = rows.resolve_conj().contiguous()
    if A.is_complex():
        rows.diagonal(0, 1, 2).imag.zero_()
    scale = scale_of(rows)
    rows.div_(scale).mul_(dither(n, scale.dtype, A.device)).nan_to_num_(0)
    is_biased = A.dtype.to_real() == torch.float64 and n >= _SHORTEST_BIASED
    u = reflect_flat(rows) if is_biased else None
    values, _, info = solve_slices(rows.mT, request.vectors)
    info.masked_fill_(scale.view(-1) == torch.inf, NOT_FINITE)
    failed = info.bool().view(-1, 1, 1)
    # cuSOLVER can leave close eigenvalues out of order.
    values, order = values[..., None].sort(dim=1, stable=True)
    wanted = slice(request.first, request.first + request.count)
    values = (values[:, wanted] * scale).masked_fill_(failed, torch.nan).to(A.dtype.to_real())
    chosen = order[:, wanted if request.vectors else slice(0)]
    rows = rows.gather(1, chosen.expand(-1, -1, n))
    if u is not None:
        rows.baddbmm_(rows @ u, u.mT, alpha=-1)
    rows = rows.masked_fill_(failed, torch.nan).to(A.dtype)
    vectors = rows.view(*batch, *rows.shape[1:]).mT
    results = values.view(*batch, request.count), vectors, info.view(batch)
    # Autograd limits what may be done to a view in place.
    return EighEx(*map(Tensor.detach, results))
