"""`cusolverDnXsyevBatched`, from the cuSOLVER that torch ships."""

import ctypes
import functools
import threading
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


class _Handles(threading.local):
    """A handle holds its stream, so threads cannot share one."""

    def __init__(self) -> None:
        self.by_device: dict[torch.device, tuple[c_void_p, c_void_p]] = {}

    def on_current_stream(self, device: torch.device) -> tuple[c_void_p, c_void_p]:
        if device not in self.by_device:
            handle, parameters = c_void_p(), c_void_p()
            _call("cusolverDnCreate", byref(handle))
            _call("cusolverDnCreateParams", byref(parameters))
            self.by_device[device] = handle, parameters
        handle, parameters = self.by_device[device]
        _call(
            "cusolverDnSetStream", handle, c_void_p(torch.cuda.current_stream(device).cuda_stream)
        )
        return handle, parameters

    def __del__(self) -> None:
        for handle, parameters in self.by_device.values():
            _call("cusolverDnDestroyParams", parameters)
            _call("cusolverDnDestroy", handle)


_handles = _Handles()


def _arguments(a: Tensor, values: Tensor, vectors: bool) -> tuple[Any, ...]:
    n, kind = c_int64(a.shape[-1]), _DATA_TYPES[a.dtype]
    problem = (int(vectors), _LOWER, n, kind, c_void_p(a.data_ptr()), n)
    results = (_DATA_TYPES[values.dtype], c_void_p(values.data_ptr()), kind)
    return (*_handles.on_current_stream(a.device), *problem, *results)


def workspace_bytes(a: Tensor, values: Tensor, vectors: bool) -> tuple[int, int]:
    """What `solve_in_place` needs on the device and on the host."""
    device, host = c_size_t(), c_size_t()
    with torch.cuda.device(a.device):
        _call(
            "cusolverDnXsyevBatched_bufferSize",
            *_arguments(a, values, vectors),
            *(byref(device), byref(host), c_int64(len(a))),
        )
    return device.value, host.value


def solve_in_place(a: Tensor, values: Tensor, info: Tensor, vectors: bool) -> None:
    """Reads the lower triangles of the dense, column-major `a`, and leaves eigenvectors there."""
    device_bytes, host_bytes = workspace_bytes(a, values, vectors)
    on_device = torch.empty(device_bytes, dtype=torch.uint8, device=a.device)
    on_host = ctypes.create_string_buffer(host_bytes)
    with torch.cuda.device(a.device):
        _call(
            "cusolverDnXsyevBatched",
            *_arguments(a, values, vectors),
            *(
                c_void_p(on_device.data_ptr()),
                c_size_t(device_bytes),
                on_host,
                c_size_t(host_bytes),
            ),
            *(c_void_p(info.data_ptr()), c_int64(len(a))),
        )
        if host_bytes:
            torch.cuda.current_stream().synchronize()  # The host buffer must outlive the work.
