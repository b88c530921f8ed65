"""`override`: the plugins' kernels in place of torch's own, in torch's dispatcher."""

import functools
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from marshal import dumps
from typing import Any

import torch
from torch import Tensor

from registry.compiling.skipping import never_compiled
from registry.plugins import FALLBACK, installed, suggest
from registry.records import AtenOperator, LeftToTorch
from registry.routing import PLAIN_FORMAT, Route, bypass, remember, router

_REFUSALS = (TypeError, ValueError, IndexError, RuntimeError)
"""What an op's argument checks raise."""
_GENERATIONS_KEPT = 256


class _Overrides:
    """The blocks that are open, in any thread. The first replaces kernels, the last restores."""

    def __init__(self) -> None:
        self.preferred: tuple[str, ...] = ()
        """That of the latest block."""
        self._open: dict[object, tuple[str, ...]] = {}
        self._lock = threading.Lock()
        self._library: Any = None
        # torch frees a kernel as it is removed, even if another thread has just entered it.
        self._kept_alive: deque[list[Any]] = deque(maxlen=_GENERATIONS_KEPT)

    def enter(self, block: object, preferred: tuple[str, ...]) -> None:
        with self._lock:
            if not self._open:
                self._library = torch.library.Library("aten", "IMPL")
                try:
                    self._kept_alive.append(_replace_kernels(self._library))
                except BaseException:
                    self._library._destroy()
                    raise
            self._open[block] = self.preferred = preferred

    def leave(self, block: object) -> None:
        with self._lock:
            del self._open[block]
            self.preferred = next(reversed(self._open.values()), ())
            if not self._open:
                self._library._destroy()


_overrides = _Overrides()


@contextmanager
def override(*preferred: str) -> Iterator[None]:
    """Inside this block, torch's own functions run on the installed kernels, in every thread.

    A call stays with torch where `get` would select torch. The `preferred` implementations run
    every call that they can.
    """
    names = installed().names
    for name in preferred:
        if name not in names:
            raise LookupError(f"no implementation is named {name!r}. {suggest(name, names)}")
    block = object()
    _overrides.enter(block, preferred)
    try:
        yield
    finally:
        _overrides.leave(block)


def _replace_kernels(library: torch.library.Library) -> list[Any]:
    """Returns a reference to each new kernel."""
    operators = [operator for op in installed().served for operator in op.replaces]
    backends = ("CPU", "CUDA") if torch.backends.cuda.is_built() else ("CPU",)
    references = []
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        for name, compute in (overload for each in operators for overload in _overloads(each)):
            for backend in backends:
                keys = torch.DispatchKeySet(getattr(torch.DispatchKey, backend))
                original = torch.library.get_kernel(f"aten::{name}", backend).call_boxed
                library.impl(name, _kernel(compute, functools.partial(original, keys)), backend)
                references.append(torch.library.get_kernel(f"aten::{name}", backend))
    return references


def _overloads(operator: AtenOperator) -> Iterator[tuple[str, Callable[..., Any]]]:
    compute: Callable[..., Any] = functools.partial(operator.kernel, _run)
    if operator.only_translates:
        compute = _remembering(operator.kernel)
    if operator.around:
        compute = functools.partial(operator.around, compute)
    yield operator.name, compute
    if operator.out:
        packet = operator.name.partition(".")[0]
        schema = getattr(getattr(torch.ops.aten, packet), operator.out)._schema
        outs = [argument.name for argument in schema.arguments if argument.is_out]
        yield f"{packet}.{operator.out}", functools.partial(_compute_into, compute, outs)


def _remembering(translate: Callable[..., Any]) -> Callable[..., Any]:
    """A repeated call goes straight to its route, which shows in the time of a small one."""
    known: dict[Any, Route] = {}

    def compute(x: Tensor, *args: Any, **kwargs: Any) -> Any:
        others = dumps((args, kwargs), PLAIN_FORMAT)
        key = x.shape, x.stride(), x.dtype, x.get_device(), others, _overrides.preferred
        if (route := known.get(key)) is None:
            route = remember(known, key, translate(_with_arguments, x, *args, **kwargs))
        if route.name == FALLBACK:
            raise LeftToTorch
        return route.function(x, *route.values or ())

    return compute


def _with_arguments(op: str, x: Tensor, *args: Any, **kwargs: Any) -> Route:
    """The route of a call, holding all that its function takes after the tensor."""
    _, route = _route(op, x, *args, **kwargs)
    if route.values is not None:
        return route
    return Route(functools.partial(route.function, **kwargs), args, route.name)


def _kernel(compute: Callable[..., Any], original: Callable[..., Any]) -> Callable[..., Any]:
    @never_compiled
    def kernel(*args: Any, **kwargs: Any) -> Any:
        if bypass.active:
            return original(*args, **kwargs)
        # Both a plugin and torch's own kernel may call the functions that are replaced.
        bypass.active = True
        try:
            try:
                return compute(*args, **kwargs)
            except LeftToTorch:
                pass
            return original(*args, **kwargs)
        finally:
            bypass.active = False

    return kernel


def _route(op: str, *args: Any, **kwargs: Any) -> tuple[Tensor, Route]:
    try:
        return router(op, None, _overrides.preferred).route(args, kwargs)
    except _REFUSALS:
        _leave_bad_arguments_to_torch(op, args, kwargs)
        raise


def _run(op: str, *args: Any, **kwargs: Any) -> Any:
    x, route = _route(op, *args, **kwargs)
    if route.name == FALLBACK:
        raise LeftToTorch
    return route.run(x, args, kwargs)


def _leave_bad_arguments_to_torch(op: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """torch then raises its own error. A plugin that fails to load is not hidden like this."""
    try:
        installed().op(op).bind(*args, **kwargs)
    except _REFUSALS:
        raise LeftToTorch from None


def _compute_into(compute: Callable[..., Any], names: list[str], *args: Any, **kwargs: Any) -> Any:
    outs = [kwargs.pop(name) for name in names]
    results = compute(*args, **kwargs)
    pairs = list(zip(outs, [results] if isinstance(results, Tensor) else results, strict=True))
    for out, result in pairs:
        # Each op has its own rules for casting, and for resizing a tensor that holds data.
        if (out.dtype, out.device) != (result.dtype, result.device):
            raise LeftToTorch
        if out.numel() and out.shape != result.shape:
            raise LeftToTorch
    for out, result in pairs:
        if out.shape != result.shape:
            out.resize_(result.shape).as_strided_(result.shape, result.stride())
        out.copy_(result)
    return outs[0] if len(outs) == 1 else tuple(outs)
