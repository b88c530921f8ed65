"""Runs a plan on real tensors."""

import itertools
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from registry.launch.arguments import Matrices, Pointer
from registry.launch.compiler import compile_launches
from registry.launch.plan import Launch, Plan

Layout = tuple[tuple[int, ...], tuple[int, ...], torch.dtype]
"""A tensor's shape, strides and dtype."""

# The allocators of `torch.compile`'s own launchers take a third of the time of `torch.empty`.
_guards: Any = torch._C._dynamo.guards
_ALLOCATORS = {"cuda": _guards._empty_strided_cuda, "cpu": _guards._empty_strided_cpu}

# While one thread loads a kernel, Triton shows it to the others as loaded already.
_LOADING = threading.Lock()


class _Step(NamedTuple):
    """A launch that lacks only its stream and addresses."""

    run: Any
    programs: int
    arguments: list[Any]
    """What Triton's launcher takes after the stream."""
    pointers: list[tuple[int, int, int, tuple[int, ...] | None]]
    """Position in `arguments`, buffer, byte offset, and the rest of the `Matrices` if it is one."""


class Replay:
    """A plan, compiled for one device. It keeps no state between calls, so threads can share it."""

    def __init__(self, plan: Plan, device: torch.device, results: Sequence[Layout] = ()) -> None:
        """`results` are the last of the plan's tensors. Each call allocates and returns them."""
        self._index, self._allocate = device.index, _ALLOCATORS[device.type]
        self._workspace_bytes, self._results = plan.workspace_bytes, results
        self._interpreted = plan.launches if plan.hardware.interpreted else None
        if self._interpreted is None:
            kernels = compile_launches(plan.launches, plan.hardware.capability, device.index)
            with _LOADING, torch.cuda.device(device):
                self._steps = list(map(_step, plan.launches, kernels))

    def __call__(self, *tensors: torch.Tensor) -> list[torch.Tensor]:
        """Launches on the current stream, with a tensor for each other call of `Plan.tensor`."""
        index = self._index
        if index is not None and torch._C._cuda_getDevice() != index:
            with torch.cuda.device(index):
                return self(*tensors)
        results = list(itertools.starmap(self._allocate, self._results))
        if self._interpreted is not None:
            self._interpret(self._interpreted, (*tensors, *results))
            return results
        addresses = [0, *map(torch.Tensor.data_ptr, (*tensors, *results))]
        if self._workspace_bytes:
            workspace = self._workspace()
            addresses[0] = workspace.data_ptr()
        # The public `current_stream` takes longer than a launch.
        stream = torch._C._cuda_getCurrentRawStream(index)
        for run, programs, template, pointers in self._steps:
            arguments = template.copy()
            for position, buffer, offset, rest in pointers:
                address = addresses[buffer] + offset
                arguments[position] = (address, *rest) if rest else address
            run(programs, 1, 1, stream, *arguments)
        return results

    def _workspace(self) -> torch.Tensor:
        return self._allocate((self._workspace_bytes,), (1,), torch.uint8)

    def _interpret(self, launches: list[Launch], tensors: tuple[torch.Tensor, ...]) -> None:
        # All ones is NaN in every float type, which exposes a read of unwritten workspace.
        buffers = [self._workspace().fill_(0xFF), *tensors]

        def resolve(argument: Any) -> Any:
            if isinstance(argument, Matrices):
                return argument._replace(data=resolve(argument.data))
            if not isinstance(argument, Pointer):
                return argument
            buffer = buffers[argument.buffer]
            start = buffer.storage_offset() * buffer.itemsize + argument.byte_offset
            view = torch.empty(0, dtype=argument.dtype, device=buffer.device)
            return view.set_(buffer.untyped_storage(), start // view.itemsize, (1,), (1,))

        for launch in launches:
            launch.kernel[launch.programs,](*map(resolve, launch.arguments))


def _step(launch: Launch, kernel: Any) -> _Step:
    run = kernel.run  # Loads the binary, which sets `function`.
    no_hooks = (None, None, None)
    arguments = [kernel.function, kernel.packed_metadata, *no_hooks, *launch.arguments]
    pointers: list[tuple[int, int, int, tuple[int, ...] | None]] = []
    for position, argument in enumerate(arguments):
        data, rest = (
            (argument.data, argument[1:]) if type(argument) is Matrices else (argument, None)
        )
        if isinstance(data, Pointer):
            pointers.append((position, data.buffer, data.byte_offset, rest))
    return _Step(run, launch.programs, arguments, pointers)
