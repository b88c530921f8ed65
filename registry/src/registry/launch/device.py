"""The kernel's side of a planned launch. Triton and Gluon kernels can both call these."""

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from registry.launch.arguments import Matrices


@triton.jit
def follow_previous(CHAINED: tl.constexpr) -> None:
    """Waits for the previous launch's writes, then lets the next launch get ready."""
    if CHAINED:
        gdc_wait()
        gdc_launch_dependents()


@triton.jit
def address(matrices: Matrices, index: tl.tensor, row: tl.tensor, column: tl.tensor) -> tl.tensor:
    start = matrices.data + index * matrices.batch_stride
    return start + (row * matrices.row_stride + column * matrices.column_stride)


@triton.jit
def inside(matrices: Matrices, row: tl.tensor, column: tl.tensor) -> tl.tensor:
    return (row < matrices.rows) & (column < matrices.columns)


@triton.jit
def load(
    matrices: Matrices, index: tl.tensor, row: tl.tensor, column: tl.tensor, mask: tl.tensor = True
) -> tl.tensor:
    """Entries (row, column) of matrix `index`; zero outside the matrix or the mask."""
    return tl.load(address(matrices, index, row, column), inside(matrices, row, column) & mask, 0.0)


@triton.jit
def store(
    matrices: Matrices,
    index: tl.tensor,
    row: tl.tensor,
    column: tl.tensor,
    values: tl.tensor,
    mask: tl.tensor = True,
) -> None:
    """Writes entries (row, column) of matrix `index`, except outside the matrix or the mask."""
    tl.store(address(matrices, index, row, column), values, inside(matrices, row, column) & mask)
