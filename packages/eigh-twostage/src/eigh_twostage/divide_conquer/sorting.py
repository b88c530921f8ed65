"""Sorts by counting: a value's place is the number of others that precede it."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from eigh_twostage.divide_conquer import table as field
from eigh_twostage.divide_conquer.table import locate, total
from eigh_twostage.normalise import restore
from registry.launch import Matrices
from registry.launch.device import follow_previous, load, store


@gluon.jit
def precedes(
    other_value: gl.tensor, other: gl.tensor, value: gl.tensor, own: gl.tensor
) -> gl.tensor:
    return (other_value < value) | ((other_value == value) & (other < own))


@gluon.jit
def sort(
    table: Matrices,
    n: gl.tensor,
    size: gl.tensor,
    roots: Matrices,
    scaling: Matrices,
    info: Matrices,
    values: Matrices,
    first_wanted: gl.tensor,
    CHAINED: gl.constexpr,
) -> None:
    """Writes the wanted roots of the last merge in order, and notes which root each one is."""
    follow_previous(CHAINED)
    matrix, _, _, own, others = locate(n, size, 4)
    root = load(roots, matrix, own, 0)
    rank = gl.zeros_like(own + others)
    for first in range(0, n, others.numel):
        other = first + others
        is_before = precedes(load(roots, matrix, other, 0), other, root, own) & (other < n)
        rank += is_before.to(gl.int32)
    place = total(rank) - first_wanted
    wanted = (own < n) & (place >= 0)
    store(values, matrix, place, 0, restore(root, scaling, info, matrix), wanted)
    store(table, matrix, place, field.CHOSEN_ROOT, own, wanted)
