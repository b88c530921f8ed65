"""Messages between programs of one launch, through global memory.

Each 64-bit word holds 32 bits of a number and a tag that says which message it belongs to. A word
arrives whole, so the reader needs no fence or flag: it reads until it sees the tag that it expects.
A float64 takes two words.
"""

import torch
import triton
import triton.language as tl

from registry.launch import Matrices, Plan
from registry.launch.device import follow_previous

_WORDS_PER_PROGRAM = 1024


def allocate_mailboxes(
    plan: Plan, dtype: torch.dtype, batch: int, numbers: int, boxes: int
) -> Matrices:
    """For each matrix, `boxes` columns for that many `numbers`. They are empty; tags start at 1."""
    words = numbers * dtype.itemsize // 4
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
def send(
    box: tl.tensor, place: tl.tensor, values: tl.tensor, tag: tl.tensor, wanted: tl.tensor
) -> None:
    WORDS: tl.constexpr = values.dtype.primitive_bitwidth // 32
    bits = values.to(tl.int64 if WORDS == 2 else tl.int32, bitcast=True).to(tl.int64)
    for word in tl.static_range(WORDS):
        tagged = tl.cast(tag, tl.int64) << 32 | (bits >> 32 * word) & 0xFFFFFFFF
        tl.atomic_xchg(box + place * WORDS + word, tagged, wanted & (place >= 0), sem="relaxed")


@triton.jit
def receive(
    box: tl.tensor, place: tl.tensor, wanted: tl.tensor, tag: tl.tensor, DTYPE: tl.constexpr
) -> tl.tensor:
    """Waits until all the wanted places of a matrix have arrived. The others read as zero."""
    WORDS: tl.constexpr = DTYPE.primitive_bitwidth // 32
    words, blank = box + place * WORDS, tl.cast(tag, tl.int64) << 32
    low = place.to(tl.int64)
    high, oldest = low, 0
    while oldest < tag:
        low = tl.load(words, wanted, blank, volatile=True)
        high = tl.load(words + 1, wanted, blank, volatile=True) if WORDS == 2 else low
        tags = tl.minimum((low >> 32).to(tl.int32), (high >> 32).to(tl.int32))
        oldest = tl.min(tl.min(tags, 0), 0)
    if WORDS == 2:
        return (high << 32 | low & 0xFFFFFFFF).to(DTYPE, bitcast=True)
    else:
        return low.to(tl.int32).to(DTYPE, bitcast=True)
