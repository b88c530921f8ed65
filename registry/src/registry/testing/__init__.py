"""Test support for plugins: hard matrices, the accuracy rule, the interpreter and GPU timing.

The pytest fixtures are in `registry.testing.fixtures`.
"""

from registry.testing.accuracy import QRRatios, assert_qr_accurate, qr_excess, qr_ratios
from registry.testing.catalogue import KINDS, SCALES, matrices
from registry.testing.interpreter import interpret
from registry.testing.timing import median_ms

__all__ = [
    "KINDS",
    "SCALES",
    "QRRatios",
    "assert_qr_accurate",
    "interpret",
    "matrices",
    "median_ms",
    "qr_excess",
    "qr_ratios",
]
