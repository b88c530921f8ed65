"""`python -m registry tune`, and what selection makes of its file. The times are made up."""

import json
import re
import sys
import warnings
from pathlib import Path

import pytest
import torch

import registry
from registry import Hardware, Problem
from registry.__main__ import main
from registry.dispatch import forget
from registry.plugins import installed
from registry.selection import select
from registry.tuning import measuring, storage, trials
from registry.tuning.table import Measurement

SAMPLE = Path(__file__).with_name("tuning-v1.json").read_text()
SAMPLE_GPU = Hardware("cuda", 89, 128)

RIVALS = """
    clock = []

    def geqrf(milliseconds, error):
        def run(A):
            clock.append(milliseconds(A.shape[-1]))
            packed, tau = torch.geqrf(A)
            return torch.return_types.geqrf((packed * (1 + error), tau))

        return lambda: run

    @hookimpl
    def kernel_implementations():
        return [
            Implementation("geqrf", "usual", geqrf(lambda n: 10, 0), priority=2),
            Implementation("geqrf", "small", geqrf(lambda n: 1 if n < 8 else 9.9, 0), priority=1),
            Implementation("geqrf", "sloppy", geqrf(lambda n: 0.1, 1e-3)),
        ]
"""


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setenv(storage.PATH_VARIABLE, str(tmp_path / "cache/tuning.json"))
    monkeypatch.setattr(trials, "_MATRIX_SIZES", (2, 8))
    monkeypatch.setattr(trials, "_BATCHES", (4,))
    monkeypatch.setattr(trials, "_SIDES", (8,))
    monkeypatch.setattr(trials, "_LENGTHS", (64,))
    return tmp_path / "cache/tuning.json"


@pytest.fixture
def rivals(install, path, monkeypatch):
    def reported_ms(function):
        clock = sys.modules["rivals"].clock
        clock[:] = [100]
        function()
        return clock[-1]

    install("rivals", RIVALS)
    monkeypatch.setattr(measuring, "median_ms", reported_ms)


@pytest.fixture
def stored(offer, path, monkeypatch):
    """`stored(text)` writes the file, for the software that the sample names."""
    monkeypatch.setattr(storage, "software", lambda names: json.loads(SAMPLE)["software"])
    offer("kernel")
    path.parent.mkdir()
    return path.write_text


def tune(*ops):
    main(["tune", *ops, "--device", "cpu"])


def choice(*shape, dtype=torch.float32, hardware=SAMPLE_GPU, precision="full"):
    problem = Problem(shape, dtype, hardware, (("precision", precision),))
    return select(installed(), "geqrf", problem, None)


def test_the_fastest_accurate_implementation_wins_and_is_cited(rivals, path, capsys):
    small, large = torch.eye(2).expand(4, 2, 2), torch.eye(8).expand(4, 8, 8)
    assert registry.explain("geqrf", small).winner == "usual"
    tune()
    output = capsys.readouterr()
    assert "small replaces usual" in output.out
    assert "100%" in output.err
    explanation = registry.explain("geqrf", small)
    assert explanation.winner == "small"
    assert f"selected: 1 ms for geqrf of float32 4x2x2, by {path}" in str(explanation)
    assert "took 10 ms" in explanation.reasons["usual"]
    assert "times LAPACK's error" in explanation.reasons["sloppy"]
    registry.get("geqrf")(small)
    assert sys.modules["rivals"].clock[-1] == 1
    assert registry.explain("geqrf", large).winner == "usual", "a 1% lead is noise"


def test_a_call_never_tunes(rivals, path):
    registry.get("geqrf")(torch.eye(2))
    assert sys.modules["rivals"].clock == [10]
    assert not path.parent.exists()


def test_every_built_in_trial_passes_an_accurate_implementation(opaque, path, monkeypatch):
    monkeypatch.setattr(measuring, "median_ms", lambda function: function() is None or 1)
    tune("qr", "tril")
    tune(*(op.name for op in installed().ops.values() if op.trials and op.name != "qr"))
    measurements = installed().tuned.measurements
    assert len({each.op for each in measurements}) == 12
    assert len({(str(each), each.options) for each in measurements}) == len(measurements)
    assert all(each.milliseconds.keys() == {"opaque", "torch"} for each in measurements)


def test_an_interrupted_write_leaves_the_old_file(rivals, path, monkeypatch):
    tune()
    before = path.read_bytes()

    def full_disk(stored, file):
        file.write("{")
        raise OSError("No space left on device")

    monkeypatch.setattr(json, "dump", full_disk)
    with pytest.raises(SystemExit):
        tune()
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_a_file_that_cannot_be_written_is_noticed_before_measuring(rivals, path, capsys):
    path.parent.touch()
    with pytest.raises(SystemExit):
        tune()
    message = capsys.readouterr().err
    assert f"{path} cannot be written" in message
    assert "trial" not in message


def test_it_writes_through_a_link_and_keeps_what_was_stored_meanwhile(rivals, path, monkeypatch):
    target = path.parent.with_name("shared.json")
    path.parent.mkdir()
    path.symlink_to(target)
    other = Measurement("geqrf", SAMPLE_GPU, "float32", (1, 2, 2), "", "torch", {"torch": 1}, {})
    monkeypatch.setattr(
        measuring, "median_ms", lambda _: storage.save(target, [other], installed().names) or 1
    )
    tune()
    stored = storage.load(target, installed().names).measurements
    assert {each.hardware.kind for each in stored} == {"cuda", "cpu"}


def test_with_torch_alone_nothing_is_written(install, path, capsys):
    tune("geqrf")
    assert "Nothing to choose" in capsys.readouterr().out
    assert not path.exists()


@pytest.mark.parametrize(
    ("op", "cause"), [("var", "not selected by speed"), ("gerqf", "Did you mean 'geqrf'")]
)
def test_an_op_that_cannot_be_tuned_gets_a_message(install, path, capsys, op, cause):
    with pytest.raises(SystemExit):
        tune(op)
    assert cause in capsys.readouterr().err


def test_a_version_1_file_decides_the_problems_near_its_measurements(stored):
    stored(SAMPLE)
    for shape in (4, 32, 32), (2, 16, 20), (2, 3, 40, 40):
        assert choice(*shape).winner == "torch"
    assert "rejected when tuned" in choice(4, 50, 50).reasons["torch"]
    for untuned in [
        choice(32, 32),
        choice(9, 32, 32),
        choice(4, 15, 32),
        choice(0, 32, 32),
        choice(4, 32, 32, dtype=torch.float64),
        choice(4, 32, 32, precision="fast"),
        choice(4, 32, 32, hardware=Hardware("cuda", 90, 132)),
    ]:
        assert (untuned.winner, untuned.tuned) == ("kernel", None)


def test_a_measurement_yields_to_an_implementation_that_was_not_in_it(stored, offer):
    stored(SAMPLE)
    offer("tiny", "lambda p: 'too large' if p.shape[-1] > 16 else None, priority=1")
    assert [choice(4, n, n).winner for n in (16, 32)] == ["tiny", "torch"]


def test_a_winner_that_cannot_run_is_passed_over(stored):
    stored(SAMPLE)
    problem = choice(4, 64, 64).problem
    assert select(installed(), "geqrf", problem, "is sparse").winner == "torch"


UNUSABLE = {
    "empty": ("", "damaged"),
    "cut short": (SAMPLE[:300], "damaged"),
    "a list": ("[]", "damaged"),
    "a field lost": (SAMPLE.replace('"dtype"', '"type"'), "damaged"),
    "a bad shape": (SAMPLE.replace("[4, 32, 32]", '[4, "32", 0]'), "damaged.*no shape"),
    "a bad winner": (SAMPLE.replace('"winner": "torch"', '"winner": "x"'), "damaged.*no time"),
    "a huge time": (re.sub(r'("torch": )[\d.]+', rf"\g<1>{10**400}", SAMPLE), "damaged"),
    "a later format": ('{"version": 2}', "stale.*version 2"),
    "other software": (SAMPLE.replace("3.6.0", "3.5.0"), "stale: triton was 3.5.0 and is now 3.6"),
}


@pytest.mark.parametrize("fault", UNUSABLE)
def test_an_unusable_file_is_named_once_and_ignored(stored, path, fault):
    text, cause = UNUSABLE[fault]
    stored(text)
    with pytest.warns(registry.TuningWarning, match=f"{path} is {cause}"):
        assert choice(4, 32, 32).winner == "kernel"
    with warnings.catch_warnings(action="error"):
        assert registry.get("geqrf")(torch.eye(2)) == "kernel"


def test_a_new_plugin_makes_the_file_stale_until_it_is_tuned_again(rivals, offer):
    tune()
    offer("newcomer", op="qr")
    with pytest.warns(registry.TuningWarning, match="newcomer was absent and is now 1.0"):
        assert not installed().tuned.measurements
    forget()
    with warnings.catch_warnings(action="error"):
        tune("geqrf")
        assert installed().tuned.measurements
