"""Refreshes the preconditioners of a SOAP optimizer for GPT-2 small: a torch loop, and `foreach`.

SOAP (Vyas et al., 2024) keeps G G' and G'G for each weight's gradient G. It finds their
eigenvectors once with `eigh`, then follows them by one step of power iteration and a `qr`.
"""

import argparse

import torch
from torch import Tensor

import registry
from registry.testing import eigh_ratios, factor_ratios, median_ms


def weight_shapes(width: int, layers: int) -> list[tuple[int, int]]:
    """Each layer has the attention's input and output, and the two matrices of its MLP."""
    return [(width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)] * layers


def gradient_statistics(width: int, layers: int, device: str) -> list[Tensor]:
    """A few directions dominate: the spectra span 8 decades, and the wider sides are singular."""
    rng = torch.Generator(device).manual_seed(0)
    strengths = torch.logspace(0, -4, width, device=device)
    statistics = []
    for rows, columns in weight_shapes(width, layers):
        left, right = (torch.randn(n, width, generator=rng, device=device) for n in (rows, columns))
        gradient = (left * strengths) @ right.T / width
        statistics += [gradient @ gradient.T, gradient.T @ gradient]
    return statistics


def power_steps(statistics: list[Tensor]) -> list[Tensor]:
    """What SOAP hands to `qr`: each statistic times its eigenvectors, the strongest first."""
    bases = registry.foreach("eigh", statistics)
    return [S @ basis.eigenvectors.flip(1) for S, basis in zip(statistics, bases, strict=True)]


def compare(op: str, matrices: list[Tensor]) -> None:
    theirs, ratios = getattr(torch.linalg, op), eigh_ratios if op == "eigh" else factor_ratios
    ways = {
        "torch loop": lambda: [theirs(A) for A in matrices],
        "foreach": lambda: registry.foreach(op, matrices),
    }
    times = {}
    for name, refresh in ways.items():
        scores = [ratios(A, *result) for A, result in zip(matrices, refresh(), strict=True)]
        residual = torch.stack([score.residual for score in scores]).max()
        orthogonality = torch.stack([score.orthogonality for score in scores]).max()
        times[name] = median_ms(refresh)
        print(f"{op:<6}{name:<12}{times[name]:>9.1f} ms{residual:>12.3f}{orthogonality:>16.3f}")
    print(f"{op:<6}{'speed-up':<12}{times['torch loop'] / times['foreach']:>11.1f}x\n")


def main(argv: list[str] | None = None) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--width", type=int, default=768 if device == "cuda" else 48)
    parser.add_argument("--layers", type=int, default=12)
    arguments = parser.parse_args(argv)
    if min(arguments.width, arguments.layers) < 1:
        parser.error("the width and the number of layers must be positive")

    statistics = gradient_statistics(arguments.width, arguments.layers, device)
    where = torch.cuda.get_device_name() if device == "cuda" else "the CPU, where both are torch"
    print(f"{len(statistics)} statistics of sizes {sorted({*map(len, statistics)})}, on {where}\n")
    print(f"{'time':>30}{'residual':>12}{'orthogonality':>16}")
    compare("eigh", statistics)
    compare("qr", power_steps(statistics))
    print("Accuracy is LAPACK's test ratio for the worst matrix: lower is better, and 30 fails.")


if __name__ == "__main__":
    main()
