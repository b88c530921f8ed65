"""What selection and launch tuning know about a device."""

import os
from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Hardware:
    """A device's description. It is plain data, so tests can describe a GPU that they lack."""

    kind: str
    """torch's device type, except that an AMD GPU is "rocm"."""
    capability: int = 0
    """CUDA compute capability: 90 for sm_90."""
    multiprocessors: int = 1
    interpreted: bool = False
    """Triton kernels run in the interpreter."""

    def __str__(self) -> str:
        return f"sm_{self.capability}" if self.kind == "cuda" else self.kind


def describe(device: torch.device) -> Hardware:
    """The hardware behind `device`."""
    interpreted = os.environ.get("TRITON_INTERPRET") == "1"
    if device.type != "cuda":
        return Hardware(device.type, interpreted=interpreted)
    if torch.version.hip:
        return Hardware("rocm")
    gpu = torch.cuda.get_device_properties(device)
    return Hardware("cuda", 10 * gpu.major + gpu.minor, gpu.multi_processor_count, interpreted)
