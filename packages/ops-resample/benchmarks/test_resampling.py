"""Resampling through the public interface, by 2 unless a row says not. Results are checked."""

import functools

import pytest
import torch
import torch.nn.functional as F

import registry
from registry.testing.rows import parse_row, peers

pytestmark = pytest.mark.gpu

HEADLINE = [
    "upsample_nearest2d 16x128x256x256",
    "upsample_nearest2d bf16 nhwc 16x128x256x256",
    "upsample_nearest3d bf16 1x128x16x128x128",
    "upsample_bilinear2d 16x128x256x256",
    "upsample_bilinear2d bf16 nhwc 16x128x256x256",
    "unfold_backward 64x2000x1024 step=256",
]
AWKWARD = [
    "upsample_nearest2d 8x64x255x255 scale=1.7",
    "upsample_nearest2d nhwc 64x3x512x512",
    "upsample_nearest2d 1x1x8x8",
    "upsample_bilinear2d bf16 16x128x256x256",
    "upsample_bilinear2d 8x64x255x255 scale=1.7",
    "upsample_bilinear2d 8x64x512x512 scale=0.37",
    "upsample_bilinear2d bf16 nhwc 64x3x511x511",
    "upsample_bilinear2d 512x512x7x7",
    "upsample_bilinear2d 1x3x224x224",
    "upsample_bilinear2d 1x1x8x8",
    "unfold_backward 64x2000x1023 step=255",
    "unfold_backward bf16 64x100000x3 step=1",
    "unfold_backward 64x2000x256 step=400",
    "unfold_backward 16x2000x256x8 step=4",
    "unfold_backward 1x8x8 step=4",
]
BACKWARD = [
    "upsample_bilinear2d 16x128x256x256",
    "upsample_bilinear2d bf16 16x128x256x256",
    "upsample_bilinear2d bf16 nhwc 16x128x256x256",
    "upsample_bilinear2d 8x64x255x255 scale=1.7",
    "upsample_bilinear2d 8x64x512x512 scale=0.37",
    "upsample_bilinear2d nhwc 16x3x511x511",
    "upsample_bilinear2d 512x512x7x7",
    "upsample_bilinear2d 8x21x32x32 scale=16",
    "upsample_nearest2d 16x128x256x256",
    "upsample_nearest2d bf16 nhwc 16x128x256x256",
    "upsample_nearest2d 512x512x7x7",
    "upsample_nearest2d 37x509x1537x5 scale=0.8",
    "upsample_nearest3d bf16 1x128x16x128x128",
]


def functions(op, x, scale=2, step=None):
    """Ours and torch's. The windows of `unfold_backward` lie along dimension 1."""
    if op == "unfold_backward":
        sizes = [len(x), (x.shape[1] - 1) * step + x.shape[-1], *x.shape[2:-1]]
        options = {"input_sizes": sizes, "dim": 1, "size": x.shape[-1], "step": step}
        theirs = functools.partial(torch.ops.aten.unfold_backward, **options)
    else:
        options, mode = {"scale_factor": scale}, op.removeprefix("upsample_")[:-2]
        theirs = functools.partial(F.interpolate, mode=mode, **options)
    return functools.partial(registry.get(op), **options), theirs


@pytest.mark.parametrize("row", HEADLINE + AWKWARD)
def test_forward(gpu_benchmark, device, row):
    op, x, options = parse_row(row, device)
    ours, theirs = functions(op, x, **options)
    result = ours(x)
    torch.testing.assert_close(result, theirs(x.float()).to(x.dtype))
    others = peers(lambda: theirs(x), x.nbytes + result.nbytes, compiled=row in HEADLINE)
    gpu_benchmark(lambda: ours(x), **others)


@pytest.mark.parametrize("row", BACKWARD)
def test_backward(gpu_benchmark, device, row):
    op, x, options = parse_row(row, device)
    ours, theirs = functions(op, x, **options)
    torch.manual_seed(0)
    grad = torch.randn_like(ours(x))

    def backward(function, x, grad):
        x = x.detach().requires_grad_()
        return functools.partial(torch.autograd.grad, function(x), x, grad, retain_graph=True)

    (expected,) = backward(theirs, x.float(), grad.float())()
    # torch adds a wide window's terms in any order, so its own error grows with the scale.
    tolerance = {
        "atol": 1e-5 * max(options.get("scale", 1), 1),
        "rtol": 2 * torch.finfo(x.dtype).eps,
    }
    torch.testing.assert_close(backward(ours, x, grad)()[0].float(), expected, **tolerance)
    others = peers(backward(theirs, x, grad), x.nbytes + grad.nbytes, compiled=False)
    gpu_benchmark(backward(ours, x, grad), **others)
