"""Factors the kind of matrices that Shampoo and SOAP keep, and reports on it."""

import torch

from registry.dispatch import explain, get
from registry.plugins import FALLBACK
from registry.testing import matrices, median_ms, qr_ratios


def run() -> None:
    on_gpu = torch.cuda.is_available()
    batch, n = (48, 768) if on_gpu else (8, 256)
    A = matrices(["covariance"] * batch, n, n, device="cuda" if on_gpu else "cpu")
    where = torch.cuda.get_device_name() if on_gpu else "the CPU"
    print(f"QR of {batch} gradient covariance matrices, {n} x {n}, on {where}\n")
    explanation = explain("geqrf", A)
    print(explanation, end="\n\n")
    if not on_gpu and explanation.winner == FALLBACK:
        print("No GPU was found, so the torch fallback runs and both rows show the same code.\n")

    print(f"{'':<24}{'time':>12}{'residual':>12}{'orthogonality':>16}")
    times = []
    for name, geqrf in (('registry.get("geqrf")', get("geqrf")), ("torch.geqrf", torch.geqrf)):
        times.append(median_ms(lambda: geqrf(A)))  # noqa: B023
        residual, _, orthogonality = (ratio.max() for ratio in qr_ratios(A, *geqrf(A)))
        print(f"{name:<24}{times[-1]:>9.2f} ms{residual:>12.3f}{orthogonality:>16.3f}")
    if explanation.winner != FALLBACK:
        print(f"\nSpeed-up: {times[1] / times[0]:.1f}x")
    print("\nAccuracy is LAPACK's test ratio for the worst matrix: lower is better, and 30 fails.")
