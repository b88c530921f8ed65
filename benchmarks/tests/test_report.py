import json
import re
import shutil
from pathlib import Path

import pytest

from benchmarks.report.__main__ import CHART, PAGES, main
from benchmarks.report.markdown import places
from benchmarks.report.tables import WRITERS

ROOT = Path(__file__).parents[2]


def entry(module, test, ms, extra_info=None, **parameters):
    name = f"test_{test}[{'-'.join(map(str, parameters.values()))}]".removesuffix("[]")
    return {
        "name": name,
        "fullname": f"benchmarks/test_{module}.py::{name}",
        "params": parameters or None,
        "stats": {"median": ms / 1000},
        "extra_info": extra_info or {},
    }


def peers(**ms):
    return {"peer_ms": ms}


# An entry for each place, and a line that it gives.
EXPECTED = [
    (entry("geqrf", "gaussian", 4, peers(torch=1000), row="640x512x512"), "| 250 | 3.00 |"),
    (entry("geqrf", "fast", 3, row="640x512x512"), "| `640x512x512` | 4.00 | 1000 |"),
    (entry("geqrf", "gaussian", 7, peers(torch=21), row="1x4096x4096"), "| 21.0 | 3.0 | |"),
    (entry("geqrf", "hard", 5, peers(gaussian=4), kind="ones", row="2x9x9"), "| `2x9x9` | 1.25 |"),
    (
        entry("forming_q", "qr", 1, peers(torch=30), row="12x768x768"),
        "`qr`, 12 of 768 x 768 | 1.00",
    ),
    (entry("small_eigh", "eigh", 0.1, peers(cusolver=2), row="1000000x3"), "jacobi | 0.100 | 2.00"),
    (entry("large_eigh", "eigh", 30, peers(cusolver=90), row="640x512"), "twostage | 30.0 | 90.0"),
    (entry("large_eigh", "eigh", 40, peers(cusolver=80), row="1x4096"), "1 of 4096 x 4096 | 40.0"),
    (entry("large_eigh", "hard", 9, peers(gaussian=10), kind="mixed", row="6x9"), "9` | 0.90 |"),
    (entry("large_eigh", "fast", 20, peers(full=30), row="8x9"), "| `8x9` | 20.0 | 30.0 | 1.5 |"),
    (entry("large_eigh", "top_16_of_640x512", 10, peers(all=30)), "| `640x512` | 10.0 | 30.0 |"),
    (entry("large_eigh", "stages", 9, {"stage_ms": {"chase": 2}}, row="8x9"), "| chase | 2.00 |"),
    (entry("guards", "eigh", 2, peers(cusolver=1), row="c64 8x9"), "8x9` | 2.00 | 1.00 | 0.5 |"),
    (
        entry("resampling", "backward", 2, peers(torch=4, copy=1), row="upsample 8x9"),
        "| `upsample_grad 8x9` | 2.00 | 4.00 | | 50% |",
    ),
    (
        entry("whole_programs", "all_sizes_differ", 2, peers(torch_loop=8, get_loop=3), op="qr"),
        "| `qr`, all sizes differ | 2.00 | 3.00 | 8.00 | 4.0 |",
    ),
    (entry("whole_programs", "call_overhead", 0.012, op="qr", way="get"), "| `qr` | 12.0 |"),
    (entry("dispatch", "cached_selection", 0.0077, op="geqrf"), "costs 7.7 microseconds"),
]


def pages(root):
    return "".join((root / page).read_text() for page in PAGES)


def prose(text):
    return re.sub(r"<!-- report: .*?<!-- end -->", "", text, flags=re.DOTALL)


@pytest.fixture
def report(tmp_path):
    """Runs the command on a copy of the pages, with a file for each list of entries."""
    (tmp_path / "docs").mkdir()
    for page in PAGES:
        shutil.copy(ROOT / page, tmp_path / page)

    def run(*runs):
        files = [tmp_path / f"{index}.json" for index in range(len(runs))]
        for file, entries in zip(files, runs, strict=True):
            file.write_text(json.dumps({"benchmarks": entries}))
        main([*map(str, files), "--root", str(tmp_path)])
        return pages(tmp_path)

    return run


def test_the_pages_have_one_place_for_each_writer():
    assert sorted(places(pages(ROOT))) == sorted([*WRITERS, "chart"])


def test_every_place_is_written_and_the_prose_is_kept(report, tmp_path, capsys):
    pytest.importorskip("matplotlib")
    written = report([each for each, _ in EXPECTED])
    assert [line for _, line in EXPECTED if line not in written] == []
    assert "kept" not in capsys.readouterr().out
    assert prose(written) == prose(pages(ROOT))
    assert f"]({CHART})" in written
    assert "eigh over cuSOLVER, one matrix" in (tmp_path / CHART).read_text()


def test_later_files_win_and_keep_the_order_of_rows(report):
    def qr(row, ms):
        return entry("forming_q", "qr", ms, peers(torch=8), row=row)

    written = report([qr("1x2x2", 1), qr("1x3x3", 2)], [qr("1x2x2", 4)])
    assert "| `qr 1x2x2` | 4.00 | 8.00 | 2.0 |\n| `qr 1x3x3` | 2.00 | 8.00 | 4.0 |\n\n" in written


def test_without_results_nothing_changes(report, tmp_path):
    assert report([]) == pages(ROOT)
    assert not (tmp_path / CHART).exists()


def test_a_missing_file_is_refused(tmp_path):
    with pytest.raises(SystemExit, match="2"):
        main([str(tmp_path / "none.json")])
