"""How matrices are spread over registers. The choices were measured on an H100."""

from typing import NamedTuple

import torch

from registry import Hardware

LARGEST = 32


class Tile(NamedTuple):
    """The threads that share one matrix. Spare lanes take further matrices."""

    size: int
    column_lanes: int
    row_lanes: int = 1
    row_warps: int = 1
    matrix_warps: int = 1
    padding: int = 0
    """Rows and columns that the kernel leaves out. Only a matrix within one thread can."""

    @property
    def matrices(self) -> int:
        return 32 // (self.row_lanes * self.column_lanes) * self.matrix_warps

    @property
    def parameters(self) -> dict[str, object]:
        matrix_lanes = self.matrices // self.matrix_warps
        return {
            "SHAPE": (self.matrices, self.size, self.size),
            "LANES": (matrix_lanes, self.row_lanes, 1, self.column_lanes, 1),
            "WARPS": (self.matrix_warps, self.row_warps, 1, 1, 1),
            "USED": self.size - self.padding,
            "num_warps": self.matrix_warps * self.row_warps,
        }


def choose_tile(hardware: Hardware, batch: int, n: int, dtype: torch.dtype) -> Tile:
    size = max(1 << (n - 1).bit_length(), 2)
    if size <= 4:
        return Tile(size, 1, matrix_warps=4 if size == 2 else 1, padding=int(n == 3))
    pairs = size // 2
    # A small batch waits on one matrix's rounds, so a matrix gets up to a warp for each scheduler.
    warps = min(pairs * pairs // 32, 4)
    # The registers of one warp are too few for complex128.
    if warps and (batch * warps <= 16 * hardware.multiprocessors or dtype == torch.complex128):
        return Tile(size, pairs, 32 // pairs, warps)
    if size == 32:
        return Tile(size, pairs, 2)
    return Tile(size, pairs, matrix_warps=32 // size)
