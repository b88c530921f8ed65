"""The contracts of the built-in ops."""

from dataclasses import replace

from registry.autograd import NOT_DIFFERENTIABLE
from registry.ops import eigh, qr

_QR = [replace(op, derivative=NOT_DIFFERENTIABLE) if op.name == "geqrf" else op for op in qr.OPS]

BUILT_IN = (*_QR, *eigh.OPS)
