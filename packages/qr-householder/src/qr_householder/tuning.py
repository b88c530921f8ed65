"""Launch parameters by size and architecture. The thresholds were measured on an H100."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch

from registry import Hardware

PANEL = 32
"""Columns in a panel: one for each lane of a warp."""

SPLIT = torch.float16
"""The dtype of operands that are stored split; see `product`."""

FLOAT64_TENSOR_CORES = (80, 90)
"""The architectures on which Triton has float64 tensor-core products."""

_TILE_BYTES_PER_THREAD = 512
"""With the working values, they fill a thread's 255 registers."""

_FEWEST_FAST_ROWS = 512
"""Below this, one product instead of three would break the limits of `precision="fast"`."""


class Tile(NamedTuple):
    """How matrices are spread over one program's registers. Spare lanes take further matrices."""

    rows: int
    columns: int
    row_lanes: int
    column_lanes: int
    row_warps: int = 1
    matrix_warps: int = 1

    @property
    def matrices(self) -> int:
        return 32 // (self.row_lanes * self.column_lanes) * self.matrix_warps

    @property
    def parameters(self) -> dict[str, object]:
        rows, groups = self.rows // self.row_warps, self.columns // self.column_lanes
        return {
            "SHAPE": (self.matrices, rows, self.row_warps, groups, self.column_lanes),
            "LANES": (self.matrices // self.matrix_warps, self.row_lanes, 1, 1, self.column_lanes),
            "WARPS": (self.matrix_warps, 1, self.row_warps, 1, 1),
            "num_warps": self.row_warps * self.matrix_warps,
        }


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
    return max(1 << (size - 1).bit_length(), smallest)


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
    operands: torch.dtype = SPLIT
    """How V and T are stored: split, or plain in the matrix's dtype."""
    fast: bool = False
    """Wide updates take one product instead of three."""
    widest_tile: int = 128
    tallest_tile: int = 1024
    """In float32. 1024 x 32 entries fill half of an SM's registers."""
    tallest_applied: int = 128
    """Reflectors up to this length are applied one at a time, in registers."""
    block: int | None = None
    """Columns in an outer block. By default this follows the size."""
    fewest_to_align: int = 65
    """This many reflectors pay for a copy whose columns can be read in vectors."""
    least_split_work: int = 2**27
    """Products of this size, not counting one block each way, pay to split given reflectors."""
    longest_chunk: int = 2048
    """The rounding error of a running sum grows with its length."""
    workspace_cap: int = 2**30
    look_ahead_batch: int = 64
    """A larger batch fills the GPU with its panels, and leaves no room for an update."""

    @classmethod
    def of(cls, hardware: Hardware, dtype: torch.dtype, precision: str, rows: int) -> "Tuning":
        if dtype == torch.float64:
            return cls(hardware, dtype)
        return cls(hardware, fast=precision == "fast" and rows >= _FEWEST_FAST_ROWS)

    @property
    def dtype(self) -> torch.dtype:
        """The matrix's."""
        return torch.promote_types(self.operands, torch.float32)

    @property
    def tallest_panel(self) -> int:
        """The most rows of a panel in one tile."""
        return self.tallest_tile * 4 // self.dtype.itemsize

    @property
    def widest_block(self) -> int:
        """Plain operands take twice the registers of split ones."""
        return self.block or (128 if self.operands == SPLIT else 64)

    def tile(self, batch: int, rows: int, columns: int) -> Tile | None:
        """The tile that holds these matrices whole, if there is one."""
        rows, columns = _bucket(rows, 4), _bucket(columns, 4)
        largest = self.tallest_panel * PANEL if columns <= PANEL else self.widest_tile**2
        if columns > self.widest_tile or rows * columns > largest:
            return None
        # Up to a few warps for each SM, padding costs no time and saves compiling another kernel.
        if batch <= 4 * self.hardware.multiprocessors and rows <= self.tallest_panel:
            rows, columns = max(rows, PANEL), max(columns, PANEL)
        threads = self._fewest_threads(rows, columns)
        if columns <= PANEL and threads <= 64:
            threads = self._fewest_threads(2 * rows, columns)
        return _spread(rows, columns, threads)

    def whole_tile(self, batch: int, rows: int, columns: int) -> Tile | None:
        """The tile that factors these matrices in one launch, if there is one."""
        if rows <= PANEL < self.widest_tile < columns:
            # So short that each strip of columns may as well redo the panel.
            return self.tile(batch * -(-columns // self.widest_tile), rows, self.widest_tile)
        return self.tile(batch, rows, columns)

    def panel_tile(self, rows: int) -> Tile:
        """A panel is bound by latency, so even a short one gets a warp for each of 4 schedulers."""
        rows = _bucket(rows, 2 * PANEL)
        return _spread(rows, PANEL, max(self._fewest_threads(rows, PANEL), 128))

    def uses_two_levels(self, batch: int, m: int, n: int) -> bool:
        """Wide blocks save traffic but add launches. That pays once the work outgrows L2, and
        sooner where look-ahead hides them."""
        outgrows = batch * m * n * self.dtype.itemsize > (2**23 if n > 512 else 2**25)
        return bool(self.block) or (outgrows and min(m, n) > 2 * self.widest_block)

    def looks_ahead(self, batch: int, n: int) -> bool:
        return batch <= self.look_ahead_batch and n > 2 * self.widest_block

    def for_given(self, batch: int, rows: int, reflectors: int, vectors: int) -> "Tuning":
        """For reflectors in LAPACK's format, which cost two launches and a pass to split."""
        work = batch * rows * max(reflectors - 128, 0) * max(vectors - 128, 0)
        return self if work >= self.least_split_work else replace(self, operands=self.dtype)

    @property
    def aside(self) -> "Tuning":
        """For an update that runs beside panels."""
        share = max(self.hardware.multiprocessors // 4, 1)
        return replace(self, hardware=replace(self.hardware, multiprocessors=share))

    def update(self, batch: int, width: int, columns: int) -> tuple[int, Stream]:
        """The columns of C in each program, and how it walks the rows, for a reflector's width."""
        multiprocessors = self.hardware.multiprocessors
        if self.operands != SPLIT:
            if batch * columns <= (16 if self.dtype == torch.float64 else 4) * multiprocessors:
                return 16, self._stream(64, 4, 2, 3 * multiprocessors, 128)
            return 64, self._stream(32, 4, 3, 2 * multiprocessors, 128)
        if width > 64:
            if columns <= 128 and batch <= 16:
                # Few columns are bound by latency, and the next panels wait for them.
                return 32, self._stream(64, 4, 2, 2 * multiprocessors, 128)
            # Wide strips read V less often. Three stages of them need Hopper's 227 KB.
            is_large = columns > 4096 or (columns > 384 and batch > self.look_ahead_batch)
            if self.hardware.capability == 90 and is_large:
                return 128, self._stream(64, 8, 3, multiprocessors, 128)
            rows, stages = (64, 2) if self.hardware.capability in (80, 90) else (32, 3)
            return 64, self._stream(rows, 4, stages, 2 * multiprocessors, 128)
        if width == PANEL and batch * columns <= 16 * multiprocessors:
            return 16, self._stream(128, 4, 3, 3 * multiprocessors, 128)
        return 64, self._stream(64, 4, 3, 2 * multiprocessors, 128)

    @property
    def overlaps(self) -> Stream:
        rows = 64 if self.operands == SPLIT else 32
        return self._stream(rows, 4, 2, self.hardware.multiprocessors, 256)

    @property
    def tail(self) -> Stream:
        # Without the tensor cores 64 rows spill, and on sm_100 they crash Triton 3.6.
        rows = 64 if self.hardware.capability in FLOAT64_TENSOR_CORES else 32
        stream = self._stream(rows, 4, 2, 4 * self.hardware.multiprocessors, 128)
        # The Cholesky guard allows for the rounding of 1024 rows in a running sum.
        return stream._replace(longest=min(stream.longest, 1024))

    def workspace_limit(self, input_bytes: int) -> int:
        """A batch that would need more runs in slices."""
        return min(input_bytes + 60_000_000, self.workspace_cap)

    def _fewest_threads(self, rows: int, columns: int) -> int:
        return rows * columns * self.dtype.itemsize // _TILE_BYTES_PER_THREAD

    def _stream(self, rows: int, warps: int, stages: int, programs: int, shortest: int) -> Stream:
        return Stream(rows, warps, stages, programs, shortest, max(self.longest_chunk, rows))
