"""Runs Triton kernels, and Gluon kernels that use only layouts, on CPU tensors."""

import dataclasses
import functools
import os
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np


@functools.cache
def interpret() -> None:
    """From now on, forced implementations run their kernels in Triton's interpreter.

    Call it before the first kernel is imported. It cannot be undone in this process.
    """
    if "registry.launch.device" in sys.modules:
        raise RuntimeError("interpret() must be called before the first kernel is imported or run")
    os.environ["TRITON_INTERPRET"] = "1"
    _adjust_interpreter()
    _speed_up_interpreter()
    _replace_gluon()


def _adjust_interpreter() -> None:
    from triton.runtime import interpreter, jit

    patch_tensor = interpreter._patch_lang_tensor

    def patch_with_index(tensor: type, scope: Any) -> None:
        patch_tensor(tensor, scope)
        # A run-time loop bound is a one-element array, which NumPy 2.4 refuses to pass to int().
        scope.set_attr(tensor, "__index__", lambda value: int(value.handle.data.item()))

    interpreter._patch_lang_tensor = patch_with_index

    def splat(builder: Any, shape: Any, scalar: Any) -> Any:
        # Triton's version turns the result of a float comparison back into a float.
        values = np.full(shape.shape, scalar.data.flat[0], scalar.data.dtype)
        return interpreter.TensorHandle(values, scalar.dtype.scalar)

    interpreter.InterpreterBuilder.create_splat = splat

    # The interpreter patches the language again on each nested call, which is most of its time.
    patch_language = interpreter._patch_lang
    launch = interpreter.GridExecutor.__call__
    core = types.SimpleNamespace(__globals__={"core": sys.modules["triton.language.core"]})

    def launch_with_core(executor: Any, *args: Any, **kwargs: Any) -> None:
        scope = patch_language(core)
        try:
            with np.errstate(all="ignore"):  # A GPU does not warn of 1 / 0 in a masked lane either.
                launch(executor, *args, **kwargs)
        finally:
            scope.restore()

    def call(function: Any, *args: Any, **kwargs: Any) -> Any:
        return interpreter.InterpretedFunction(function.fn).rewrite()(*args, **kwargs)

    interpreter.GridExecutor.__call__ = launch_with_core
    interpreter.InterpretedFunction.__call__ = lambda f, *args, **kw: f.rewrite()(*args, **kw)
    # If something imported Triton earlier, `tl.sum` and its kin are already compiled functions.
    jit.JITFunction.__call__ = call


def _speed_up_interpreter() -> None:
    """Most of its time goes on bookkeeping, and not on the arithmetic."""
    from triton.language.core import block_type
    from triton.runtime import interpreter

    # It would compute each integer's overflow check, and then never look at the answer.
    builder = interpreter.interpreter_builder
    builder.options = dataclasses.replace(builder.options, sanitize_overflow=False)

    build, built = block_type.__init__, dict[Any, dict[str, Any]]()

    def build_once(self: Any, element_ty: Any, shape: Any) -> None:
        key = element_ty.name, *map(int, shape)
        if key in built:
            vars(self).update(built[key])
        else:
            build(self, element_ty, shape)
            built[key] = vars(self)

    block_type.__init__ = build_once

    def reduce_by_slices(reduction: Any, tensors: Any) -> list[Any]:
        """Triton's version calls the combining function for each single entry."""
        rank = len(tensors[0].shape)
        tensors, axis = reduction.unravel(tensors, reduction.axis)
        slices = [
            [reduction.to_tensor(part, x.dtype) for part in np.moveaxis(x.handle.data, axis, 0)]
            for x in tensors
        ]
        total, *others = zip(*slices, strict=True)
        for other in others:
            combined = reduction.combine_fn.fn(*total, *other)
            total = combined if isinstance(combined, tuple) else (combined,)
        if not reduction.keep_dims:
            return list(total)
        shape = [1] * rank
        if reduction.axis is not None:
            shape = list(tensors[0].handle.data.shape)
            shape[axis] = 1
        return [reduction.to_tensor(x.handle.data.reshape(shape), x.dtype) for x in total]

    interpreter.ReduceOps.generic_reduce = reduce_by_slices


def _replace_gluon() -> None:
    """A layout says where values live, not what they are: without layouts, Gluon is Triton."""
    import triton
    import triton.language as tl
    from triton.experimental import gluon
    from triton.runtime import jit

    def no_layout(*args: Any, **kwargs: Any) -> None:
        return None

    def jit_as_triton(function: Callable[..., Any]) -> Any:
        function.__globals__.setdefault("tl", tl)
        return triton.jit(function)

    language = types.ModuleType("triton.experimental.gluon.language")
    vars(language).update(
        __getattr__=functools.partial(getattr, tl),
        BlockedLayout=no_layout,
        SliceLayout=no_layout,
        num_warps=lambda: 1,
        arange=lambda start, end, layout=None: tl.arange(start, end),
        zeros=lambda shape, dtype, layout=None: tl.full(shape, 0, dtype),
        full=lambda shape, value, dtype, layout=None: tl.full(shape, value, dtype),
        convert_layout=lambda value, layout, assert_trivial=False: value,
    )
    tl.block_type.layout = None
    jit.type_canonicalisation_dict["gl.constexpr"] = "constexpr"
    gluon.jit = jit_as_triton
    gluon.language = sys.modules[language.__name__] = language
