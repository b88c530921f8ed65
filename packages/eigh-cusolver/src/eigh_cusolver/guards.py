"""Changes to a matrix that keep cuSOLVER accurate. Each works on the upper triangles of a batch."""

import functools

import torch
from torch import Tensor

_LARGEST_KEPT = 512
_EXPONENT_BITS = {
    torch.float32: (torch.int32, 0xFF << 23),
    torch.float64: (torch.int64, 0x7FF << 52),
}


def dither(n: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    if n > _LARGEST_KEPT:
        return _new_dither(n, dtype, device)
    return _kept_dither(dtype, device)[:n, :n]


def _new_dither(n: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Fixed factors that move the entries off the diagonal by up to one unit in the last place.

    On a matrix of equal entries, each step of the reduction leaves equal, ever smaller rounding
    errors. When their squares underflow, cuSOLVER's reflectors stop being orthogonal.
    """
    rng = torch.Generator(device).manual_seed(0)
    steps = torch.randint(-1, 2, (n, n), generator=rng, device=device, dtype=dtype)
    return steps.tril_(-1).mul_(torch.finfo(dtype).eps / 2).add_(1).mT


@functools.cache
def _kept_dither(dtype: torch.dtype, device: torch.device) -> Tensor:
    """Any stream may read it. So it is never freed, and is complete by way of the host."""
    return _new_dither(_LARGEST_KEPT, dtype, device).cpu().to(device)


def scale_of(a: Tensor) -> Tensor:
    """A power of two near each matrix's largest entry, or Inf if one is not finite.

    cuSOLVER squares entries without scaling.
    """
    if not a.numel():
        return a.real.new_ones(len(a), 1, 1)
    peak = torch.linalg.vector_norm(a, torch.inf, dim=(1, 2), keepdim=True)
    bits, exponent = _EXPONENT_BITS[peak.dtype]
    return (peak.view(bits) & exponent).view(peak.dtype).clamp_min_(torch.finfo(a.dtype).tiny)


def reflect_flat(a: Tensor) -> Tensor:
    """Replaces each scaled matrix whose entries are mostly alike by H A H, where H = I - u u'.

    Along sums of equal terms cuSOLVER's rounding errors add up, to over 5 times LAPACK's. Returns
    u, which is 0 for any other matrix: a sparse one would lose more than that by filling in.
    """
    n = a.shape[-1]
    is_flat = torch.linalg.vector_norm(a, dim=(1, 2), keepdim=True) > n / 2
    u = torch.arange(1, n + 1, dtype=torch.float64, device=a.device).square_().sin_()[:, None]
    u = (u * (u.square().sum() / 2).rsqrt() * is_flat).to(a.dtype)
    p = a @ u + a.mH @ u - a.diagonal(0, 1, 2).real[..., None] * u
    w = p - (u.mT @ p).real / 2 * u
    a.baddbmm_(torch.cat([u, w], 2), torch.cat([w, u], 2).mH, alpha=-1)
    return u
