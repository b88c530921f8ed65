"""All of Q as a list of block reflectors. Each acts on the rows from its first column on."""

import triton

from qr_householder.block_reflector import BlockReflector, apply_transposed
from qr_householder.copying import copy, fill_identity
from qr_householder.t_factor import merge_t
from qr_householder.tuning import Tuning
from registry.launch import Matrices, Plan


def allocate_blocks(
    plan: Plan, batch: int, rows: int, count: int, tuning: Tuning
) -> list[BlockReflector]:
    """Room for `count` reflectors of a factorisation with this many rows."""
    width = tuning.widest_block
    return [
        BlockReflector.allocate(
            plan, batch, rows - first, min(width, count - first), tuning.operands
        )
        for first in range(0, count, width)
    ]


def unpack(plan: Plan, packed: Matrices, tau: Matrices, tuning: Tuning) -> list[BlockReflector]:
    """The blocks of reflectors in LAPACK's format. They need not be orthogonal, so they stay plain.

    All blocks of all matrices are prepared as one batch, with V at full height.
    """
    width = min(tuning.widest_block, tau.rows)
    count = triton.cdiv(tau.rows, width)
    v, t = BlockReflector.allocate(plan, tau.batch * count, packed.rows, width, tuning.operands)
    all_v, all_t = (
        Matrices.column_major(x.data, tau.batch, x.rows, count * x.columns) for x in (v, t)
    )
    copy(plan, packed.block(0, 0, columns=tau.rows), all_v, above=False)
    merge_t(plan, v, t, tuning, tau)
    return [
        BlockReflector(all_v.block(k, k, columns=width), all_t.block(0, k, columns=t.columns))
        for k in range(0, tau.rows, width)
    ]


def apply_blocks(
    plan: Plan, blocks: list[BlockReflector], c: Matrices, tuning: Tuning, transposed: bool = False
) -> None:
    """C = Q C or Q'C, in place."""
    for top, block in _in_order(blocks, transposed):
        apply_transposed(plan, block, c.block(top, 0), tuning)


def form_q(plan: Plan, blocks: list[BlockReflector], q: Matrices, tuning: Tuning) -> None:
    """Writes the first columns of Q. A block leaves the identity's columns before its own alone."""
    fill_identity(plan, q)
    for top, block in _in_order(blocks, transposed=False):
        apply_transposed(plan, block, q.block(top, top), tuning)


def _in_order(blocks: list[BlockReflector], transposed: bool) -> list[tuple[int, BlockReflector]]:
    """Each block's first row, and what `apply_transposed` needs for it."""
    placed = [(index * blocks[0].v.columns, block) for index, block in enumerate(blocks)]
    return placed if transposed else [(top, block.transposed()) for top, block in placed[::-1]]
