"""`foreach(group=)` and DTensor, in real processes on gloo. The cases are in `rank_program.py`."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = Path(__file__).with_name("rank_program.py")
RANKS = 3


@pytest.mark.parametrize(
    ("device", "subjects"),
    [("cpu", "foreach|dtensor"), pytest.param("cuda", "foreach", marks=pytest.mark.gpu)],
)
def test_every_case_passes_on_every_rank(device, subjects, tmp_path):
    # One test, because starting the processes takes longer than all the cases.
    cases = re.findall(rf"^def ((?:{subjects})_\w+)", PROGRAM.read_text(), re.MULTILINE)
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    commands = [
        [sys.executable, PROGRAM, str(rank), str(RANKS), tmp_path, device, *cases]
        for rank in range(RANKS)
    ]
    processes = [subprocess.Popen(command, env=environment) for command in commands]
    try:
        codes = [process.wait(300) for process in processes]
    finally:
        for process in processes:
            process.kill()
    for rank in range(RANKS):
        outcomes = json.loads((tmp_path / f"{rank}.json").read_text())
        assert list(outcomes) == cases
        for case, outcome in outcomes.items():
            assert outcome == "passed", f"{case} on rank {rank}: {outcome}"
    assert cases
    assert codes == [0] * RANKS
