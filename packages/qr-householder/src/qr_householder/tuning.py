"""Launch parameters by size and architecture. The thresholds were measured on an H100."""

from dataclasses import dataclass
from typing import NamedTuple

import triton

from registry import Hardware

PANEL = 32
"""Columns in a panel: one for each lane of a warp."""

_MOST_PER_THREAD = 128
"""Entries of a tile. With the working values they fill a thread's 255 registers."""


class Tile(NamedTuple):
    """How matrices are spread over one program's registers. Spare lanes take further matrices."""

    rows: int
    columns: int
    row_lanes: int
    column_lanes: int
    row_warps: int = 1
    matrix_warps: int = 1

    @property
    def lanes(self) -> tuple[int, ...]:
        return 32 // (self.row_lanes * self.column_lanes), self.row_lanes, 1, 1, self.column_lanes

    @property
    def warps(self) -> tuple[int, ...]:
        return self.matrix_warps, 1, self.row_warps, 1, 1

    @property
    def matrices(self) -> int:
        return self.lanes[0] * self.matrix_warps

    @property
    def shape(self) -> tuple[int, ...]:
        rows, groups = self.rows // self.row_warps, self.columns // self.column_lanes
        return self.matrices, rows, self.row_warps, groups, self.column_lanes


class Stream(NamedTuple):
    """How a kernel walks down the rows of a matrix."""

    rows: int
    """Rows in a tile."""
    warps: int
    stages: int
    programs: int
    """Rows are cut into chunks until there are about this many programs."""
    shortest: int
    longest: int
    """Limits on a chunk's rows."""

    @property
    def parameters(self) -> dict[str, int]:
        stages = {"STAGES": self.stages, "num_stages": self.stages}
        return {"ROWS": self.rows, "num_warps": self.warps, **stages}


def _bucket(size: int, smallest: int) -> int:
    return max(int(triton.next_power_of_2(size)), smallest)


def _spread(rows: int, columns: int, threads: int) -> Tile:
    # Each column group is unrolled. More groups skip more finished work, but compile slower.
    column_lanes = columns // (4 if columns <= PANEL else 8)
    threads = max(threads, column_lanes)
    row_lanes = min(threads, 32) // column_lanes
    return Tile(
        rows, columns, row_lanes, column_lanes, max(threads // 32, 1), 4 if threads < 8 else 1
    )


@dataclass(frozen=True)
class Tuning:
    """The choices for one GPU. Tests shrink the fields, to reach every path with small matrices."""

    hardware: Hardware
    widest_tile: int = 128
    tallest_tile: int = 1024
    """1024 x 32 entries fill half of an SM's registers."""
    block: int | None = None
    """Columns in an outer block, up to 128. By default this follows the size."""
    longest_chunk: int = 2048
    """The rounding error of a running sum grows with its length."""
    workspace_cap: int = 2**30

    def tile(self, batch: int, rows: int, columns: int) -> Tile | None:
        """The tile that holds these matrices whole, if there is one."""
        rows, columns = _bucket(rows, 4), _bucket(columns, 4)
        largest = self.tallest_tile * PANEL if columns <= PANEL else self.widest_tile**2
        if columns > self.widest_tile or rows * columns > largest:
            return None
        # Up to a few warps for each SM, padding costs no time and saves compiling another kernel.
        if batch <= 4 * self.hardware.multiprocessors and rows <= self.tallest_tile:
            rows, columns = max(rows, PANEL), max(columns, PANEL)
        per_thread = 64 if columns <= PANEL and rows * columns <= 8192 else _MOST_PER_THREAD
        return _spread(rows, columns, rows * columns // per_thread)

    def strip_tile(self, batch: int, rows: int, columns: int) -> Tile | None:
        """The tile for matrices so short that each strip of columns may as well redo the panel."""
        if rows > PANEL or not PANEL < self.widest_tile < columns:
            return None
        return self.tile(batch * triton.cdiv(columns, self.widest_tile), rows, self.widest_tile)

    def panel_tile(self, rows: int) -> Tile:
        """A panel is bound by latency, so even a short one gets a warp for each of 4 schedulers."""
        rows = _bucket(rows, 2 * PANEL)
        return _spread(rows, PANEL, max(rows * PANEL // _MOST_PER_THREAD, 128))

    def block_width(self, batch: int, m: int, n: int) -> int:
        """Wide blocks save traffic but add launches. That pays once the work outgrows L2."""
        return self.block or (128 if batch * m * n > 2**23 and min(m, n) > 256 else PANEL)

    def update(self, batch: int, width: int, columns: int) -> tuple[int, Stream]:
        """The columns of C in each program, and how it walks the rows, for a reflector's width."""
        multiprocessors = self.hardware.multiprocessors
        if width > 64:
            # Three stages of 128 x 64 need Hopper's 227 KB of shared memory.
            if self.hardware.capability == 90 and columns > 64:
                return 128, self._stream(64, 8, 3, multiprocessors, 128)
            return 64, self._stream(32, 4, 3, 2 * multiprocessors, 128)
        if width == PANEL and batch * columns <= 16 * multiprocessors:
            return 16, self._stream(128, 4, 3, 3 * multiprocessors, 128)
        return 64, self._stream(64, 4, 3, 2 * multiprocessors, 128)

    @property
    def overlaps(self) -> Stream:
        return self._stream(64, 4, 2, self.hardware.multiprocessors, 256)

    @property
    def tail(self) -> Stream:
        # Triton has float64 tensor-core products for these two only. Elsewhere 64 rows spill, and
        # on sm_100 they crash Triton 3.6.
        rows = 64 if self.hardware.capability in (80, 90) else 32
        stream = self._stream(rows, 4, 2, 4 * self.hardware.multiprocessors, 128)
        # The Cholesky guard allows for the rounding of 1024 rows in a running sum.
        return stream._replace(longest=min(stream.longest, 1024))

    def workspace_limit(self, input_bytes: int) -> int:
        """A batch that would need more runs in slices."""
        return min(input_bytes + 2**25, self.workspace_cap)

    def _stream(self, rows: int, warps: int, stages: int, programs: int, shortest: int) -> Stream:
        return Stream(rows, warps, stages, programs, shortest, max(self.longest_chunk, rows))
