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


pending_checks: ContextVar[list[Check] | None] = ContextVar("pending_checks", default=None)
"""If it holds a list, an op adds its check to that instead of making it."""


@contextmanager
def deferring(checks: list[Check] | None) -> Iterator[None]:
    token = pending_checks.set(checks)
    try:
        yield
    finally:
        pending_checks.reset(token)
