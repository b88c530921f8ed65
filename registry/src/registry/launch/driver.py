"""Loads and launches compiled kernels through the CUDA driver.

Triton's launcher parses every argument on every call, which takes longer than many of our kernels
run. Here a launch's parameters are packed once, and a call changes only addresses and the stream.
"""

import ctypes
import functools
import threading
from collections.abc import Callable
from ctypes import POINTER, Structure, byref, c_int, c_uint, c_uint64, c_void_p
from typing import Any, NamedTuple

from registry.launch.arguments import Pointer
from registry.launch.compiler import runtime_arguments
from registry.launch.plan import Launch

# From cuda.h.
_COOPERATIVE, _PROGRAMMATIC_SERIALIZATION, _PRIORITY = 2, 6, 8
_MAX_DYNAMIC_SHARED_BYTES = 8
_NON_BLOCKING, _DISABLE_TIMING = 1, 2

_NUMBERS = {"i32": ctypes.c_int32, "i64": ctypes.c_int64, "fp32": ctypes.c_float}
_SCRATCH_POINTERS = 2
"""Triton appends these to each kernel's parameters. They serve features that plans do not offer."""

_thread = threading.local()
_event_lock = threading.Lock()


class _Attribute(Structure):
    _fields_ = (("id", c_int), ("padding", c_int), ("value", c_int * 16))


class _Config(Structure):
    _fields_ = (
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("shared_bytes", c_uint),
        ("stream", c_void_p),
        ("attributes", POINTER(_Attribute)),
        ("attribute_count", c_uint),
    )


class Packed(NamedTuple):
    """A launch that lacks only its addresses and `config.stream`."""

    submit: Callable[[], int]
    """Returns the driver's status."""
    config: Any
    slots: list[tuple[c_uint64, int, int]]
    """Each pointer parameter, with its buffer and byte offset."""
    values: list[Any]
    """Keeps the parameters alive."""


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def check(status: int) -> None:
    if status:
        message = ctypes.c_char_p()
        _library().cuGetErrorString(status, byref(message))
        raise RuntimeError(f"CUDA error {status}: {(message.value or b'unknown').decode()}")


def _create(function: str, *arguments: Any) -> c_void_p:
    handle = c_void_p()
    check(getattr(_library(), function)(byref(handle), *arguments))
    return handle


def bind_thread(device: int) -> None:
    """A thread has no context until it calls CUDA's runtime, which a cached allocation skips."""
    if not _thread.__dict__:
        if not _create("cuCtxGetCurrent"):
            check(_library().cuCtxSetCurrent(_create("cuDevicePrimaryCtxRetain", device)))
        _thread.bound = True


@functools.cache
def _load(kernel: Any, device: int) -> c_void_p:
    module = _create("cuModuleLoadData", kernel.asm["cubin"])
    function = _create("cuModuleGetFunction", module, kernel.metadata.name.encode())
    shared_bytes = kernel.metadata.shared
    check(_library().cuFuncSetAttribute(function, _MAX_DYNAMIC_SHARED_BYTES, shared_bytes))
    return function


def pack(launch: Launch, kernel: Any, device: int) -> Packed:
    """`kernel` is the launch's `CompiledKernel`, and `device` the current one."""
    bind_thread(device)
    values: list[Any] = []
    slots = []
    for kind, argument in runtime_arguments(launch):
        if isinstance(argument, Pointer):
            values.append(c_uint64())
            slots.append((values[-1], argument.buffer, argument.byte_offset))
        else:
            values.append(_NUMBERS[kind](argument))
    values += [c_uint64()] * _SCRATCH_POINTERS
    parameters = (c_void_p * len(values))(*map(ctypes.addressof, values))

    metadata = kernel.metadata
    settings = {
        _COOPERATIVE: int(metadata.launch_cooperative_grid),
        _PROGRAMMATIC_SERIALIZATION: int(launch.chained),
        _PRIORITY: -1 if launch.urgent else 0,
    }
    chosen = [_Attribute(name, 0, (value,)) for name, value in settings.items() if value]
    shape = (launch.programs, 1, 1), (32 * metadata.num_warps, 1, 1), metadata.shared
    config = _Config(*shape, None, (_Attribute * len(chosen))(*chosen), len(chosen))
    submit = functools.partial(
        _library().cuLaunchKernelEx, byref(config), _load(kernel, device), parameters, None
    )
    return Packed(submit, config, slots, values)


@functools.cache
def side_stream(device: int, stream: int) -> tuple[int | None, c_void_p]:
    """A stream that works beside `stream` alone, and an event with which the two meet.

    One from torch's pool could also be a user's, and be drawn into another stream's graph capture.
    """
    return _create("cuStreamCreate", _NON_BLOCKING).value, _create("cuEventCreate", _DISABLE_TIMING)


def wait(stream: int | None, other: int | None, event: c_void_p) -> None:
    """Holds `stream` until `other` has finished what it has been given so far."""
    # Threads on one stream share its event, and a wait heeds only the latest record.
    with _event_lock:
        check(_library().cuEventRecord(event, c_void_p(other)))
        check(_library().cuStreamWaitEvent(c_void_p(stream), event, 0))
