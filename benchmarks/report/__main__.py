"""python -m benchmarks.report: writes benchmark results into the README and the manual."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from benchmarks.report import chart
from benchmarks.report.markdown import fill, places
from benchmarks.report.results import Results
from benchmarks.report.tables import WRITERS

PAGES = ("README.md", "docs/benchmarks.md")
CHART = "docs/speed-up.svg"


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.report")
    parser.add_argument("files", nargs="+", type=Path, help="from --benchmark-json; later ones win")
    parser.add_argument("--root", type=Path, default=Path(__file__).parents[2], help="the checkout")
    options = parser.parse_args(arguments)
    try:
        results = Results(options.files)
    except (OSError, ValueError, KeyError) as error:
        parser.error(f"cannot read the results of --benchmark-json: {error!r}")
    texts = {place: write(results) for place, write in WRITERS.items()}
    if series := chart.series(results):
        chart.draw(series, options.root / CHART)
        texts["chart"] = f"![Speed-up against matrix size]({CHART})"
    for name in PAGES:
        page = (options.root / name).read_text()
        (options.root / name).write_text(fill(page, texts))
        for place in places(page):
            print(f"{name}: {place}: {'written' if texts.get(place) else 'no results, so kept'}")


if __name__ == "__main__":
    main()
