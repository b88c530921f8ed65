"""Reads what `pytest --benchmark-json` wrote."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple


class Result(NamedTuple):
    module: str
    """The benchmark's file and function, both without "test_"."""
    test: str
    parameters: dict[str, Any]
    ms: float
    peer_ms: dict[str, float]
    stage_ms: dict[str, float]

    @property
    def row(self) -> str:
        return self.parameters["row"]

    @property
    def sizes(self) -> list[int]:
        """Those of a row that ends in its shape, such as "f64 640x512"."""
        return [int(size) for size in self.row.split()[-1].split("x")]

    @property
    def peer(self) -> float:
        """The time of the only peer."""
        (ms,) = self.peer_ms.values()
        return ms


class Results:
    """Where files hold the same benchmark, the last one counts."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._results: dict[tuple[str, str], Result] = {}
        for path in paths:
            for entry in json.loads(path.read_text())["benchmarks"]:
                module = Path(entry["fullname"].partition("::")[0]).stem
                self._results[module, entry["name"]] = Result(
                    module.removeprefix("test_"),
                    entry["name"].partition("[")[0].removeprefix("test_"),
                    entry["params"] or {},
                    1000 * entry["stats"]["median"],
                    entry["extra_info"].get("peer_ms", {}),
                    entry["extra_info"].get("stage_ms", {}),
                )

    def of(self, module: str, *tests: str) -> list[Result]:
        """By test, and then in the order in which they first ran."""
        found = [result for result in self._results.values() if result.module == module]
        return [result for test in tests for result in found if result.test == test]

    def of_eigh(self, *tests: str) -> list[Result]:
        """Those of both our own solvers."""
        return self.of("small_eigh", *tests) + self.of("large_eigh", *tests)
