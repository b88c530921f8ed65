"""Holds a sweep's outcomes to the project's aims."""

from collections.abc import Sequence
from typing import NamedTuple

from benchmarks.sweep.problems import EIGH, QR, RESIZES, VARIANCES, Problem
from benchmarks.sweep.speed import WAYS, Outcome, Race
from benchmarks.sweep.workers import Failure
from registry.testing.rows import DTYPES

_SPEED_UP = 2
_SHARE = 0.9
_SHORTEST_VENDOR_MS = 0.2
_MARGIN = 1.1
_WORST_SHOWN = 15


class Verdict(NamedTuple):
    claim: str
    holds: bool | None
    """None if nothing was measured that could tell."""
    evidence: Sequence[str] = ()

    def __str__(self) -> str:
        word = {True: "PASS", False: "FAIL", None: "OPEN"}[self.holds]
        return "\n".join([f"{word} {self.claim}", *(f"    {line}" for line in self.evidence)])


class _Entry(NamedTuple):
    problem: Problem
    implementation: str
    way: str
    race: Race

    def __str__(self) -> str:
        return f"{self.problem} | {self.implementation} | {self.way} {self.race}"


Results = Sequence[tuple[Problem, Outcome | Failure]]


def speed_verdicts(results: Results) -> list[Verdict]:
    bad = [f"{p} | {o}" for p, o in results if isinstance(o, Failure) or o.wrong]
    claim = f"every result is right: {len(bad)} of {len(results)} are wrong or failed"
    verdicts = [Verdict(claim, not bad if results else None, bad)]
    for way in WAYS:
        if entries := [entry for entry in _entries(results) if entry.way == way]:
            verdicts += [_beats_vendor("QR", QR, entries), _beats_vendor("eigh", EIGH, entries)]
            verdicts.append(_keeps_up_with_torch(entries))
    return verdicts


def worst_gaps(results: Results) -> list[str]:
    """The problems that lose most to their fastest peer, once call overhead is allowed for."""

    def gap(entry: _Entry) -> float:
        return _excess(entry, entry.race.fastest)

    worst: dict[str, _Entry] = {}
    for entry in sorted(_entries(results), key=gap, reverse=True):
        worst.setdefault(str(entry.problem), entry)
    return [str(entry) for entry in worst.values()][:_WORST_SHOWN]


def _entries(results: Results) -> list[_Entry]:
    return [
        _Entry(problem, outcome.implementation, way, race)
        for problem, outcome in results
        if not isinstance(outcome, Failure)
        for way, race in outcome.races.items()
        if race.peers
    ]


def _beats_vendor(family: str, ops: Sequence[str], entries: list[_Entry]) -> Verdict:
    counted = [
        entry
        for entry in entries
        if entry.problem.op in ops
        and entry.problem.dtype == "f32"
        and entry.race.peers[entry.race.fastest].ms > _SHORTEST_VENDOR_MS
    ]
    short = [entry for entry in counted if entry.race.speed_up < _SPEED_UP]
    met = len(counted) - len(short)
    return Verdict(
        f"{entries[0].way}: float32 {family} is {_SPEED_UP} times the vendor library on "
        f"{_SHARE:.0%} of the problems over {_SHORTEST_VENDOR_MS} ms: {met} of {len(counted)}",
        met / len(counted) >= _SHARE if counted else None,
        [str(entry) for entry in sorted(short, key=lambda entry: entry.race.speed_up)],
    )


def _keeps_up_with_torch(entries: list[_Entry]) -> Verdict:
    counted = [entry for entry in entries if "torch" in entry.race.peers]
    slow = [entry for entry in counted if _excess(entry, "torch") > _MARGIN]
    slow.sort(key=lambda entry: -_excess(entry, "torch"))
    return Verdict(
        f"{entries[0].way}: nothing is over {_MARGIN - 1:.0%} slower than torch, beyond call "
        f"overhead: {len(slow)} of {len(counted)} are",
        not slow if counted else None,
        list(map(str, slow)),
    )


def _excess(entry: _Entry, peer: str) -> float:
    return (entry.race.ms - _allowed_overhead_us(entry) / 1000) / entry.race.peers[peer].ms


def _allowed_overhead_us(entry: _Entry) -> int:
    if entry.way == "override":
        return 10
    problem = entry.problem
    counts_floats = problem.options.get("return_counts") and DTYPES[problem.dtype].is_floating_point
    torch_can_be_wrong = problem.op in VARIANCES + RESIZES or counts_floats
    return 8 if torch_can_be_wrong and entry.implementation != "torch" else 3
