"""Inputs and checks for the tensor ops: seeded strided views, torch's samples and the promises."""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)


def cases(on_cpu: int) -> range:
    """Seeds for a property test. A GPU runs twice as many as the interpreter."""
    return range(2 * on_cpu if torch.cuda.is_available() else on_cpu)


def random_tensor(
    shape: Sequence[int], dtype: torch.dtype, device: torch.device, seed: int = 0
) -> Tensor:
    """Gaussian floats, or integers from the dtype's whole range."""
    generator = torch.Generator(device).manual_seed(seed)
    x = torch.empty(tuple(shape), dtype=dtype, device=device)
    if dtype.is_floating_point or dtype.is_complex:
        return x.normal_(generator=generator)
    lowest = 0 if dtype == torch.bool else torch.iinfo(dtype).min
    return x.random_(lowest, None, generator=generator)


def random_view(
    rng: random.Random,
    shape: Sequence[int],
    dtype: torch.dtype,
    device: torch.device,
    *,
    broadcast: bool = True,
) -> Tensor:
    """A random tensor that may be permuted, padded, stepped, misaligned or broadcast."""
    order = list(range(len(shape)))
    if rng.random() < 0.4:
        rng.shuffle(order)
    dense = rng.random() < 0.5
    strides, span = [0] * len(shape), 1 if dense else rng.choice([1, 1, 2])
    for dim in reversed(order):
        if dense or not broadcast or rng.random() < 0.85:
            strides[dim] = span
            span *= max(shape[dim], 1) + (0 if dense else rng.choice([0, 0, 1, 8]))
    offset = 0 if dense else rng.choice([0, 0, 1, 16])
    storage = random_tensor([span + offset], dtype, device, rng.getrandbits(32))
    return storage.as_strided(tuple(shape), strides, offset)


def opinfo_samples(
    name: str, device: torch.device, dtype: torch.dtype, variant: str = ""
) -> Iterator[Any]:
    """The `SampleInput`s of an entry of torch's own OpInfo database. It needs `expecttest`."""
    return opinfo(name, variant).sample_inputs(str(device), dtype)


def opinfo(name: str, variant: str = "") -> Any:
    # The import would otherwise freeze the `torch.backends` flags for the rest of the process.
    with torch.backends.__allow_nonbracketed_mutation():
        from torch.testing._internal.common_methods_invocations import op_db

    (entry,) = (op for op in op_db if (op.name, op.variant_test_name) == (name, variant))
    return entry


@contextmanager
def tf32_allowed() -> Iterator[None]:
    """Lets torch's own matrix products use TF32, as most training scripts do."""
    matmul = torch.backends.cuda.matmul
    before, matmul.allow_tf32 = matmul.allow_tf32, True
    try:
        yield
    finally:
        matmul.allow_tf32 = before


def assert_same(result: Any, expected: Any) -> None:
    """The same shapes, dtypes and values, NaN included."""
    torch.testing.assert_close(result, expected, rtol=0, atol=0, equal_nan=True)


def assert_keeps_promises(function: Callable[[Tensor], Any], x: Tensor) -> None:
    """The input is left alone, and results are fresh and ignore stale memory and autocast."""
    original, first = x.clone(), function(x)
    kept = [r.clone() for r in first] if isinstance(first, tuple) else first.clone()
    function(x.flip(-1) * 2)
    stale = [torch.full((2**power,), math.nan, device=x.device) for power in range(4, 20)]
    del stale
    with torch.autocast(x.device.type, torch.bfloat16):
        again = function(x)
    assert_same([x, first, again], [original, kept, kept])


def assert_captures(function: Callable[[Tensor], Any], x: Tensor) -> None:
    """A CUDA graph captures the call, which must then use the current stream and never wait."""
    x, graph = x.clone(), torch.cuda.CUDAGraph()
    function(x)
    with torch.cuda.graph(graph):
        result = function(x)
    x.copy_(x.flip(-1) * 2)
    graph.replay()
    assert_same(result, function(x))
