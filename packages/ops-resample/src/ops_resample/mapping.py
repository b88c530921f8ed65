"""Where an output pixel lies on the input, along one axis.

    position = scale * (output + shift) - back

Nearest takes the pixel at or before the position, and bilinear blends that one with the next. The
scale, the precision and the one rounding of the multiply-add are those of torch's CUDA kernels
(ATen/native/cuda/UpSample.cuh), since rounding decides which pixel is read. The backward passes
search this same function, so they are the exact transposes of the forward ones.
"""

import math
import struct
from typing import Any, NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl

from registry.launch.indexing import as_float64
from registry.launch.strided import float64_bits
from registry.ops.resampling import Resize


class Mapping(NamedTuple):
    inputs: int
    outputs: int
    scale: Any
    """The bits of a float64."""
    shift: float
    back: float
    identity: int
    """Each output is its own input, also where a float32 cannot hold its index."""
    inverse: float
    top_bit: int
    """1 / scale, and a power of two that is over twice the error of an output estimated by it."""
    stride: Any
    """Along this axis, in the tensor that the kernel reads."""


def _top_bit(outputs: int) -> int:
    return 2 << (outputs >> 20).bit_length()


def unchanged(size: int, stride: int) -> Mapping:
    """For an axis that is not resized."""
    return Mapping(size, size, float64_bits(1.0), 0.0, 0.0, 1, 1.0, _top_bit(size), stride)


def most_readers(axis: Mapping, linear: bool) -> int:
    """A bound on the outputs that read one input pixel."""
    (scale,) = struct.unpack("<d", struct.pack("<q", axis.scale))
    if axis.identity or not scale:
        return 1 if axis.identity else axis.outputs
    exact = math.frexp(scale)[0] == 0.5 and max(axis.inputs, axis.outputs) < 2**22
    rounding = 0 if exact else axis.inputs * 2**-20
    return min(math.ceil(((2 if linear else 1) + rounding) / scale), axis.outputs)


def position_dtype(dtype: torch.dtype, linear: bool) -> Any:
    return tl.float64 if linear and dtype == torch.float64 else tl.float32


def mappings(
    resize: Resize, linear: bool, variant: bool, dtype: torch.dtype, strides: tuple[int, ...]
) -> tuple[Mapping | None, Mapping, Mapping]:
    """Depth, height and width; an image has no depth. `variant` is `align_corners` or `exact`."""
    real = np.float64 if position_dtype(dtype, linear) == tl.float64 else np.float32
    corners, centres = linear and variant, linear != variant
    found = []
    for axis in range(2, len(resize.input)):
        inputs, outputs = resize.input[axis], resize.output[axis]
        if corners:
            scale = real(inputs - 1) / real(outputs - 1) if outputs > 1 else real(0)
        elif resize.scales:
            scale = real(1 / resize.scales[axis - 2])
        else:
            scale = real(inputs) / real(outputs)
        # In 2-D, torch ignores a scale that leaves the shape alone or, for nearest, just one axis.
        ignored = len(resize.input) == 4 and (not linear or resize.input == resize.output)
        identity = inputs == outputs and (scale == 1 or ignored)
        found.append(
            Mapping(
                inputs,
                outputs,
                float64_bits(float(scale)),
                shift=0.5 * centres,
                back=0.5 * (centres and linear),
                identity=int(identity),
                inverse=1.0 if identity else 1 / float(scale) if scale else 0.0,
                top_bit=_top_bit(outputs) if scale else 2 << outputs.bit_length(),
                # A known unit stride puts a neighbour's distance into the load instruction.
                stride=tl.constexpr(1) if strides[axis] == 1 else strides[axis],
            )
        )
    return found[0] if len(found) == 3 else None, found[-2], found[-1]


@triton.jit
def locate(
    output: tl.tensor, axis: Mapping, LINEAR: tl.constexpr, FLOAT: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """The input pixel of an output, and the weight of the next one: 0 where there is none."""
    scale = as_float64(axis.scale).to(FLOAT)
    position = tl.fma(output.to(FLOAT) + axis.shift, scale, tl.cast(-axis.back, FLOAT))
    position = tl.maximum(position, 0.0)
    pixel = tl.minimum(position.to(output.dtype), axis.inputs - 1)
    blends = (pixel < axis.inputs - 1) & (axis.identity == 0) & LINEAR
    weight = tl.where(blends, position - pixel.to(FLOAT), 0.0)
    return tl.where(axis.identity == 0, pixel, output), weight


@triton.jit
def first_reader(
    pixel: tl.tensor, axis: Mapping, LINEAR: tl.constexpr, FLOAT: tl.constexpr
) -> tl.tensor:
    """The first output that reads this input pixel or a later one, searched near an estimate."""
    estimate = (pixel.to(tl.float32) + axis.back - LINEAR) * axis.inverse - axis.shift
    found = tl.minimum(tl.minimum(tl.maximum(estimate, 0.0), 2.0**62).to(tl.int64), axis.outputs)
    bit = axis.top_bit
    found = tl.maximum(found.to(pixel.dtype) - bit // 2, 0)
    while bit > 0:
        probe = found + (bit - 1)
        own, weight = locate(probe, axis, LINEAR, FLOAT)
        before = (probe < axis.outputs) & (own + (weight != 0).to(own.dtype) < pixel)
        found += tl.where(before, bit, 0)
        bit = bit // 2
    return found


@triton.jit
def weight_of(
    pixel: tl.tensor, output: tl.tensor, axis: Mapping, LINEAR: tl.constexpr, FLOAT: tl.constexpr
) -> tl.tensor:
    """The weight of an input pixel in an output, which may lie past the end."""
    own, weight = locate(output, axis, LINEAR, FLOAT)
    weight = tl.where(own == pixel, 1 - weight, tl.where(own + 1 == pixel, weight, 0.0))
    return tl.where(output < axis.outputs, weight, 0.0)
