import pytest

from benchmarks.sweep.__main__ import main
from benchmarks.sweep.workers import Failure, run_each

HANG = "__import__('signal').pause()"


def test_an_exception_or_a_crash_costs_one_task():
    tasks = ["1 / 0", "__import__('os')._exit(1)", "6 * 7"]
    results = [result for _, result in run_each(eval, tasks, seconds=600, patience=300)]
    assert results == [
        Failure("ZeroDivisionError: division by zero"),
        Failure("the process died"),
        42,
    ]


def test_a_hang_fails_but_what_the_time_limit_cuts_off_does_not():
    hung = list(run_each(eval, [HANG], seconds=600, patience=0.1))
    assert hung == [(HANG, Failure("no answer in 0.1 s"))]
    assert list(run_each(eval, [HANG, "1"], seconds=0.1, patience=600)) == []


def test_the_sweep_goes_on_after_a_failing_problem(capsys):
    status = main(["--problem", "eigh f32 1x3x4", "--problem", "qr f32 2x5x5 layout=padded"])
    printed = capsys.readouterr().out
    assert status == 1
    assert "eigh f32 1x3x4 | FAILED" in printed
    assert "FAIL every result is right: 1 of 2" in printed
    assert "override: nothing is over 10% slower" in printed


@pytest.mark.parametrize(
    "arguments", [["lu"], ["--ways", "jit"], ["--problem", "qr f33 1x2x2"], ["--problem", "qr"]]
)
def test_bad_arguments_are_refused(arguments):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
