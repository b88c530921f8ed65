"""The reductions through the public interface. Each timed result is checked."""

import pytest
import torch

import registry
from registry.testing.rows import parse_row, peers
from registry.testing.tensors import assert_same

pytestmark = pytest.mark.gpu

HEADLINE = [
    "trace 16384x16384",
    "var 16384x16384",
    "var bf16 16384x16384 dim=1",
    "var 16384x16384 dim=0",
    "var 4194304x64 dim=1",
    "var 256x256x64x64 dim=0,2,3",
]
AWKWARD = [
    "trace 4096x4096",
    "trace 8x8",
    "var 16383x16383 dim=0",
    "var 16383x16383 dim=1",
    "var bf16 16383x16383 dim=1",
    "var bf16 16384x16384 dim=0",
    "var f64 8192x16384 dim=1",
    "var 33554432x3 dim=1",
    "var 33554432x3 dim=0",
    "var 3x33554432 dim=0",
    "var bf16 nhwc 256x256x64x64 dim=0,2,3",
    "var 1024x2048x7x7 dim=0,2,3",
    "var 1024x1024",
    "var 8x8",
]
UNIQUE = [
    "unique 33554432 bits=10",
    "unique 33554432 bits=20",
    "unique 33554432 bits=62",
    "unique 33554432",
    "unique 33554432 bits=20 skewed=True",
    "unique 33554432 bits=1",
    "unique bf16 33554432",
    "unique 1000003 bits=10",
    "unique 1000003",
    "unique 20011",
    "unique 64",
]


@pytest.mark.parametrize("row", HEADLINE + AWKWARD)
def test_sum(gpu_benchmark, device, row):
    op, x, options = parse_row(row, device)
    ours, theirs = registry.get(op), getattr(torch, op)
    result = ours(x, **options)
    torch.testing.assert_close(result, theirs(x.double(), **options).to(x.dtype))
    least = result.nbytes + (32 * len(x) if op == "trace" else x.nbytes)
    others = peers(lambda: theirs(x, **options), least, compiled=row in HEADLINE)
    gpu_benchmark(lambda: ours(x, **options), **others)


@pytest.mark.parametrize("row", UNIQUE)
def test_unique(gpu_benchmark, device, row):
    """`bits` makes int64 below that power of two, and `skewed` makes them follow a power law."""
    _, x, options = parse_row(row, device)
    torch.manual_seed(0)
    if "skewed" in options:
        x = (1 / torch.rand_like(x)).clamp(max=2 ** options["bits"] - 1).long()
    elif "bits" in options:
        x = torch.randint(2 ** options["bits"], x.shape, device=device)
    ours, arguments = registry.get("unique"), (x, True, True, True)
    results = ours(*arguments)
    assert_same(results, torch.unique(*arguments))
    least = x.nbytes + sum(result.nbytes for result in results)
    others = peers(lambda: torch.unique(*arguments), least, compiled=False)
    gpu_benchmark(lambda: ours(*arguments), **others)
