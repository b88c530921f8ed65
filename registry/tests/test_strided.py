import random

import pytest
import torch
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from registry.launch import Pointer, strided
from registry.launch.indexing import offset_of, own_vectors
from registry.launch.strided import Indexing, Planned, Strided, result
from registry.testing.tensors import assert_same, cases, random_view


@gluon.jit
def copy(x, out, axes, count, INDEX: gl.constexpr):
    item, _ = own_vectors(512, 1, INDEX)
    gl.store(out + item, gl.load(x + offset_of(item, axes), item < count), item < count)


def plan_copy(plan, x):
    out, indexing = result(plan, x.shape, x.data.dtype), Indexing(x)
    axes = indexing.axes(x, range(len(x.shape)))
    plan.launch(copy, -(-x.numel // 512), x.bits, out.bits, axes, x.numel, indexing.dtype)
    return [out]


def described(shape, strides, dtype=torch.float32, aligned=True):
    return Strided(Pointer(1, 0, dtype, aligned), shape, strides)


@pytest.mark.parametrize("wide", [False, True])
def test_offsets_follow_any_strides(device, monkeypatch, wide):
    if wide:
        monkeypatch.setattr(strided, "_NARROW_LIMIT", 0)
    run = Planned(plan_copy)
    for rng in map(random.Random, cases(10)):
        x = random_view(rng, rng.choices([1, 2, 3, 7], k=rng.randrange(5)), torch.float32, device)
        assert_same(run(x), [x])


def test_a_pending_sign_is_applied(device):
    x = torch.randn(5, dtype=torch.complex64, device=device).conj()
    for view in x, x.imag:
        assert_same(Planned(plan_copy)(view), [view.clone()])


@pytest.mark.parametrize(("length", "bits"), [(8, 32), (2**31, 64)])
def test_division_is_exact_up_to_the_largest_index(length, bits):
    indexing, rng, top = Indexing(described((length,), (1,))), random.Random(0), 2 ** (bits - 1) - 1
    for value in 1, 2, 3, 7, 641, 2**30 + 1, top, *(rng.randint(1, top) for _ in range(50)):
        _, multiplier, shift = indexing.divisor(value)
        for n in 0, value - 1, value, top // value * value - 1, top:
            assert ((n * (multiplier % 2**bits) >> bits) + n) >> shift == n // value


def test_vectors_need_alignment_and_dividing_strides():
    assert described((3, 8), (8, 1)).lanes(1) == 4
    assert described((3, 8), (8, 1), torch.bfloat16).lanes(1) == 8
    assert described((3, 8), (10, 1)).lanes(1) == 2
    assert described((1, 8), (9, 1)).lanes(1) == 4
    assert described((3, 8), (16, 2)).lanes(1) == 1
    assert described((3, 8), (8, 1), aligned=False).lanes(1) == 1
