"""Lets a thread reach torch's own kernels while `override` is active."""

import threading
from collections.abc import Callable
from typing import Any


class _Bypass(threading.local):
    active = False


bypass = _Bypass()


def bypassing_override(function: Callable[..., Any]) -> Callable[..., Any]:
    def bypassing(*args: Any, **kwargs: Any) -> Any:
        before, bypass.active = bypass.active, True
        try:
            return function(*args, **kwargs)
        finally:
            bypass.active = before

    return bypassing
