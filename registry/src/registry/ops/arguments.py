"""Argument checks that the tensor ops share. They raise the types that torch raises."""

import operator
from typing import Any

from torch import Tensor

SEQUENCES = (list, tuple)


def check_tensor(op: str, x: Any) -> None:
    if not isinstance(x, Tensor):
        raise TypeError(f"{op}: the input must be a Tensor, not {type(x).__name__}")


def integer(op: str, name: str, value: Any) -> int:
    if type(value) is int:
        return value
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{op}: {name} must be an int, not {type(value).__name__}")
    return operator.index(value)


def flag(op: str, name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise TypeError(f"{op}: {name} must be a bool, not {type(value).__name__}")
    return value


def dimension(op: str, dim: Any, rank: int) -> int:
    """`dim`, counted from the front. A scalar counts as having one dimension."""
    index, rank = integer(op, "dim", dim), max(rank, 1)
    if not -rank <= index < rank:
        raise IndexError(f"{op}: dim must be in the range [{-rank}, {rank - 1}], but is {index}")
    return index % rank


def several(value: Any) -> tuple[Any, ...]:
    """The entries of a list or tuple, or else the one value."""
    return tuple(value) if isinstance(value, SEQUENCES) else (value,)
