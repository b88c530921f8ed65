"""Lets `foreach` put off the checks that wait for the GPU, and make them all at once."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from torch import Tensor


class Check(NamedTuple):
    info: Tensor
    """Has the call's batch shape, and is 0 for success."""
    raise_on_failure: Callable[[str, Tensor], None]
    """Takes the start of the message, and `info` or a part of it."""


_offer: ContextVar[tuple[str, list[Check]] | None] = ContextVar("offer", default=None)


@contextmanager
def deferring(op: str, checks: list[Check]) -> Iterator[None]:
    """The next call of `op` may add its check to the list instead of making it."""
    token = _offer.set((op, checks))
    try:
        yield
    finally:
        _offer.reset(token)


def claim_deferral(op: str) -> list[Check] | None:
    """The list, once only: an implementation may catch the error of a call that it makes itself."""
    offer = _offer.get()
    if offer is None or offer[0] != op:
        return None
    _offer.set(None)
    return offer[1]
