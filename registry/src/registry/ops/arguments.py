"""Argument checks that the tensor ops share. They raise the types that torch raises."""

import functools
import operator
from collections.abc import Callable
from typing import Any, TypeVar

from torch import Size, SymInt, Tensor

SEQUENCES = (list, tuple)
_PLAIN = frozenset({type(None), bool, int, float, str, tuple, Size})
_Result = TypeVar("_Result")


def cached_if_plain(function: Callable[..., _Result]) -> Callable[..., _Result]:
    """A tensor or a symbolic float has a hash, but it does not stand for the value."""
    cached = functools.lru_cache(1024, typed=True)(function)

    def lookup(*args: Any) -> _Result:
        if _PLAIN.issuperset(map(type, args)):
            try:
                return cached(*args)
            except TypeError:
                pass  # A shape holds a symbolic size. The function's own error comes again.
        return function(*args)

    return lookup


def check_tensor(op: str, x: Any) -> None:
    if not isinstance(x, Tensor):
        raise TypeError(f"{op}: the input must be a Tensor, not {type(x).__name__}")


def integer(op: str, name: str, value: Any) -> Any:
    """An int, or a symbolic one as it is."""
    if type(value) is int or type(value) is SymInt:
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
    index, rank = int(integer(op, "dim", dim)), max(rank, 1)
    if not -rank <= index < rank:
        raise IndexError(f"{op}: dim must be in the range [{-rank}, {rank - 1}], but is {index}")
    return index % rank


def several(value: Any) -> tuple[Any, ...]:
    """The entries of a list or tuple, or else the one value."""
    return tuple(value) if isinstance(value, SEQUENCES) else (value,)
