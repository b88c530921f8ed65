"""The examples run, and what they print is right."""

import re
import runpy
from pathlib import Path

EXAMPLES = Path(__file__).parent.parent / "examples"


def output_of(example, arguments, capsys):
    runpy.run_path(str(EXAMPLES / example))["main"](arguments)
    return capsys.readouterr().out


def test_soap_refresh(capsys):
    output = output_of("soap_refresh.py", ["--layers", "1"], capsys)
    rows = re.findall(r"^(\w+) +foreach .* ms +(\S+) +(\S+)$", output, re.MULTILINE)
    assert [op for op, *_ in rows] == ["eigh", "qr"]
    assert all(float(ratio) < 4 for _, *ratios in rows for ratio in ratios)


def test_point_normals(device, capsys):
    on_gpu = device.type == "cuda"
    output = output_of("point_normals.py", [] if on_gpu else ["--side", "100"], capsys)
    assert ("1,000,000 normals" in output and "by eigh-jacobi" in output) == on_gpu
    median, worst = map(float, re.search(r"median (\S+), worst (\S+)", output).groups())
    assert median < 1
    assert worst < 3
