"""The launches and workspace of one call, as data. Making a plan needs no GPU."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
import triton

from registry.hardware import Hardware
from registry.launch.arguments import Matrices, Pointer

WORKSPACE = 0
"""The workspace's index among a plan's buffers. The caller's tensors follow it."""

_CACHE_LINE = 128
_COMPILER_OPTIONS = ("num_warps", "num_stages", "maxnreg", "launch_cooperative_grid")


class Launch(NamedTuple):
    kernel: Any
    programs: int
    arguments: tuple[Any, ...]
    options: tuple[tuple[str, Any], ...]
    chained: bool = False
    """It may start while the previous launch is finishing."""
    urgent: bool = False
    """Its programs get free SMs before those of the side stream."""


class Fork(NamedTuple):
    """Two ranges of a plan's launches, one after the other, that may run at the same time."""

    background: range
    urgent: range


class Plan:
    """Collects launches. They run in order, except where `concurrently` says otherwise."""

    def __init__(self, hardware: Hardware) -> None:
        self.hardware = hardware
        self.launches: list[Launch] = []
        self.forks: list[Fork] = []
        self.workspace_bytes = 0
        self._bytes_in_use = 0
        self._tensors = 0
        self._branch: str | None = None

    def tensor(self, dtype: torch.dtype, *, aligned: bool = True) -> Pointer:
        """Stands for the next tensor that the plan is run on."""
        self._tensors += 1
        return Pointer(WORKSPACE + self._tensors, 0, dtype, aligned)

    def allocate(self, dtype: torch.dtype, batch: int, rows: int, columns: int) -> Matrices:
        """Uninitialised column-major matrices, valid until the enclosing `scope` ends."""
        data = Pointer(WORKSPACE, self._bytes_in_use, dtype)
        size = batch * rows * columns * dtype.itemsize
        self._bytes_in_use += triton.cdiv(size, _CACHE_LINE) * _CACHE_LINE
        self.workspace_bytes = max(self.workspace_bytes, self._bytes_in_use)
        return Matrices.column_major(data, batch, rows, columns)

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Lets later launches reuse what is allocated inside."""
        bytes_in_use = self._bytes_in_use
        yield
        self._bytes_in_use = bytes_in_use

    def concurrently(self, urgent: Callable[[], object], background: Callable[[], object]) -> None:
        """Adds the launches of both functions, to run side by side. Later ones wait for both.

        Neither may touch what the other writes, nor call this again.
        """
        if self._branch:
            raise RuntimeError("a plan has one side stream, so `concurrently` does not nest")
        start, earlier_peak = len(self.launches), self.workspace_bytes
        with self.scope():
            self._branch, self.workspace_bytes = "background", self._bytes_in_use
            background()
            middle = len(self.launches)
            self._branch, self._bytes_in_use = "urgent", self.workspace_bytes
            urgent()
        self._branch, self.workspace_bytes = None, max(self.workspace_bytes, earlier_peak)
        if start < middle < len(self.launches):
            self.forks.append(Fork(range(start, middle), range(middle, len(self.launches))))

    def launch(self, kernel: Any, programs: int, *arguments: Any, **named: Any) -> None:
        """Adds `kernel[(programs,)](*arguments, **named)`.

        A kernel with a `CHAINED` parameter must begin with `follow_previous(CHAINED)`. The plan
        sets it where the GPU can start a launch while the previous one is finishing.
        """
        options = {name: named.pop(name) for name in _COMPILER_OPTIONS if name in named}
        chained = False
        if "CHAINED" in kernel.arg_names:
            named["CHAINED"] = self.hardware.capability >= 90 and not self.hardware.interpreted
            # A background launch that started early would sit on SMs that urgent ones can use.
            chained = named["CHAINED"] and self._branch != "background"
        arguments += tuple(named.pop(name) for name in kernel.arg_names[len(arguments) :])
        if named:
            raise TypeError(f"{kernel.__name__} has no parameter {', '.join(named)}")
        if programs:
            settings = tuple(options.items()), chained, self._branch == "urgent"
            self.launches.append(Launch(kernel, programs, arguments, *settings))
