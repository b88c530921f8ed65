"""All of Q as a list of block reflectors. Each acts on the rows from its first column on."""

from qr_householder.block_reflector import BlockReflector, apply_transposed, write_transposed
from qr_householder.copying import copy, fill_identity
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


def apply_blocks(
    plan: Plan,
    blocks: list[BlockReflector],
    c: Matrices,
    tuning: Tuning,
    transposed: bool = False,
    source: Matrices | None = None,
) -> None:
    """C = Q source or Q' source. By default it is in place."""
    source = source or c
    # A single block can copy on its way.
    if len(blocks) != 1:
        copy(plan, source, c)
        source = c
    for top, block in _in_order(blocks, transposed):
        apply_transposed(plan, block, c.block(top, 0), tuning, source.block(top, 0))


def form_q(plan: Plan, blocks: list[BlockReflector], q: Matrices, tuning: Tuning) -> None:
    """Writes the first columns of Q. A block leaves the identity's columns before its own alone."""
    if len(blocks) == 1:
        write_transposed(plan, blocks[0].transposed(), q, tuning)
        return
    fill_identity(plan, q)
    for top, block in _in_order(blocks, transposed=False):
        apply_transposed(plan, block, q.block(top, top), tuning)


def _in_order(blocks: list[BlockReflector], transposed: bool) -> list[tuple[int, BlockReflector]]:
    """Each block's first row, and what `apply_transposed` needs for it."""
    placed = [(index * blocks[0].v.columns, block) for index, block in enumerate(blocks)]
    return placed if transposed else [(top, block.transposed()) for top, block in placed[::-1]]
