"""A pytest plugin: `pytest -p registry.testing.fixtures`.

Kernels run on the GPU if there is one, and otherwise in the interpreter. Tests marked `gpu` need
the former. Tests marked `compiles` need Triton's compiler, which `--no-interpreter` keeps.
"""

import functools
import os
from collections.abc import Callable
from typing import Any

import pytest
import torch

from registry.hardware import describe
from registry.testing.interpreter import interpret
from registry.testing.timing import Stopwatch, median_ms
from registry.tuning.storage import PATH_VARIABLE

_COMPARISONS = pytest.StashKey[list[tuple[str, float, dict[str, float]]]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--no-interpreter", action="store_true", help="do not interpret kernels")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "gpu: needs an NVIDIA GPU")
    config.addinivalue_line("markers", "compiles: needs Triton's compiler, but no GPU")
    config.stash[_COMPARISONS] = []
    # What a developer has tuned must not change what the tests select.
    os.environ[PATH_VARIABLE] = ""
    if not torch.cuda.is_available() and not config.getoption("--no-interpreter"):
        interpret()


def pytest_runtest_setup(item: pytest.Item) -> None:
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    if item.get_closest_marker("compiles") and describe(torch.device("cpu")).interpreted:
        pytest.skip("needs --no-interpreter")


def pytest_runtest_teardown(item: pytest.Item) -> None:
    # Parallel workers share the card.
    if item.get_closest_marker("gpu"):
        torch.cuda.empty_cache()


@pytest.fixture(scope="session")
def device() -> torch.device:
    """Where kernels run in this session."""
    return torch.device("cuda:0" if torch.cuda.is_available() else "cpu")


@pytest.fixture
def gpu_benchmark(request: pytest.FixtureRequest) -> Callable[..., None]:
    """`gpu_benchmark(ours, torch=theirs)` times calls with `Stopwatch`, and prints a comparison.

    pytest-benchmark gets the statistics of `ours`, with the peers' medians as `extra_info`. A
    test that also takes `benchmark` must name it after this fixture.
    """
    elapsed = 0.0

    def measured_time() -> float:
        return elapsed

    # pytest-benchmark reads this clock around each round. It advances only by what was measured.
    request.applymarker(pytest.mark.benchmark(timer=measured_time))
    benchmark = request.getfixturevalue("benchmark")
    stopwatch = Stopwatch()

    def timed(function: Callable[[], object]) -> None:
        nonlocal elapsed
        elapsed += stopwatch.seconds(function)

    def compare(function: Callable[[], object], **peers: Callable[[], object]) -> None:
        benchmark.pedantic(functools.partial(timed, function), rounds=stopwatch.warm_up(function))
        if benchmark.enabled:
            peer_ms = {name: median_ms(peer) for name, peer in peers.items()}
            benchmark.extra_info["peer_ms"] = peer_ms
            row = (request.node.name, 1000 * benchmark.stats["median"], peer_ms)
            request.config.stash[_COMPARISONS].append(row)

    return compare


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    if rows := config.stash[_COMPARISONS]:
        terminalreporter.section("median ms, beside the peers")
        width = max(len(name) for name, _, _ in rows)
        for name, ours, peers in rows:
            others = "".join(f"  {peer} {ms:9.3f} ({ms / ours:.1f}x)" for peer, ms in peers.items())
            terminalreporter.write_line(f"{name:<{width}} {ours:9.3f}{others}")
