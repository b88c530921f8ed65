"""Times whole calls as a user meets them: from an idle GPU, with a cold L2 cache."""

import statistics
import time
from collections.abc import Callable

import torch

_FLUSH_BYTES = 256 * 2**20
_BUDGET_SECONDS = 0.1


class Stopwatch:
    """Times calls between CUDA events or, without a GPU, by the host's clock."""

    def __init__(self) -> None:
        self._on_gpu = torch.cuda.is_available()
        if self._on_gpu:
            self._cache_filler = torch.empty(_FLUSH_BYTES, dtype=torch.uint8, device="cuda")
            self._events = [torch.cuda.Event(enable_timing=True) for _ in range(2)]

    def seconds(self, function: Callable[[], object]) -> float:
        """The time of one call."""
        if not self._on_gpu:
            started = time.perf_counter()
            function()
            return time.perf_counter() - started
        start, end = self._events
        stream = torch.cuda.current_stream()
        self._cache_filler.zero_()
        # Without this wait the call's host overhead would hide behind the flush.
        stream.synchronize()
        start.record(stream)
        function()
        end.record(stream)
        end.synchronize()
        return float(start.elapsed_time(end)) / 1000

    def warm_up(self, function: Callable[[], object]) -> int:
        """Gets compilation out of the way, and returns how many rounds are worth timing."""
        function()
        seconds = self.seconds(function)
        return min(max(int(_BUDGET_SECONDS / seconds), 5 if seconds < 0.25 else 1), 200)


def median_ms(function: Callable[[], object]) -> float:
    """The median time of `function()`, in milliseconds."""
    stopwatch = Stopwatch()
    rounds = stopwatch.warm_up(function)
    return 1000 * statistics.median(stopwatch.seconds(function) for _ in range(rounds))
