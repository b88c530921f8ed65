"""Messages between programs of one launch, through global memory.

Each 64-bit word holds a float32 and a tag that says which message it belongs to. A word arrives
whole, so the reader needs no fence or flag: it reads until it sees the tag that it expects.
"""

import torch
import triton
import triton.language as tl

from registry.launch import Matrices, Plan
from registry.launch.device import follow_previous

_WORDS_PER_PROGRAM = 1024


def allocate_mailboxes(plan: Plan, batch: int, words: int, boxes: int) -> Matrices:
    """For each matrix, `boxes` columns of `words`. They are empty; tags must not be 0."""
    mailboxes, size = plan.allocate(torch.int64, batch, words, boxes), batch * words * boxes
    programs = triton.cdiv(size, _WORDS_PER_PROGRAM)
    plan.launch(_clear, programs, mailboxes.data, size, WORDS=_WORDS_PER_PROGRAM)
    return mailboxes


@triton.jit
def _clear(words: tl.tensor, size: tl.tensor, WORDS: tl.constexpr, CHAINED: tl.constexpr) -> None:
    follow_previous(CHAINED)
    index = tl.program_id(0).to(tl.int64) * WORDS + tl.arange(0, WORDS)
    tl.store(words + index, 0, index < size)


@triton.jit
def send(words: tl.tensor, values: tl.tensor, tag: tl.tensor) -> None:
    bits = values.to(tl.uint32, bitcast=True).to(tl.int64)
    tl.atomic_xchg(words, (tl.cast(tag, tl.int64) << 32) | bits, sem="relaxed")


@triton.jit
def receive(first_words: tl.tensor, second_words: tl.tensor, tag: tl.tensor) -> tl.tuple:
    """Waits for two vectors at once."""
    first, second = tl.load(first_words, volatile=True), tl.load(second_words, volatile=True)
    while tl.min(tl.minimum((first >> 32).to(tl.int32), (second >> 32).to(tl.int32)), 0) < tag:
        first, second = tl.load(first_words, volatile=True), tl.load(second_words, volatile=True)
    return _value(first), _value(second)


@triton.jit
def _value(word: tl.tensor) -> tl.tensor:
    return word.to(tl.int32).to(tl.float32, bitcast=True)
