"""`foreach` beside a torch loop, and what `override` and the compiler add to a call."""

import contextlib
import runpy
from pathlib import Path

import pytest
import torch

import registry
from registry.testing import eigh_ratios, factor_ratios

pytestmark = pytest.mark.gpu

SOAP = runpy.run_path(str(Path(__file__).parents[2] / "examples/soap_refresh.py"))
RATIOS = {"eigh": eigh_ratios, "qr": factor_ratios}


def compare_with_loops(gpu_benchmark, op, matrices):
    for A, result in zip(matrices, registry.foreach(op, matrices), strict=True):
        scores = RATIOS[op](A, *result)
        assert scores.residual < 4
        assert scores.orthogonality < 4
    gpu_benchmark(
        lambda: registry.foreach(op, matrices),
        torch_loop=lambda: [*map(getattr(torch.linalg, op), matrices)],
        get_loop=lambda: [*map(registry.get(op), matrices)],
    )


@pytest.mark.parametrize("op", RATIOS)
def test_soap_refresh_of_gpt2_small(gpu_benchmark, op):
    statistics = SOAP["gradient_statistics"](768, 12, "cuda")
    matrices = SOAP["power_steps"](statistics) if op == "qr" else statistics
    compare_with_loops(gpu_benchmark, op, matrices)


@pytest.mark.parametrize("op", RATIOS)
def test_all_sizes_differ(gpu_benchmark, op):
    """Nothing can be batched, so this shows what the streams are worth."""
    factors = [torch.randn(n, n, device="cuda") for n in range(256, 2049, 256)]
    compare_with_loops(gpu_benchmark, op, [G @ G.T for G in factors])


# Selection gives `tril` to torch at this size, and the others to our kernels.
TINY_CALLS = {"qr": (torch.linalg.qr, ()), "var": (torch.var, (1,)), "tril": (torch.tril, ())}


@pytest.mark.parametrize("way", ["torch", "get", "override", "compiled-torch", "compiled-get"])
@pytest.mark.parametrize("op", TINY_CALLS)
def test_call_overhead(benchmark, op, way):
    """The host's time for one of many calls in a row."""
    x, (theirs, options) = torch.randn(8, 8, device="cuda"), TINY_CALLS[op]
    chosen = registry.get(op) if way.endswith("get") else theirs

    def function(x):
        return chosen(x, *options)

    torch.compiler.reset()
    call = torch.compile(function, fullgraph=True) if way.startswith("compiled") else function
    with registry.override() if way == "override" else contextlib.nullcontext():
        result = benchmark.pedantic(call, (x,), rounds=20, iterations=100, warmup_rounds=2)
    torch.testing.assert_close(result, theirs(x, *options))


def test_entering_and_leaving_override(benchmark):
    def block():
        with registry.override():
            return torch._C._dispatch_dump("aten::linalg_qr")

    assert benchmark(block) != torch._C._dispatch_dump("aten::linalg_qr")
