"""Estimates the surface normals of a depth scan with a million points.

A point's normal is the direction in which its neighbours vary least: the first eigenvector of their
3 x 3 covariance (Hoppe et al., 1992). The scan is of a known surface, so the error can be measured.
"""

import argparse

import torch
from torch import Tensor

import registry
from registry.testing import median_ms

WINDOW = 5


def scan(side: int, device: str) -> tuple[Tensor, Tensor]:
    """Noisy points of z = sin(x) cos(y) on a grid, and the true normals, each (side, side, 3)."""
    axis = torch.linspace(-3, 3, side, device=device)
    x, y = torch.meshgrid(axis, axis, indexing="ij")
    noise = torch.randn(x.shape, generator=torch.Generator(device).manual_seed(0), device=device)
    points = torch.stack([x, y, x.sin() * y.cos() + noise * 0.05 * (axis[1] - axis[0])], -1)
    normals = torch.stack([-x.cos() * y.cos(), x.sin() * y.sin(), torch.ones_like(x)], -1)
    return points, torch.nn.functional.normalize(normals, dim=-1)


def covariances(points: Tensor) -> Tensor:
    """Of the window around each point that has a whole one."""
    neighbours = points.unfold(0, WINDOW, 1).unfold(1, WINDOW, 1).flatten(-2)
    centred = neighbours - neighbours.mean(-1, keepdim=True)
    return centred @ centred.mT / WINDOW**2


def estimate_normals(covariances: Tensor) -> Tensor:
    return registry.get("eigh")(covariances, subset_by_index=(0, 0)).eigenvectors[..., 0]


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=1000, help="the scan has side x side points")
    side = parser.parse_args(argv).side
    if side < 1:
        parser.error("the side must be positive")

    points, truth = scan(side + WINDOW - 1, "cuda" if torch.cuda.is_available() else "cpu")
    C, inner = covariances(points), slice(WINDOW // 2, -(WINDOW // 2))
    # An eigenvector's sign is arbitrary, and the sine of the angle ignores it.
    sines = torch.linalg.cross(estimate_normals(C), truth[inner, inner]).norm(dim=-1)
    errors = sines.clamp(max=1).asin().rad2deg()
    milliseconds, winner = (
        median_ms(lambda: estimate_normals(C)),
        registry.explain("eigh", C).winner,
    )
    print(f"{side**2:,} normals from their covariances in {milliseconds:.2f} ms, by {winner}")
    print(f"Degrees from the true normal: median {errors.median():.2f}, worst {errors.max():.2f}")


if __name__ == "__main__":
    main()
