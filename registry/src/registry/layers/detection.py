"""Tells which layers a call has, from its tensors and the thread's state."""

import functools
import sys
from collections.abc import Sequence

import torch
from torch import Tensor
from torch._C._functorch import TransformType, get_interpreter_stack
from torch._guards import TracingContext
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.autograd import forward_ad
from torch.compiler import is_exporting

from registry.calls import Call

transforms_active = torch._C._are_functorch_transforms_active
dispatch_modes = torch._C._len_torch_dispatch_stack
_has_storage = torch._C._has_storage

# A compiled graph enters forward mode's only level without telling `forward_ad`.
unpack_dual = functools.partial(forward_ad.unpack_dual, level=0)

_TRACED = (FakeTensor, FunctionalTensor)
_AUTOGRAD = torch._C.DispatchKey.AutogradFunctionality
PLAIN = (Tensor, torch.nn.Parameter)


def is_bare(x: Tensor) -> bool:
    """Nothing in the tensor itself keeps a call from going straight to a kernel."""
    if type(x) not in PLAIN or (x.requires_grad and torch.is_grad_enabled()):
        return False
    return _has_storage(x) and not x._is_zerotensor()


def is_intercepted() -> bool:
    """Something in the thread's state may want to see a call."""
    return bool(transforms_active() or dispatch_modes() or forward_ad._current_level >= 0)


def is_dtensor(x: Tensor) -> bool:
    # Importing the module takes long, and whoever has a DTensor has imported it.
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and isinstance(x, module.DTensor)


def is_traced(tensors: Sequence[Tensor]) -> bool:
    return dispatch_modes() > 0 or any(isinstance(x, _TRACED) for x in tensors)


def is_compiled() -> bool:
    """`torch.compile` is tracing, outside any transform. An exported graph may run elsewhere."""
    return bool(TracingContext.try_get()) and not (is_exporting() or transforms_active())


def _transforms() -> set[TransformType]:
    return {level.key() for level in get_interpreter_stack() or ()}


def _is_below_autograd() -> bool:
    """As inside an operator's kernel, whose arguments keep their `requires_grad` and tangents."""
    return torch._C._dispatch_tls_is_dispatch_key_excluded(_AUTOGRAD)


def have_tangents(tensors: Sequence[Tensor]) -> bool:
    if forward_ad._current_level < 0 and type(tensors[0]) is not FunctionalTensor:
        return False
    if not torch._C._is_fwd_grad_enabled() or _is_below_autograd():
        return False
    # `gradcheck` batches gradients with torch's older vmap, which has no tangents to unpack.
    return any(_has_storage(x) and unpack_dual(x).tangent is not None for x in tensors)


def are_differentiated(tensors: Sequence[Tensor]) -> bool:
    if transforms_active():
        # Under `vmap` alone, the question comes again once the batch is folded in.
        return bool(_transforms() - {TransformType.Vmap})
    backward = torch.is_grad_enabled() and any(x.requires_grad for x in tensors)
    return (backward and not _is_below_autograd()) or have_tangents(tensors)


def why_unreadable(call: Call, tensors: Sequence[Tensor]) -> str | None:
    """Why no plugin can be handed these tensors, even with every layer peeled off."""
    contract, listed = call.contract, call.listed
    if listed and are_differentiated(listed):
        return "does not differentiate with respect to the tensors in a list"
    if tensors[1:] and not (contract.derivative and contract.derivative.every_tensor):
        if are_differentiated(tensors[1:]):
            return "differentiates only with respect to its first tensor"
    if transforms_active():
        functionalized = TransformType.Functionalize in _transforms()
        return "does not run under torch.func.functionalize" if functionalized else None
    for x in tensors:
        # Autograd makes tensors of zeros whose address is null.
        if not _has_storage(x) or x._is_zerotensor():
            return "needs a dense tensor with memory of its own"
        if type(x) is not Tensor and not (isinstance(x, _TRACED) or is_dtensor(x)):
            if type(x).__torch_dispatch__ is not Tensor.__torch_dispatch__:
                return f"needs a plain tensor, not {type(x).__name__}"
    return None
