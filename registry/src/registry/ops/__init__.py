"""The contracts of the built-in ops."""

from dataclasses import replace

from registry.ops import eigh, qr, reductions, resampling, triangles

# Only the in-place ops care about strides, which may make entries overlap.
BUILT_IN = tuple(
    replace(op, checks_strides=op.out_of_place is not None)
    for module in (qr, eigh, triangles, reductions, resampling)
    for op in module.OPS
)
