"""Looks for NaN at the cost of one launch. The kernel answers straight into the host's memory."""

import threading
from collections.abc import Callable

import torch
import triton
import triton.language as tl
from torch import Tensor

from registry.launch import Plan
from registry.launch.indexing import widen
from registry.launch.strided import Planned, Strided

_BLOCK = 2048
_thread = threading.local()


@triton.jit
def _flag_nan(x: tl.tensor, flag: tl.tensor, count: tl.tensor, BLOCK: tl.constexpr) -> None:
    position = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    values = widen(tl.load(x + position, position < count, 0.0))
    if tl.max((values != values).to(tl.int32)) != 0:
        tl.store(flag, 1)


def plan_screen(plan: Plan, x: Strided) -> list[Strided]:
    flag = plan.tensor(torch.int32)
    plan.launch(_flag_nan, triton.cdiv(x.numel, _BLOCK), x.data, flag, x.numel, _BLOCK)
    return []


_screen = Planned(plan_screen)


def screen(x: Tensor) -> Callable[[], int]:
    """Starts on a contiguous x. After a wait for the stream, the result says if it holds NaN."""
    if not _thread.__dict__:
        flag = torch.zeros(1, dtype=torch.int32, device="cpu", pin_memory=torch.cuda.is_available())
        _thread.flag, _thread.value = (flag,), flag.numpy()
    _thread.value[0] = 0
    _screen(x, extra=_thread.flag)
    return _thread.value.item
