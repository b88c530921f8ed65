"""The contracts of the built-in ops."""

from registry.ops.qr import GEQRF

BUILT_IN = (GEQRF,)
