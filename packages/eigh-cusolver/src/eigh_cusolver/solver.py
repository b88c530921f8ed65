"""Fits a batch to cuSOLVER's limits: range, batch size and workspace."""

import functools

import torch
from torch import Tensor

from eigh_cusolver import library
from registry.ops.eigh import NOT_FINITE, EighEx, Request

# cuSOLVER refuses batches from about 32768, and indexes a batch's entries with 32 bits.
_MOST_MATRICES = 2**14
_MOST_ENTRIES = 2**31 - 1
WORKSPACE_CAP = 2**32
# Past n = 256 its batched kernels take as long as this many single solves, however small the batch.
_FEW = 6
_LARGEST_KEPT = 512
_EXPONENT_BITS = {
    torch.float32: (torch.int32, 0xFF << 23),
    torch.float64: (torch.int64, 0x7FF << 52),
}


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
    scale = _scale(rows)
    dither = (_kept_dither if n <= _LARGEST_KEPT else _dither)(n, scale.dtype, A.device)
    rows.div_(scale).mul_(dither).nan_to_num_(0)
    values, _, info = solve_slices(rows.mT, request.vectors)
    info.masked_fill_(scale.view(-1) == torch.inf, NOT_FINITE)
    failed = info.bool().view(-1, 1, 1)
    # cuSOLVER can leave close eigenvalues out of order.
    values, order = values[..., None].sort(dim=1, stable=True)
    wanted = slice(request.first, request.first + request.count)
    values = (values[:, wanted] * scale).masked_fill_(failed, torch.nan).to(A.dtype.to_real())
    chosen = order[:, wanted if request.vectors else slice(0)]
    rows = rows.gather(1, chosen.expand(-1, -1, n)).masked_fill_(failed, torch.nan).to(A.dtype)
    vectors = rows.view(*batch, *rows.shape[1:]).mT
    return EighEx(values.view(*batch, request.count), vectors, info.view(batch))


def _dither(n: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Fixed factors that move the entries off the diagonal by up to one unit in the last place.

    On a matrix of equal entries, each step of the reduction leaves equal, ever smaller rounding
    errors. When their squares underflow, cuSOLVER's reflectors stop being orthogonal.
    """
    rng = torch.Generator(device).manual_seed(0)
    steps = torch.randint(-1, 2, (n, n), generator=rng, device=device, dtype=dtype)
    return steps.tril_(-1).mul_(torch.finfo(dtype).eps / 2).add_(1).mT


@functools.lru_cache(16)
def _kept_dither(n: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """By way of the host, so that it is complete before another stream can see it."""
    return _dither(n, dtype, device).cpu().to(device)


def _scale(a: Tensor) -> Tensor:
    """A power of two near each matrix's largest entry, or Inf if one is not finite.

    cuSOLVER squares entries without scaling.
    """
    if not a.numel():
        return a.real.new_ones(len(a), 1, 1)
    peak = torch.linalg.vector_norm(a, torch.inf, dim=(1, 2), keepdim=True)
    bits, exponent = _EXPONENT_BITS[peak.dtype]
    return (peak.view(bits) & exponent).view(peak.dtype).clamp_min_(torch.finfo(a.dtype).tiny)
