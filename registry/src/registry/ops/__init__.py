"""The contracts of the built-in ops."""

from registry.ops import eigh, qr

BUILT_IN = (*qr.OPS, *eigh.OPS)
