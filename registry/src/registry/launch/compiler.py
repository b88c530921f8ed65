"""Compiles planned launches.

Triton's own launcher compiles a new variant whenever an integer becomes 1 or a multiple of 16.
Here integers are never specialised, and a `Matrices` only by its unit stride, by whether it can be
read in vectors, and by whether it needs 64-bit offsets. So a new shape rarely compiles anything.
"""

import gc
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.experimental.gluon._runtime import GluonASTSource

from registry.launch.arguments import VECTOR_BYTES, Matrices, Pointer
from registry.launch.plan import Launch

_INT32_LIMIT = 2**31
_POINTER_TYPES = {
    torch.bfloat16: "*bf16",
    torch.float16: "*fp16",
    torch.float32: "*fp32",
    torch.float64: "*fp64",
    torch.int8: "*i8",
    torch.int16: "*i16",
    torch.int32: "*i32",
    torch.int64: "*i64",
    torch.uint8: "*u8",
}


class _Type(NamedTuple):
    """What the compiler is told about one value."""

    name: str
    constant: Any = None
    divisibility: int = 1


class _Variant(NamedTuple):
    kernel: Any
    types: tuple[Any, ...]
    """A `_Type` for each argument or, for a tuple, a tuple of them."""
    options: tuple[tuple[str, Any], ...]
    capability: int


_compiled: dict[_Variant, Any] = {}
_collection_lock = threading.Lock()


def compile_launches(launches: Iterable[Launch], capability: int) -> list[Any]:
    """Triton's `CompiledKernel` for each launch. It needs no GPU, and compiles in parallel."""
    variants = [_variant(launch, capability) for launch in launches]
    missing = [variant for variant in dict.fromkeys(variants) if variant not in _compiled]
    if missing:
        with _without_collection(), ThreadPoolExecutor() as pool:
            # A pool takes no work from a thread that outlives the main one.
            each = pool.map if threading.main_thread().is_alive() else map
            _compiled.update(zip(missing, each(_compile, missing), strict=True))
    return [_compiled[variant] for variant in variants]


def runtime_arguments(launch: Launch) -> Iterator[tuple[str, Any]]:
    """The type's name and the value of each parameter of the compiled kernel, in order."""

    def leaves(kind: Any, argument: Any) -> Iterator[tuple[str, Any]]:
        if not isinstance(kind, _Type):
            for field in zip(kind, argument, strict=True):
                yield from leaves(*field)
        elif kind.name != "constexpr":
            yield kind.name, argument

    return leaves(_types(launch), launch.arguments)


@contextmanager
def _without_collection() -> Iterator[None]:
    """A collection inside `ast.parse` can switch threads, which early Python 3.11 and 3.12 cannot
    survive: they raise "AST constructor recursion depth mismatch"."""
    with _collection_lock:
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if was_enabled:
                gc.enable()


def _variant(launch: Launch, capability: int) -> _Variant:
    return _Variant(launch.kernel, _types(launch), launch.options, capability)


def _types(launch: Launch) -> tuple[Any, ...]:
    return tuple(
        _Type("constexpr", argument) if parameter.is_constexpr else _type_of(argument)
        for parameter, argument in zip(launch.kernel.params, launch.arguments, strict=True)
    )


def _type_of(argument: Any) -> Any:
    if argument is None:
        return _Type("constexpr")
    if isinstance(argument, triton.language.constexpr):
        return _Type("constexpr", argument.value)
    if isinstance(argument, Matrices):
        return _matrices_type(argument)
    if isinstance(argument, tuple):
        return _rebuild(argument, map(_type_of, argument))
    if isinstance(argument, Pointer):
        divisibility = VECTOR_BYTES if argument.aligned else 1
        return _Type(_POINTER_TYPES[argument.dtype], divisibility=divisibility)
    if isinstance(argument, int):
        return _Type("i32" if abs(argument) < _INT32_LIMIT else "i64")
    if isinstance(argument, float):
        return _Type("fp32")
    raise TypeError(f"cannot pass {argument!r} to a planned kernel")


def _matrices_type(matrices: Matrices) -> Matrices:
    span = matrices.rows * matrices.row_stride + matrices.columns * matrices.column_stride
    offset = _Type("i32" if span < _INT32_LIMIT else "i64")
    types = dict.fromkeys(Matrices._fields, offset)
    types["data"] = _Type(_POINTER_TYPES[matrices.data.dtype])
    types["batch_stride"] = _Type("i64")
    types["batch"] = _Type("i32" if matrices.batch < _INT32_LIMIT else "i64")
    for unit, extent, other in (
        ("row_stride", "rows", "column_stride"),
        ("column_stride", "columns", "row_stride"),
    ):
        if getattr(matrices, unit) != 1:
            continue
        types[unit] = _Type("constexpr", 1)
        vector = VECTOR_BYTES // matrices.data.dtype.itemsize
        fields = (extent, other, "batch_stride")
        if matrices.data.aligned and all(getattr(matrices, name) % vector == 0 for name in fields):
            types["data"] = types["data"]._replace(divisibility=VECTOR_BYTES)
            types |= {name: types[name]._replace(divisibility=vector) for name in fields}
        break
    return Matrices._make(types.values())


def _rebuild(template: tuple[Any, ...], fields: Iterable[Any]) -> tuple[Any, ...]:
    """A tuple of `fields`, with the template's field names if it has any."""
    return getattr(template, "_make", tuple)(fields)


def _compile(variant: _Variant) -> Any:
    kernel = variant.kernel
    leaves: dict[tuple[int, ...], _Type] = {}

    def names(kind: Any, *path: int) -> Any:
        if isinstance(kind, _Type):
            leaves[path] = kind
            return kind.name
        return _rebuild(kind, (names(field, *path, index) for index, field in enumerate(kind)))

    signature = dict(zip(kernel.arg_names, names(variant.types), strict=True))
    constants = {path: leaf.constant for path, leaf in leaves.items() if leaf.name == "constexpr"}
    hints = {
        path: [["tt.divisibility", leaf.divisibility]]
        for path, leaf in leaves.items()
        if leaf.divisibility > 1
    }
    source = (GluonASTSource if kernel.is_gluon() else ASTSource)(
        kernel, signature, constants, hints
    )
    target = GPUTarget("cuda", variant.capability, 32)
    # The kernels count on fused multiply-adds, which stop being the default in Triton 3.10.
    options = {"enable_fp_fusion": True, **dict(variant.options)}
    return triton.compile(source, target=target, options=options)
