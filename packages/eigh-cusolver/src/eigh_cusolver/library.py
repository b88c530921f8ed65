"""`cusolverDnXsyevBatched`, from the cuSOLVER that torch ships."""

import ctypes
import functools
import threading
import weakref
from collections import defaultdict
from ctypes import byref, c_int64, c_size_t, c_void_p
from typing import Any

import torch
from cuda.pathfinder import load_nvidia_dynamic_lib
from torch import Tensor

_DATA_TYPES = {torch.float32: 0, torch.float64: 1, torch.complex64: 4, torch.complex128: 5}
_LOWER = 0


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL(load_nvidia_dynamic_lib("cusolver").abs_path)


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(_library(), name)(*arguments):
        raise RuntimeError(f"{name} failed with cuSOLVER status {status}")


class _Handle:
    """cuSOLVER's state for the current device."""

    def __init__(self) -> None:
        self.handle, self.parameters = c_void_p(), c_void_p()
        _call("cusolverDnCreate", byref(self.handle))
        weakref.finalize(self, _call, "cusolverDnDestroy", self.handle)
        _call("cusolverDnCreateParams", byref(self.parameters))
        weakref.finalize(self, _call, "cusolverDnDestroyParams", self.parameters)


class _Handles(threading.local):
    """A handle holds its stream, so threads cannot share one."""

    def __init__(self) -> None:
        self.by_device: dict[torch.device, _Handle] = defaultdict(_Handle)


_handles = _Handles()


def _arguments(a: Tensor, values: Tensor, vectors: bool) -> tuple[Any, ...]:
    own, n, kind = _handles.by_device[a.device], c_int64(a.shape[-1]), _DATA_TYPES[a.dtype]
    _call("cusolverDnSetStream", own.handle, c_void_p(torch.cuda.current_stream().cuda_stream))
    problem = (int(vectors), _LOWER, n, kind, c_void_p(a.data_ptr()), n)
    results = (_DATA_TYPES[values.dtype], c_void_p(values.data_ptr()), kind)
    return (own.handle, own.parameters, *problem, *results)


@functools.lru_cache(256)
def workspace_bytes(
    shape: tuple[int, ...], dtype: torch.dtype, device: torch.device, vectors: bool
) -> tuple[int, int]:
    """What `solve_in_place` needs on the device and on the host."""
    a = torch.empty(1, dtype=dtype, device=device).expand(shape)
    on_device, on_host = c_size_t(), c_size_t()
    with torch.cuda.device(device):
        _call(
            "cusolverDnXsyevBatched_bufferSize",
            *_arguments(a, a.real, vectors),
            *(byref(on_device), byref(on_host), c_int64(len(a))),
        )
    return on_device.value, on_host.value


def solve_in_place(a: Tensor, values: Tensor, info: Tensor, vectors: bool) -> None:
    """Reads the lower triangles of the dense, column-major `a`, and leaves eigenvectors there."""
    device_bytes, host_bytes = workspace_bytes(a.shape, a.dtype, a.device, vectors)
    on_device = torch.empty(device_bytes, dtype=torch.uint8, device=a.device)
    on_host = ctypes.create_string_buffer(host_bytes)
    with torch.cuda.device(a.device):
        _call(
            "cusolverDnXsyevBatched",
            *_arguments(a, values, vectors),
            *(c_void_p(on_device.data_ptr()), c_size_t(device_bytes)),
            *(on_host, c_size_t(host_bytes)),
            *(c_void_p(info.data_ptr()), c_int64(len(a))),
        )
        if host_bytes:
            torch.cuda.current_stream().synchronize()  # The host buffer must outlive the work.
