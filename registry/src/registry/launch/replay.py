"""Runs a plan on real tensors."""

import itertools
import threading
from collections.abc import Sequence
from typing import Any

import torch

from registry.launch import driver
from registry.launch.arguments import Matrices, Pointer
from registry.launch.compiler import compile_launches
from registry.launch.plan import Launch, Plan

Layout = tuple[tuple[int, ...], tuple[int, ...], torch.dtype]
"""A tensor's shape, strides and dtype."""

# The allocators of `torch.compile`'s own launchers take a third of the time of `torch.empty`.
_guards: Any = torch._C._dynamo.guards
_ALLOCATORS = {"cuda": _guards._empty_strided_cuda, "cpu": _guards._empty_strided_cpu}


class Replay:
    """A plan, compiled for one device. Threads can share it."""

    def __init__(self, plan: Plan, device: torch.device, results: Sequence[Layout] = ()) -> None:
        """`results` are the last of the plan's tensors. Each call allocates and returns them."""
        self._index, self._allocate = device.index, _ALLOCATORS[device.type]
        self._workspace_bytes, self._results = plan.workspace_bytes, results
        self._interpreted = plan.launches if plan.hardware.interpreted else None
        if self._interpreted is None:
            kernels = compile_launches(plan.launches, plan.hardware.capability)
            with torch.cuda.device(device):
                pairs = zip(plan.launches, kernels, strict=True)
                packed = [driver.pack(launch, kernel, device.index) for launch, kernel in pairs]
            # Each fork's earlier, background and urgent launches; then the rest.
            self._forks, done = [], 0
            for background, urgent in plan.forks:
                cuts = done, background.start, urgent.start, urgent.stop
                self._forks.append([packed[a:b] for a, b in itertools.pairwise(cuts)])
                done = urgent.stop
            self._rest = packed[done:]
            # A call writes its addresses into the packed launches.
            self._lock = threading.Lock()

    def __call__(self, *tensors: torch.Tensor) -> list[torch.Tensor]:
        """Launches on the current stream, with a tensor for each other call of `Plan.tensor`."""
        index = self._index
        if index is not None and torch._C._cuda_getDevice() != index:
            with torch.cuda.device(index):
                return self(*tensors)
        # For so few, plain loops take a microsecond less than `map`.
        results, addresses = [], [0]
        for x in tensors:
            addresses.append(x.data_ptr())
        for shape, strides, dtype in self._results:
            results.append(x := self._allocate(shape, strides, dtype))
            addresses.append(x.data_ptr())
        if self._interpreted is not None:
            self._interpret(self._interpreted, (*tensors, *results))
            return results
        if self._workspace_bytes:
            workspace = self._workspace()
            addresses[0] = workspace.data_ptr()
        # The public `current_stream` takes longer than a launch.
        stream = torch._C._cuda_getCurrentRawStream(index)
        driver.bind_thread(index)
        with self._lock:
            for before, background, urgent in self._forks:
                side, event = driver.side_stream(index, stream)
                _submit(before, addresses, stream)
                driver.wait(side, stream, event)
                try:
                    _submit(background, addresses, side)
                    _submit(urgent, addresses, stream)
                finally:
                    # After Ctrl-C too: the allocator reuses the workspace in this stream's order.
                    driver.wait(stream, side, event)
            _submit(self._rest, addresses, stream)
        return results

    def _workspace(self) -> torch.Tensor:
        return self._allocate((self._workspace_bytes,), (1,), torch.uint8)

    def _interpret(self, launches: list[Launch], tensors: tuple[torch.Tensor, ...]) -> None:
        # All ones is NaN in every float type, which exposes a read of unwritten workspace.
        buffers = [self._workspace().fill_(0xFF), *tensors]

        def resolve(argument: Any) -> Any:
            if isinstance(argument, Matrices):
                return argument._replace(data=resolve(argument.data))
            if type(argument) is tuple:
                return tuple(map(resolve, argument))
            if not isinstance(argument, Pointer):
                return argument
            buffer = buffers[argument.buffer]
            start = buffer.storage_offset() * buffer.itemsize + argument.byte_offset
            view = torch.empty(0, dtype=argument.dtype, device=buffer.device)
            return view.set_(buffer.untyped_storage(), start // view.itemsize, (1,), (1,))

        for launch in launches:
            launch.kernel[launch.programs,](*map(resolve, launch.arguments))


def _submit(launches: list[driver.Packed], addresses: list[int], stream: int | None) -> None:
    for submit, config, slots, _ in launches:
        for slot, buffer, offset in slots:
            slot.value = addresses[buffer] + offset
        config.stream = stream
        if status := submit():
            driver.check(status)
