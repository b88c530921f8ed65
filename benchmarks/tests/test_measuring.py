import pytest
import torch

from benchmarks.sweep import speed, timings
from benchmarks.sweep.calls import ours
from benchmarks.sweep.checks import check, tensors_of
from benchmarks.sweep.drawing import problems_of
from benchmarks.sweep.inputs import build
from benchmarks.sweep.problems import LAYOUTS, OPS, Problem

CPU = torch.device("cpu")


def small_float32(op):
    problems = problems_of(op, 0, 1e-4)
    return next(each for each in problems if each.dtype == "f32" and min(each.shape) > 1)


@pytest.mark.parametrize(
    "problem",
    [
        *map(small_float32, OPS),
        *(Problem.parse(f"qr f32 3x9x5 mode={m}") for m in ("r", "complete")),
    ],
    ids=str,
)
def test_the_check_passes_a_right_result_and_fails_one_that_is_a_little_off(problem):
    inputs = build(problem, CPU)
    results = tensors_of(ours(problem)(*inputs.arguments))
    check(problem, inputs, results)
    with pytest.raises(AssertionError):
        check(problem, inputs, [x * 1.001 if x.is_floating_point() else x for x in results])


def test_layouts_differ_in_their_strides():
    views = [build(Problem("tril", "f32", (2, 3, 4, 5), layout), CPU) for layout in LAYOUTS]
    assert len({x.stride() for _, (x,) in views}) == len(LAYOUTS)
    assert all(torch.equal(source, x) for source, (x,) in views)


@pytest.mark.parametrize(("ms_each", "sliced_to"), [(2**-10, None), (0.5, 20), (50, 1)])
def test_a_peer_that_loops_is_timed_on_a_slice(monkeypatch, ms_each, sliced_to):
    monkeypatch.setattr(timings, "brief_ms", lambda function, A: ms_each * len(A))
    problem = Problem.parse("qr f32 1000x2x2")
    timing = timings.time_torch(problem, build(problem, CPU).arguments)
    assert timing == (1000 * ms_each, sliced_to)
    assert str(timing).startswith("~") == bool(sliced_to)


def test_a_wrong_result_is_reported_for_its_way_alone(monkeypatch):
    monkeypatch.setattr(speed, "ours", lambda problem: torch.Tensor.triu_)
    outcome = speed.measure(Problem.parse("tril_ f32 2x3x3"), ["get", "override"])
    assert [reason.partition(":")[0] for reason in outcome.wrong] == ["through get"]
    assert list(outcome.races) == ["get", "override"]


def test_a_peer_that_fails_is_noted(monkeypatch):
    monkeypatch.setattr(timings, "theirs", lambda problem: torch.linalg.cholesky)
    outcome = speed.measure(Problem.parse("qr f32 2x3x3 kind=zero"), ["get"])
    assert (outcome.wrong, outcome.races["get"].peers) == ([], {})
    assert "torch failed" in str(outcome)
