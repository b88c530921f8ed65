"""Kernel arguments that name memory before it exists."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch

VECTOR_BYTES = 16


def in_whole_vectors(entries: int, dtype: torch.dtype) -> int:
    """Rounds a count of entries up."""
    return entries + -entries % (VECTOR_BYTES // dtype.itemsize)


@dataclass(frozen=True, slots=True)
class Pointer:
    """A place in one of the buffers that a plan is run on."""

    buffer: int
    byte_offset: int
    dtype: torch.dtype
    buffer_aligned: bool = True
    """The buffer starts at a multiple of `VECTOR_BYTES`."""

    def __add__(self, elements: int) -> "Pointer":
        byte_offset = self.byte_offset + elements * self.dtype.itemsize
        return Pointer(self.buffer, byte_offset, self.dtype, self.buffer_aligned)

    @property
    def aligned(self) -> bool:
        return self.buffer_aligned and self.byte_offset % VECTOR_BYTES == 0


class Matrices(NamedTuple):
    """A strided batch of matrices. A kernel receives the same tuple, with `data` a real pointer."""

    data: Any
    batch: int
    rows: int
    columns: int
    batch_stride: int
    row_stride: int
    column_stride: int

    @classmethod
    def column_major(cls, data: Pointer, batch: int, rows: int, columns: int) -> "Matrices":
        return cls(data, batch, rows, columns, rows * columns, 1, rows)

    def block(
        self, row: int, column: int, rows: int | None = None, columns: int | None = None
    ) -> "Matrices":
        """The block of each matrix that starts at (row, column), cut off at the matrix's edges."""
        rows_left, columns_left = self.rows - row, self.columns - column
        return Matrices(
            self.data + (row * self.row_stride + column * self.column_stride),
            self.batch,
            rows_left if rows is None else min(rows, rows_left),
            columns_left if columns is None else min(columns, columns_left),
            *self[4:],
        )

    def transposed(self) -> "Matrices":
        data, batch, rows, columns, batch_stride, row_stride, column_stride = self
        return Matrices(data, batch, columns, rows, batch_stride, column_stride, row_stride)

    def parts(self) -> tuple["Matrices", ...]:
        """The real part and, if there is one, the imaginary part."""
        if not self.data.dtype.is_complex:
            return (self,)
        real = replace(self.data, dtype=self.data.dtype.to_real())
        strides = [2 * stride for stride in self[4:]]
        return tuple(Matrices._make((real + part, *self[1:4], *strides)) for part in range(2))

    def part(self, first: int, count: int) -> "Matrices":
        """At most `count` matrices of the batch, from `first` on."""
        data = self.data + first * self.batch_stride
        return self._replace(data=data, batch=min(count, self.batch - first))
