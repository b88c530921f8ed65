"""Launch parameters by size and architecture. The thresholds were measured on an H100."""

from dataclasses import dataclass

from qr_householder.tuning import Tuning as QRTuning
from registry import Hardware

BAND = 32
"""Subdiagonals after the first stage: the width of a QR panel."""

CHASE_REGISTERS = 168


def resident_positions(hardware: Hardware) -> int:
    """How many one-warp programs of the chase the GPU can hold at once."""
    if hardware.interpreted:
        return 2**20
    return hardware.multiprocessors * (2**16 // (32 * CHASE_REGISTERS))


@dataclass(frozen=True)
class Tuning:
    """The choices for one GPU. Tests shrink the fields, to reach every path with small matrices."""

    hardware: Hardware
    leaf: int = 16
    """The size of the tridiagonal blocks that Jacobi's method solves: 8, 16 or 32."""
    block: int = 128
    """Reflectors of the first stage that are applied to the eigenvectors at a time."""
    tallest_tile: int = 1024
    longest_chunk: int = 2048
    """Both as in `qr_householder.tuning.Tuning`."""
    workspace_cap: int = 2**32

    @property
    def qr(self) -> QRTuning:
        return QRTuning(
            self.hardware,
            block=self.block,
            tallest_tile=self.tallest_tile,
            longest_chunk=self.longest_chunk,
        )

    def chase_breaks(self, batch: int, n: int) -> range:
        """The sweeps before which the chase starts a new launch."""
        if self.hardware.interpreted:
            # It runs programs one after another, so each can only wait for what is already there.
            return range(n)
        if batch * -(-n // BAND) <= resident_positions(self.hardware):
            return range(0)
        # The band gets shorter, so each new launch has room for more matrices.
        step = max(n // 8 // BAND, 2) * BAND
        return range(n % BAND + step, n - BAND, step)

    def warps_for(self, eigenvalues: int) -> int:
        """Warps that share the work on 32 of this many eigenvalues, so that the GPU is full."""
        return 8 if eigenvalues < 32 * 8 * self.hardware.multiprocessors else 1

    def workspace_limit(self, input_bytes: int) -> int:
        """A batch that would need more runs in slices."""
        return min(6 * input_bytes + 2**25, self.workspace_cap)
