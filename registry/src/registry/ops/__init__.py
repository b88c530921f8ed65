"""The contracts of the built-in ops."""

from dataclasses import replace

from registry.autograd import NOT_DIFFERENTIABLE
from registry.ops import eigh, qr, reductions, resampling, triangles

_QR = [replace(op, derivative=NOT_DIFFERENTIABLE) if op.name == "geqrf" else op for op in qr.OPS]

BUILT_IN = (*_QR, *eigh.OPS, *triangles.OPS, *reductions.OPS, *resampling.OPS)
