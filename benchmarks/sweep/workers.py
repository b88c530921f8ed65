"""Runs tasks in other processes, so that a crash, a hang or a lost GPU context costs one task."""

import multiprocessing
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from queue import SimpleQueue
from typing import Any, NamedTuple, TypeVar

import torch

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_CACHED_BYTES = 2**31

# The server imports torch once and never starts CUDA, so a new worker is ready at once.
_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["torch"])


class Failure(NamedTuple):
    reason: str

    def __str__(self) -> str:
        return f"FAILED {self.reason}"


def describe_error(error: Exception) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())[:300]


def run_each(
    task: Callable[[Item], Result],
    items: Sequence[Item],
    *,
    seconds: float,
    patience: float,
    processes: int = 1,
) -> Iterator[tuple[Item, Result | Failure]]:
    """Yields in order what ends within `seconds`. A task that outlasts `patience` has failed."""
    deadline = time.monotonic() + seconds
    idle: SimpleQueue[_Worker] = SimpleQueue()
    workers = [_Worker(task, shares_gpu=processes > 1) for _ in range(processes)]
    for worker in workers:
        idle.put(worker)

    def run(item: Item) -> list[tuple[Item, Result | Failure]]:
        left = deadline - time.monotonic()
        if left <= 0:
            return []
        worker = idle.get()
        try:
            return [(item, worker.run(item, min(left, patience)))]
        except TimeoutError:
            return [] if left < patience else [(item, Failure(f"no answer in {patience:g} s"))]
        finally:
            idle.put(worker)

    try:
        with ThreadPoolExecutor(processes) as pool:
            for finished in pool.map(run, items):
                yield from finished
    finally:
        for worker in workers:
            worker.stop()


class _Worker:
    """A process that starts when it is needed, and again after it is lost."""

    def __init__(self, task: Callable[[Any], Any], shares_gpu: bool) -> None:
        self._arguments = task, shares_gpu
        self._process: BaseProcess | None = None

    def run(self, item: Any, seconds: float) -> Any:
        if self._process is None:
            self._pipe, far_end = _context.Pipe()
            process = _context.Process(target=_serve, args=(far_end, *self._arguments), daemon=True)
            process.start()
            far_end.close()
            self._process = process
        usable = False
        try:
            self._pipe.send(item)
            if not self._pipe.poll(seconds):
                raise TimeoutError
            result, usable = self._pipe.recv()
        except (EOFError, ConnectionError):
            result = Failure("the process died")
        finally:
            if not usable:
                self.stop()
        return result

    def stop(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.join()
            self._process = None


def _serve(pipe: Connection, task: Callable[[Any], Any], shares_gpu: bool) -> None:
    # torch warns of legal problems, such as the variance of one value.
    warnings.simplefilter("ignore", UserWarning)
    while True:
        item = pipe.recv()
        try:
            result = task(item)
        except Exception as error:
            result = Failure(describe_error(error))
        try:
            _settle(shares_gpu)
        except RuntimeError as error:
            # After an illegal access, every later CUDA call of this process fails.
            pipe.send((Failure(describe_error(error)), False))
            return
        pipe.send((result, True))


def _settle(shares_gpu: bool) -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
        if shares_gpu and torch.cuda.memory_reserved() > _MOST_CACHED_BYTES:
            torch.cuda.empty_cache()
