"""The contracts of the built-in ops."""

from registry.ops import eigh, qr, reductions, resampling, triangles

BUILT_IN = (*qr.OPS, *eigh.OPS, *triangles.OPS, *reductions.OPS, *resampling.OPS)
