import pytest

from benchmarks.sweep.first_calls import first_call_verdicts
from benchmarks.sweep.growth import Cost, Growth, growth_verdict
from benchmarks.sweep.problems import Problem
from benchmarks.sweep.speed import Outcome, Race
from benchmarks.sweep.timings import Timing
from benchmarks.sweep.verdicts import speed_verdicts, worst_gaps
from benchmarks.sweep.workers import Failure

QR = Problem.parse("qr f32 1x8x8")


def result(op, ms, way="get", dtype="f32", **peers):
    race = Race(ms, {name: Timing(peer) for name, peer in peers.items()})
    return Problem(op, dtype, (1, 8, 8)), Outcome("plugin", {way: race})


def holds(results, words):
    (verdict,) = (each for each in speed_verdicts(results) if words in each.claim)
    return verdict.holds


@pytest.mark.parametrize(("misses", "expected"), [(1, True), (2, False)])
def test_nine_in_ten_must_be_twice_the_fastest_library(misses, expected):
    uncounted = [result("eigh", 1, torch=0.2), result("eigh", 1, dtype="f64", torch=1)]
    times = [1.9] * misses + [2] * (10 - misses)
    results = uncounted + [result("eigh", 1, torch=50, cusolver=ms) for ms in times]
    assert holds(results, "float32 eigh") is expected
    assert holds(results, "float32 QR") is None


@pytest.mark.parametrize(
    ("op", "way", "allowed_us"), [("tril", "get", 3), ("var", "get", 8), ("tril", "override", 10)]
)
def test_call_overhead_is_allowed_beyond_the_tenth(op, way, allowed_us):
    limit = 0.011 + allowed_us / 1000
    assert holds([result(op, limit - 1e-4, way, torch=0.01)], "slower than torch")
    assert not holds([result(op, limit + 1e-4, way, torch=0.01)], "slower than torch")


@pytest.mark.parametrize("outcome", [Failure("died"), Outcome("plugin", wrong=["off"])])
def test_one_bad_problem_fails_the_sweep(outcome):
    assert holds([result("qr", 1, torch=9), (QR, outcome)], "right") is False


def test_the_worst_gap_comes_first():
    results = [result("qr", 1, torch=9), result("eigh", 3, torch=9, cusolver=1), result("var", 1)]
    assert [line.split()[0] for line in worst_gaps(results)] == ["eigh", "qr"]


@pytest.mark.parametrize(
    ("ms", "mb", "linear"), [(10, 1000, True), (12, 900, False), (5, 1200, False)]
)
def test_growth(ms, mb, linear):
    assert growth_verdict([(QR, Growth(Cost(1, 100), Cost(ms, mb)))]).holds is linear


@pytest.mark.parametrize(
    ("seconds", "expected"),
    [([19, 30, 30], [True, True]), ([21, 61], [False, False]), ([19, 1], [True, None])],
)
def test_first_calls_that_were_cut_short_can_fail_but_not_pass(seconds, expected):
    assert [verdict.holds for verdict in first_call_verdicts([QR] * 3, seconds)] == expected
