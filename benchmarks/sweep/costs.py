"""Rough costs on an H100, which keep the sweep short. No verdict depends on them."""

import math

from benchmarks.sweep.problems import EIGH, FACTORISATIONS, QR, RESIZES, Problem

_MS_PER_ENTRY = 3e-8
"""Several passes over memory, for the check's sake."""
_QR_MS_PER_PRODUCT = 5e-11
_EIGH_MS_PER_PRODUCT = 3e-10
_SLOWDOWNS = {"f32": 1, "f64": 3, "c64": 5, "c128": 10}


def products(problem: Problem) -> int:
    """The order of the multiplications for one matrix of a factorisation."""
    _, m, n = problem.shape
    return m * min(m, n) * _widest(problem)


def _widest(problem: Problem) -> int:
    _, m, n = problem.shape
    return max(n, m if problem.options.get("mode") == "complete" else problem.width)


def estimated_ms(problem: Problem) -> float:
    """For one call of our kernels."""
    if problem.op in FACTORISATIONS:
        batch, m, _ = problem.shape
        entries = m * _widest(problem)
        if problem.op in QR:
            each = 2 * _MS_PER_ENTRY * entries + _QR_MS_PER_PRODUCT * products(problem)
        else:
            each = 10 * _MS_PER_ENTRY * entries + _EIGH_MS_PER_PRODUCT * products(problem)
        return batch * each * _SLOWDOWNS[problem.dtype]
    entries = math.prod(problem.shape)
    if problem.op in (*RESIZES, "unfold_backward"):
        entries += math.prod(problem.resampled_shape)
    return _MS_PER_ENTRY * entries * (8 if problem.op == "unique" else 1)


def longest_torch_batch(problem: Problem) -> int:
    """Past this, torch's time or memory jumps, so that a shorter slice gives no warning."""
    if problem.op in EIGH:
        # cuSOLVER takes 250 KB of workspace for each matrix, however small.
        return 2**14
    if problem.op in ("geqrf", "qr") and problem.shape[1] <= 256 and products(problem) > 2e7:
        # From here on torch calls cuBLAS's batched kernel, which takes seconds on wide matrices.
        return max(problem.shape[1] // 16 - 1, 1)
    return problem.shape[0]
