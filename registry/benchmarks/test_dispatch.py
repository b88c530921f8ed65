"""The cost of a cached selection: a whole call, around a function that is free."""

import torch

from registry import Implementation, dispatch
from registry.plugins import discover


def test_cached_selection(benchmark, device, monkeypatch):
    installed = discover([])
    installed.add([Implementation("geqrf", "free", lambda: id)])
    monkeypatch.setattr(dispatch, "installed", lambda: installed)
    geqrf = dispatch._dispatcher.__wrapped__("geqrf", None)
    A = torch.empty(4, 8, 8, device=device)
    assert benchmark.pedantic(geqrf, (A,), rounds=100, iterations=1000) == id(A)
