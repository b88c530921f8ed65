"""Launch parameters by size and architecture. The thresholds were measured on an H100."""

from dataclasses import dataclass, replace

import torch

from qr_householder.tuning import Stream
from qr_householder.tuning import Tuning as QRTuning
from registry import Hardware

BAND = 32
"""Subdiagonals after the first stage: the width of a QR panel."""

LARGEST_DIRECT = {
    torch.float32: 192,
    torch.float64: 128,
    torch.complex64: 192,
    torch.complex128: 128,
}
"""For one stage in registers. The largest complex matrices spill into the cache."""

_SMALLEST_FAST = 512
"""Below this, one product instead of three would break the limits of `precision="fast"`."""


@dataclass(frozen=True)
class Tuning:
    """The choices for one GPU. Tests shrink the fields, to reach every path with small matrices."""

    hardware: Hardware
    dtype: torch.dtype = torch.float32
    """The matrix's, or that of its parts."""
    fast: bool = False
    """The band reduction takes one product of three, and the chase's tiles three of four."""
    direct: bool = True
    """A matrix that fits the registers is made tridiagonal there."""
    lockstep_warps: int = 8
    """The most warps that chase a band in one program. Each fills its registers with 64 columns."""
    leaf: int = 16
    """The size of the tridiagonal blocks that Jacobi's method solves: 8, 16 or 32."""
    block: int | None = None
    """Reflectors of the first stage that are applied to the eigenvectors at a time."""
    tallest_tile: int = 1024
    longest_chunk: int = 2048
    """Both as in `qr_householder.tuning.Tuning`."""
    most_fused: int | None = None
    """The streamed route may take one launch for each of this many last columns. By default they
    are as long as the registers allow."""
    workspace_cap: int = 2**33

    @classmethod
    def of(cls, hardware: Hardware, dtype: torch.dtype, precision: str, n: int) -> "Tuning":
        fast = precision == "fast" and dtype == torch.float32 and n >= _SMALLEST_FAST
        return cls(hardware, dtype.to_real(), fast)

    @property
    def qr(self) -> QRTuning:
        """Never fast: one product instead of three would cost the vectors their orthogonality."""
        return replace(
            QRTuning.of(self.hardware, self.dtype, "full", 0),
            block=self.block,
            tallest_tile=self.tallest_tile,
            longest_chunk=self.longest_chunk,
        )

    def direct_tile(self, n: int, dtype: torch.dtype) -> tuple[int, int, int]:
        """The largest n that the tile holds, its warps, and the steps in a phase."""
        words = dtype.itemsize // 4
        tiles = (32, words, 8), (64, 2 * words, 8), (128, min(4 * words, 8), 16), (192, 8, 32)
        return next(tile for tile in tiles if n <= tile[0])

    def streamed_tile(self, n: int) -> int:
        """Small tiles waste less at the edges, but leave more shares to add."""
        return 32 if n <= 512 else 64

    def step_rows(self, batch: int, n: int) -> int:
        """Rows for each program of its vector work. Each repeats the scalar work."""
        return 32 if batch * n <= 128 * self.hardware.multiprocessors else 256

    def streamed_pass(self, n: int) -> dict[str, int]:
        return {"num_warps": self.streamed_tile(n) ** 2 // 512, "maxnreg": self.registers(128)}

    def first_fused(self, batch: int, n: int) -> int:
        """The column from which the streamed route takes one launch for each, and not two.

        That moves more bytes, and repeats the vector work for every 8 columns.
        """
        most = 4096 // self.dtype.itemsize if self.most_fused is None else self.most_fused
        longest = min(most, 24 * max(self.hardware.multiprocessors, 8) // batch)
        tile = self.streamed_tile(n)
        return 0 if n <= longest else tile * (-(-n // tile) - longest // tile)

    def band(self, writes: bool) -> Stream:
        """How the first stage walks down a strip. Writing takes more shared memory for each row."""
        rows = 32 if writes or self.dtype == torch.float64 else 64
        return Stream(rows, 4, 3, 3 * self.hardware.multiprocessors, 128, self.longest_chunk)

    def registers(self, in_float32: int) -> int:
        """A cap for a kernel that is bound by latency, and gains from more programs on an SM."""
        return min(in_float32 * self.dtype.itemsize // 4, 255)

    @property
    def chase_registers(self) -> int:
        return self.registers(168)

    @property
    def resident_positions(self) -> int:
        """How many one-warp programs of the chase the GPU can hold at once."""
        if self.hardware.interpreted:
            return 2**20
        return self.hardware.multiprocessors * (2**16 // (32 * self.chase_registers))

    def chase_breaks(self, batch: int, n: int) -> range:
        """The sweeps before which the chase starts a new launch."""
        if self.hardware.interpreted:
            # It runs programs one after another, so each can only wait for what is already there.
            return range(n)
        if batch * -(-n // BAND) <= self.resident_positions:
            return range(0)
        # The band gets shorter, so each new launch has room for more matrices.
        step = max(n // 8 // BAND, 2) * BAND
        return range(n % BAND + step, n - BAND, step)

    def lockstep_teams(self, batch: int, n: int) -> list[int]:
        """The warps of each launch that chases in lockstep. They get fewer as the band shortens."""
        if self.dtype != torch.float32:
            return []
        most = min(1 << (-(-n // (2 * BAND)) - 1).bit_length(), self.lockstep_warps)
        # A matrix with an SM to itself gains nothing below a warp for each scheduler.
        fewest = min(4, most) if batch <= 2 * self.hardware.multiprocessors else 1
        return [warps for warps in (8, 4, 2, 1) if fewest <= warps <= most]

    def slide(self, batch: int, vectors: int) -> dict[str, int]:
        """How the chase's tiles are applied."""
        # A third stage hides more latency, but leaves shared memory for one program on an SM.
        is_alone = batch * -(-vectors // 64) <= self.hardware.multiprocessors
        has_room = self.dtype == torch.float32 and self.hardware.capability in (80, 90, 100)
        return {"STRIP": 64, "STAGES": 3 if is_alone and has_room else 2}

    def merge(self, half: int) -> dict[str, int]:
        """The tile of merged eigenvectors in each program."""
        rows = 128 if half > 64 and self.dtype == torch.float32 else 64
        return {"STRIP": 64, "ROWS": rows, "DEPTH": 32, "maxnreg": self.registers(168)}

    def warps_for(self, eigenvalues: int) -> int:
        """Warps that share the work on 32 of this many eigenvalues, so that the GPU is full."""
        return 8 if eigenvalues < 32 * 8 * self.hardware.multiprocessors else 1

    def bisection_points(self, eigenvalues: int) -> int:
        """Lanes that share the work on each of this many eigenvalues."""
        is_few = eigenvalues <= 16 * self.hardware.multiprocessors
        return 32 if is_few else self.warps_for(eigenvalues)

    def workspace_limit(self, input_bytes: int) -> int:
        """A batch that would need more runs in slices."""
        return min(6 * input_bytes + 2**25, self.workspace_cap)
