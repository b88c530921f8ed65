"""Test support for plugins: hard matrices, the accuracy rule, the interpreter and GPU timing.

The pytest fixtures are in `registry.testing.fixtures`.
"""

from registry.testing.accuracy import (
    assert_eigh_accurate,
    assert_eigvalsh_accurate,
    assert_factors_accurate,
    assert_qr_accurate,
)
from registry.testing.catalogue import (
    KINDS,
    SCALES,
    hermitian_matrices,
    matrices,
    symmetric_matrices,
)
from registry.testing.interpreter import interpret
from registry.testing.operators import opcheck
from registry.testing.ratios import eigh_ratios, factor_ratios, qr_ratios
from registry.testing.timing import median_ms

__all__ = [
    "KINDS",
    "SCALES",
    "assert_eigh_accurate",
    "assert_eigvalsh_accurate",
    "assert_factors_accurate",
    "assert_qr_accurate",
    "eigh_ratios",
    "factor_ratios",
    "hermitian_matrices",
    "interpret",
    "matrices",
    "median_ms",
    "opcheck",
    "qr_ratios",
    "symmetric_matrices",
]
