"""A call as JSON, so that one operator's schema fits every op, a plugin's own included."""

import functools
import json
import numbers
import operator
from typing import Any

import torch

from registry.calls import Call
from registry.routing import router

Size = int | torch.SymInt


def encode(call: Call) -> tuple[list[Size], str]:
    """The symbolic sizes among the arguments, and the text that refers to them."""
    sizes: list[Size] = []

    def stand_in(value: Any) -> Any:
        if isinstance(value, torch.SymInt):
            sizes.append(value)
            return {"size": len(sizes) - 1}
        if isinstance(value, torch.dtype):
            return {"dtype": str(value).removeprefix("torch.")}
        if isinstance(value, numbers.Integral):
            return operator.index(value)
        if isinstance(value, numbers.Real | torch.SymFloat):
            return float(value)
        raise TypeError(
            f"{call.contract.name}: cannot trace an argument of type {type(value).__name__}, only "
            "tensors, numbers, strings, dtypes, None and sequences of all but the first"
        )

    route = call.contract.name, call.router.impl, call.router.preferred
    return sizes, json.dumps([route, call.values, call.keywords, call.slots], default=stand_in)


def decode(sizes: list[Size], text: str) -> Call:
    route, values, keywords, slots = _parsed(text)
    return Call(router(*route), _restored(values, sizes) if sizes else values, keywords, slots)


@functools.lru_cache(4096)
def _parsed(text: str) -> Any:
    return _restored(json.loads(text), None)


def _restored(value: Any, sizes: list[Size] | None) -> Any:
    """Without `sizes`, the references to them stay."""
    if isinstance(value, list | tuple):
        return tuple(_restored(entry, sizes) for entry in value)
    if isinstance(value, dict) and value.keys() == {"dtype"}:
        return getattr(torch, value["dtype"])
    if isinstance(value, dict) and value.keys() == {"size"} and sizes:
        return sizes[value["size"]]
    return value
