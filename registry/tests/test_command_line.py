import pytest
import torch

import registry
from registry.__main__ import main


def test_list_shows_implementations_and_failures(install, offer, capsys):
    offer("working")
    install("broken", "import absent")
    main(["list"])
    output = capsys.readouterr().out
    assert "geqrf: working, torch" in output
    assert "broken failed to load: ModuleNotFoundError" in output


def test_explain_allocates_nothing_for_a_huge_shape(offer, capsys):
    offer("working", "lambda p: 'no doubles' if p.dtype == torch.float64 else None")
    main(["explain", "geqrf", "1000000x4096x4096", "--dtype", "float64"])
    output = capsys.readouterr().out
    assert "float64 1000000x4096x4096" in output
    assert "cannot run: no doubles" in output


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ("tril_ 4x4", "tril_ of float32 4x4"),
        ("ormqr 4x3 3 4x2", "ormqr of float32 4x3"),
        ("qr 4x3 --option mode=r --option precision=fast", "mode='r', precision='fast'"),
        ("upsample_nearest2d 1x1x4x4 --option size=8,6", "output=(1, 1, 8, 6)"),
    ],
)
def test_explain_takes_any_ops_arguments(arguments, problem, capsys):
    main(["explain", *arguments.split()])
    assert problem in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("explain gerqf 4x4", "Did you mean 'geqrf'"),
        ("explain geqrf 4", "at least 2 dimensions"),
        ("explain geqrf 4by4", "expected sizes"),
        ("explain geqrf 4x4 --dtype real", "expected a dtype"),
        ("explain qr 4x4 --option r", "expected an option"),
        ("explain ormqr 4x4", "'tau' and 'other'"),
        ("explain upsample_nearest2d 1x1x4x4", "size and scale_factor"),
        ("list gerqf", "Did you mean 'geqrf'"),
    ],
)
def test_mistakes_get_a_message(arguments, cause, capsys):
    with pytest.raises(SystemExit) as stop:
        main(arguments.split())
    assert stop.value.code != 0
    assert cause in capsys.readouterr().err


def test_demo_says_what_ran(device, capsys):
    main(["demo"])
    output = capsys.readouterr().out
    winner = registry.explain("geqrf", torch.empty(48, 768, 768, device=device)).winner
    assert any(line.split()[:2] == [winner, "selected:"] for line in output.splitlines())
    assert ("No GPU was found" in output) == (device.type == "cpu")
    assert ("Speed-up" in output) == (winner != "torch")
    row = next(line for line in output.splitlines() if line.startswith("registry.get"))
    residual, orthogonality = map(float, row.split()[-2:])
    assert 0 < residual < 1
    assert 0 < orthogonality < 2
