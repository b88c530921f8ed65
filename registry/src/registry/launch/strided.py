"""Strided tensors of any rank in a plan. `launch.indexing` is the kernel's side."""

import functools
import math
import struct
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
import triton.language as tl
from torch import Tensor

from registry.hardware import Hardware, describe
from registry.launch.arguments import VECTOR_BYTES, Pointer
from registry.launch.plan import Plan
from registry.launch.replay import Replay

_CACHED_LAYOUTS = 1024
# Leaves room for the lanes of a last tile that reach past the end.
_NARROW_LIMIT = 2**31 - 2**20
_WORDS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64, 16: torch.int64}


class Strided(NamedTuple):
    """A tensor that does not exist yet."""

    data: Pointer
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def numel(self) -> int:
        return math.prod(self.shape)

    @property
    def last_offset(self) -> int:
        return sum((size - 1) * step for size, step in zip(self.shape, self.strides, strict=True))

    @property
    def bits(self) -> Pointer:
        """The data as integers, for a copy that converts nothing. A complex128 is two of them."""
        return replace(self.data, dtype=_WORDS[self.data.dtype.itemsize])

    @property
    def numbers(self) -> Pointer:
        """The data, with bool read as uint8."""
        return replace(self.data, dtype=torch.uint8) if self.data.dtype == torch.bool else self.data

    def lanes(self, dim: int, *extents: int) -> int:
        """The widest aligned vector along `dim` that also divides each of `extents`."""
        if not self.data.aligned or self.strides[dim] != 1:
            return 1
        steps = [s for d, s in enumerate(self.strides) if d != dim and self.shape[d] > 1]
        return widest_vector(self.data.dtype, self.shape[dim], *steps, *extents)

    def in_vectors(self, dim: int, lanes: int) -> "Strided":
        """The same memory, with sizes and strides counted in vectors of `lanes` along `dim`."""
        shape, strides = list(self.shape), [stride // lanes for stride in self.strides]
        shape[dim], strides[dim] = shape[dim] // lanes, self.strides[dim]
        return Strided(self.data, tuple(shape), tuple(strides))


def widest_vector(dtype: torch.dtype, *extents: int) -> int:
    """The most entries in one access that divide every extent."""
    return math.gcd(VECTOR_BYTES // dtype.itemsize, *extents)


class Divisor(NamedTuple):
    """Division as a multiplication and a shift (Granlund and Montgomery, 1994)."""

    value: int
    multiplier: Any
    shift: Any


class Axis(NamedTuple):
    size: Divisor
    stride: int


Axes = tuple[Axis, ...]


class Indexing:
    """Builds a launch's index arguments: 32 bits wide where that reaches all of `tensors`."""

    def __init__(self, *tensors: Strided, words: int = 1) -> None:
        """The kernel addresses each entry as `words` units."""
        reach = words * max(max(x.numel, x.last_offset) for x in tensors)
        self.dtype = tl.int32 if reach < _NARROW_LIMIT else tl.int64

    def divisor(self, value: int) -> Divisor:
        bits, shift = self.dtype.primitive_bitwidth, (value - 1).bit_length()
        multiplier = 2**bits * (2**shift - value) // value + 1
        # Kernels take signed integers.
        return Divisor(value, multiplier - (multiplier >> (bits - 1) << bits), shift)

    def axes(self, x: Strided, dims: Iterable[int]) -> Axes:
        """For `offset_of`: these dimensions, slowest first, merged where their strides allow."""
        merged: list[tuple[int, int]] = []
        for size, stride in ((x.shape[dim], x.strides[dim]) for dim in dims if x.shape[dim] != 1):
            if merged and merged[-1][1] == size * stride:
                size *= merged.pop()[0]
            merged.append((size, stride))
        return tuple(Axis(self.divisor(size), stride) for size, stride in merged or [(1, 0)])


def float64_bits(value: float) -> int:
    """A float64 as a kernel argument, for `as_float64`. A plain float would arrive as a float32."""
    return int.from_bytes(struct.pack("<d", value), "little", signed=True)


def result(
    plan: Plan,
    shape: Sequence[int],
    dtype: torch.dtype,
    memory_format: torch.memory_format = torch.contiguous_format,
) -> Strided:
    """Stands for a fresh tensor, which `Planned` allocates for each call."""
    strides = torch.empty(shape, device="meta", memory_format=memory_format).stride()
    return Strided(plan.tensor(dtype), tuple(shape), strides)


Planner = Callable[..., Sequence[Strided]]
"""`planner(plan, x, *options)` adds launches, and returns each `result` that it made, in order."""


def plan_call(
    planner: Planner, hardware: Hardware, x: Tensor, *options: Any, aligned: bool = True
) -> tuple[Plan, Sequence[Strided]]:
    """The plan and the results for tensors laid out as `x`, which may be on the meta device."""
    plan = Plan(hardware)
    source = Strided(plan.tensor(x.dtype, aligned=aligned), tuple(x.shape), x.stride())
    return plan, planner(plan, source, *options)


class Planned:
    """A function `(x, *options)` that plans once for each layout, then allocates and replays."""

    def __init__(self, planner: Planner) -> None:
        self._planner = planner
        self._prepared = functools.lru_cache(_CACHED_LAYOUTS)(self._prepare)

    def __call__(self, x: Tensor, *options: Any, extra: tuple[Tensor, ...] = ()) -> list[Tensor]:
        """The planner names the `extra` tensors with `Plan.tensor`, before any `result`."""
        replay, copies = self._replay(x, options)
        if copies and (x.is_neg() or x.is_conj()):
            # Memory holds such a view's values without their pending change of sign.
            return self(x.resolve_neg().resolve_conj(), *options, extra=extra)
        return replay(x, *extra)

    def for_layout(self, x: Tensor, *options: Any) -> Callable[[Tensor], Any]:
        """For `ByLayout`. Its function returns a lone result as it is, and several as a tuple."""
        replay, offset = self._replay(x, options)[0], x.data_ptr() % VECTOR_BYTES

        def run(x: Tensor) -> Any:
            is_alike = x.data_ptr() % VECTOR_BYTES == offset and not (x.is_neg() or x.is_conj())
            results = replay(x) if is_alike else self(x, *options)
            return results[0] if len(results) == 1 else tuple(results)

        return run

    def _replay(self, x: Tensor, options: tuple[Any, ...]) -> tuple[Replay, bool]:
        aligned = x.data_ptr() % VECTOR_BYTES == 0
        return self._prepared(x.shape, x.stride(), x.dtype, x.get_device(), aligned, options)

    def _prepare(
        self,
        shape: torch.Size,
        strides: tuple[int, ...],
        dtype: torch.dtype,
        gpu: int,
        aligned: bool,
        options: tuple[Any, ...],
    ) -> tuple[Replay, bool]:
        device = torch.device("cuda", gpu) if gpu >= 0 else torch.device("cpu")
        x = torch.empty_strided(shape, strides, dtype=dtype, device="meta")
        plan, results = plan_call(self._planner, describe(device), x, *options, aligned=aligned)
        layouts = [(r.shape, r.strides, r.data.dtype) for r in results]
        return Replay(plan, device, layouts), bool(results)
