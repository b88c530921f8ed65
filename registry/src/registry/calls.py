"""A call without its tensors, which autograd, vmap and the compiler repeat on other ones."""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from registry.records import Op
from registry.routing import Router

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


@dataclass(slots=True)
class Call:
    router: Router
    values: Sequence[Any]
    """The positional arguments, then those of the `keywords`, with None for each tensor."""
    keywords: Sequence[str]
    slots: Sequence[int]
    """The tensors' places among the values: first `bind`'s, then in the signature's order."""

    @property
    def contract(self) -> Op:
        return self.router.contract

    @property
    def listed(self) -> list[Tensor]:
        """The tensors that reach an implementation inside lists. No layer handles them."""
        if self.contract.takes_options:
            return []
        lists = (value for value in self.values if isinstance(value, (list, tuple)))
        return [x for entries in lists for x in entries if isinstance(x, Tensor)]

    def arguments(self, tensors: Sequence[Tensor]) -> Arguments:
        values = list(self.values)
        for slot, tensor in zip(self.slots, tensors, strict=True):
            values[slot] = tensor
        positional = len(values) - len(self.keywords)
        kwargs = dict(zip(self.keywords, values[positional:], strict=True))
        return tuple(values[:positional]), kwargs

    def by_name(self) -> dict[str, Any]:
        """Every argument, defaults included."""
        defaults = _defaults(self.contract.bind)
        positional = len(self.values) - len(self.keywords)
        named = defaults | dict(zip(defaults, self.values[:positional], strict=False))
        return named | dict(zip(self.keywords, self.values[positional:], strict=True))

    def options(self, tensors: Sequence[Tensor]) -> dict[str, Any]:
        args, kwargs = self.arguments(tensors)
        return dict(self.contract.bind(*args, **kwargs)[1])

    def apply(self, function: Callable[..., Any], tensors: Sequence[Tensor]) -> Any:
        """Calls a function that takes what the op's implementations take."""
        if self.contract.takes_options:
            return function(tensors[0], *self.options(tensors).values())
        args, kwargs = self.arguments(tensors)
        return function(*args, **kwargs)

    def run(self, *tensors: Tensor) -> Any:
        """Straight to the implementation."""
        return self.router.run(*self.arguments(tensors))

    def repeat(self, *tensors: Tensor) -> Any:
        """From the top, as the caller did."""
        args, kwargs = self.arguments(tensors)
        return self.function(*args, **kwargs)

    @property
    def function(self) -> Callable[..., Any]:
        return _dispatcher(self.contract.name, self.router.impl, self.router.preferred)

    def get_alike(self, op: str, ran: str | None = None) -> Callable[..., Any]:
        """Another op, on the implementation that `ran` this call or was asked to."""
        name = ran or self.router.impl
        return _dispatcher(op, None, (name,) if name else self.router.preferred)


def split(
    router: Router, x: Tensor, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Call, list[Tensor]]:
    """Takes the tensors out of a call whose `bind` returned `x`."""
    # The caller may change a list before the backward pass.
    values: list[Any] = [
        each[:] if type(each) is list else each for each in (*args, *kwargs.values())
    ]
    slots = [slot for slot, value in enumerate(values) if isinstance(value, Tensor)]
    if len(slots) > 1:
        if kwargs:
            names = [*_defaults(router.contract.bind), *kwargs]
            places = [*range(len(args)), *map(names.index, kwargs)]
            slots.sort(key=places.__getitem__)
        first = next(slot for slot in slots if values[slot] is x)
        slots.remove(first)
        slots = [first] if router.contract.takes_options else [first, *slots]
    tensors = [values[slot] for slot in slots]
    for slot in slots:
        values[slot] = None
    return Call(router, values, tuple(kwargs), slots), tensors


@functools.cache
def _defaults(bind: Callable[..., Any]) -> dict[str, Any]:
    return {
        name: None if parameter.default is parameter.empty else parameter.default
        for name, parameter in inspect.signature(bind).parameters.items()
    }


def _dispatcher(op: str, impl: str | None, preferred: tuple[str, ...]) -> Callable[..., Any]:
    # Each layer peels something off a call and starts again, so this one import points upwards.
    from registry.dispatch import dispatcher

    return dispatcher(op, impl, preferred)
