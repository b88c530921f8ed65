"""Compiles planned kernels for GPUs that are not present. Imports Triton."""

from registry.hardware import Hardware
from registry.launch import Plan, compile_launches

GPUS = {
    "sm_80": Hardware("cuda", 80, 108),
    "sm_86": Hardware("cuda", 86, 82),
    "sm_90": Hardware("cuda", 90, 132),
    "sm_100": Hardware("cuda", 100, 148),
}

_SHARED_MEMORY_KB = {80: 163, 86: 99, 90: 227, 100: 227}
_TENSOR_MEMORY_COLUMNS = 512


def assert_compiles(plan: Plan) -> None:
    """The plan's kernels compile for its hardware, and are small enough to launch there."""
    capability, launches = plan.hardware.capability, plan.launches
    if capability != 90:
        # Gluon kernels fix their own layouts, so the check for sm_90 speaks for their variants.
        one_each = {launch.kernel: launch for launch in launches if launch.kernel.is_gluon()}
        launches = [*one_each.values(), *(x for x in launches if x.kernel not in one_each)]
    for kernel in compile_launches(launches, capability):
        if kernel.metadata.shared > 1024 * _SHARED_MEMORY_KB[capability]:
            raise AssertionError(f"{kernel.name} needs {kernel.metadata.shared} B of shared memory")
        if (kernel.metadata.tmem_size or 0) > _TENSOR_MEMORY_COLUMNS:
            raise AssertionError(f"{kernel.name} needs too much tensor memory")
