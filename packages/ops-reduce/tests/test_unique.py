import math
import random

import pytest
import torch

import registry
from ops_reduce import runs
from ops_reduce.screening import screen
from registry import Problem
from registry.plugins import installed
from registry.selection import select
from registry.testing.compiling import GPUS
from registry.testing.tensors import (
    FLOATS,
    INTEGERS,
    assert_keeps_promises,
    assert_same,
    cases,
    opinfo_samples,
    random_tensor,
    random_view,
)

EVERYTHING = {"return_inverse": True, "return_counts": True}


@pytest.fixture(autouse=True)
def sorts_at_every_size(monkeypatch):
    monkeypatch.setattr("ops_reduce.unique.LARGEST", 0)


def unique(x, **options):
    return registry.get("unique", impl="ops-reduce")(x, **options)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64], ids=str)
def test_opinfo_samples(device, dtype):
    for sample in opinfo_samples("unique", device, dtype):
        function = unique if sample.kwargs["dim"] is None else registry.get("unique")
        expected = torch.unique(sample.input, **sample.kwargs | {"sorted": True})
        assert_same(function(sample.input, **sample.kwargs), expected)


@pytest.mark.parametrize("seed", cases(40))
def test_random_shapes_strides_ranges_and_dtypes(device, seed):
    rng = random.Random(seed)
    shape, dtype = rng.choices([1, 3, 16, 70], k=2), (*FLOATS, *INTEGERS, torch.bool)[seed % 10]
    x = random_view(rng, shape, dtype, device)
    if dtype != torch.bool and rng.random() < 0.6:
        x._base.copy_(x._base[torch.arange(len(x._base)) % rng.choice([1, 5, 300])])
    if dtype in INTEGERS and rng.random() < 0.5:
        x._base.remainder_(100).add_(rng.choice([0, torch.iinfo(dtype).min]))
    options = {name: rng.random() < 0.7 for name in EVERYTHING}
    assert_same(unique(x, **options), torch.unique(x, **options))


@pytest.mark.parametrize("n", [1024, 4097, 9000])
@pytest.mark.parametrize("bins", [2, 33])
def test_counting_in_pairs(device, n, bins):
    x = random_tensor([n], torch.int32, device) % bins - 5
    assert_same(unique(x, **EVERYTHING), torch.unique(x, **EVERYTHING))


@pytest.mark.parametrize("n", [3, 1024, 2999])
def test_the_inverse_in_two_passes(device, monkeypatch, n):
    monkeypatch.setattr(runs, "WINDOWED", range(2**30))
    x = random_tensor([n], torch.float16, device)
    for data in x, x.sort().values:
        assert_same(unique(data, **EVERYTHING), torch.unique(data, **EVERYTHING))


def test_runs_that_span_blocks_or_end_with_one(device, monkeypatch):
    monkeypatch.setattr(runs, "SHORT_SCAN", (2, 1))
    lengths = torch.tensor([511, 1, 512, 3, 1700, 1, 400], device=device)
    x = torch.arange(7.0, device=device).repeat_interleave(lengths).flip(0)
    assert_same(unique(x, return_counts=True)[1], lengths)


@pytest.mark.gpu
@pytest.mark.parametrize("n", [200_001, 5_000_001])
@pytest.mark.parametrize("inverse", [False, True])
def test_long_runs_and_nan_among_many_floats(device, n, inverse):
    x = random_tensor([n], torch.float32, device).mul_(3).round_()
    x[::70_001] = math.nan
    values, *ranks, counts = unique(x, return_inverse=inverse, return_counts=True)
    finite, lengths = torch.unique(x[~x.isnan()], return_counts=True)
    assert_same(values, torch.cat([finite, x[::70_001]]))
    assert counts.tolist() == lengths.tolist() + [1] * len(x[::70_001])
    assert not inverse or torch.equal(values[ranks[0]].nan_to_num(99), x.nan_to_num(99))


def test_the_ends_of_the_int64_range(device):
    top = 2**63 - 1
    for values in [top, top - 3, top], [-top - 1, 2 - top], [top, -top - 1, 0, top]:
        x = torch.tensor(values, device=device)
        assert_same(unique(x, **EVERYTHING), torch.unique(x, **EVERYTHING))


def test_each_nan_is_its_own_value_and_zeros_are_one(device):
    x = torch.tensor([math.nan, 4, -math.inf, math.nan, 4], device=device)
    values, inverse, counts = unique(x, **EVERYTHING)
    assert_same(values, x.new_tensor([-math.inf, 4, math.nan, math.nan]))
    assert counts.tolist() == [1, 2, 1, 1]
    assert_same(values[inverse], x)
    assert unique(x.new_tensor([0.0, -0.0, 0.0]), return_counts=True)[1].tolist() == [3]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64], ids=str)
def test_the_screen_finds_a_last_nan_and_then_forgets_it(device, dtype):
    for last, expected in (math.nan, 1), (math.inf, 0):
        x = torch.ones(2049, dtype=dtype, device=device)
        x[-1] = last
        holds_nan = screen(x)
        x.sum().item()
        assert holds_nan() == expected


def test_empty_input(device):
    results = unique(torch.empty(2, 0, dtype=torch.bool, device=device), **EVERYTHING)
    assert [result.shape for result in results] == [(0,), (2, 0), (0,)]


@pytest.mark.parametrize("dtype", [torch.float32, torch.int16], ids=str)
def test_promises(device, dtype):
    assert_keeps_promises(lambda x: unique(x, **EVERYTHING), random_tensor([50], dtype, device))


def test_like_torch_it_refuses_the_backward_pass(device):
    with pytest.raises(NotImplementedError, match="derivative for 'unique'"):
        unique(torch.ones(3, device=device, requires_grad=True)).sum().backward()


@pytest.mark.parametrize(
    ("dtype", "entries", "options", "winner"),
    [
        (torch.float32, 2**25, {"return_inverse": True}, "ops-reduce"),
        (torch.float32, 2**25, {}, "torch"),
        (torch.float32, 5, {"return_counts": True}, "ops-reduce"),
        (torch.int64, 2**25, {}, "ops-reduce"),
        (torch.int64, 2**25, {"dim": 0}, "torch"),
        (torch.int64, 10**6, EVERYTHING, "torch"),
        (torch.bool, 0, EVERYTHING, "ops-reduce"),
    ],
)
def test_when_the_registry_selects_it(dtype, entries, options, winner):
    _, bound = installed().op("unique").bind(torch.empty(entries, device="meta"), **options)
    problem = Problem((entries,), dtype, GPUS["sm_90"], bound)
    assert select(installed(), "unique", problem, None).winner == winner


@pytest.mark.gpu
def test_counts_past_2_to_the_31(device):
    x = torch.zeros(2**31 + 5, dtype=torch.int8, device=device)
    x[-1] = -7
    values, counts = unique(x, return_counts=True)
    assert (values.tolist(), counts.tolist()) == ([-7, 0], [1, 2**31 + 4])
