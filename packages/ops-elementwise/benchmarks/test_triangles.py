"""`tril` and `triu` through the public interface. Each timed result is checked."""

import pytest
import torch

import registry
from registry.testing.rows import parse_row, peers

pytestmark = pytest.mark.gpu

HEADLINE = ["tril 16384x16384", "tril bf16 16384x16384", "triu 65536x64x64"]
AWKWARD = [
    "tril 16383x16383",
    "tril bf16 16383x16383",
    "tril bool 16383x16383",
    "tril transposed 8192x8192",
    "triu 8000000x3x3",
    "triu_ 16384x16384",
    "triu_ bf16 16383x16383",
    "tril_ i8 9x7015x513",
    "tril 2048x2048",
    "tril 8x8",
]


@pytest.mark.parametrize("row", HEADLINE + AWKWARD)
def test_triangle(gpu_benchmark, device, row):
    op, x, _ = parse_row(row, device)
    ours, theirs = registry.get(op), getattr(torch.Tensor, op)
    assert torch.equal(ours(x.clone()), theirs(x.clone()))
    kept = x.itemsize * int(theirs(torch.ones_like(x, dtype=torch.bool)).count_nonzero())
    least = x.nbytes - kept if op.endswith("_") else x.nbytes + kept
    gpu_benchmark(lambda: ours(x), **peers(lambda: theirs(x), least, compiled=row in HEADLINE))
