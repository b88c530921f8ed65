import math
import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.autograd import gradcheck, gradgradcheck

import registry
from ops_resample import upsample, upsample_backward
from registry.ops.resampling import Resize
from registry.testing.tensors import (
    FLOATS,
    assert_captures,
    assert_keeps_promises,
    assert_same,
    cases,
    opinfo_samples,
    random_tensor,
    random_view,
)

MODES = ["nearest", "nearest-exact", "bilinear"]


def interpolate(x, size=None, scale_factor=None, mode="nearest", align_corners=None):
    """`F.interpolate`, on our kernels."""
    if mode == "bilinear":
        function = registry.get("upsample_bilinear2d", impl="ops-resample")
        return function(x, size, scale_factor, bool(align_corners))
    function = registry.get(f"upsample_nearest{x.ndim - 2}d", impl="ops-resample")
    return function(x, size, scale_factor, exact=mode == "nearest-exact")


def reference(x, **options):
    """torch's result. Its CPU kernels round nearest's indices unlike its CUDA ones, which rule."""
    if x.is_cuda or options["mode"] == "bilinear":
        wide = x.float() if x.dtype in FLOATS[:2] else x
        return F.interpolate(wide, **options).to(x.dtype)
    result = F.interpolate(x, **options)
    scales = np.broadcast_to(options.get("scale_factor") or 0, x.ndim - 2)
    for dim, given in enumerate(scales, 2):
        inputs, outputs = x.shape[dim], result.shape[dim]
        if inputs != outputs or x.ndim == 5:
            scale = np.float32(1 / given) if given else np.float32(inputs) / np.float32(outputs)
            position = (torch.arange(outputs) + 0.5 * (options["mode"] != "nearest")) * scale
            x = x.index_select(dim, position.long().clamp(max=inputs - 1))
    return x


def assert_agrees(result, expected, mode):
    (torch.testing.assert_close if mode == "bilinear" else assert_same)(result, expected)


def random_problem(rng, device, dtypes):
    mode = rng.choice(MODES)
    axes = 2 if mode == "bilinear" else rng.choice([2, 3])
    shape = [rng.choice([1, 2]), rng.choice([1, 3, 8]), *rng.choices([1, 2, 4, 5, 9], k=axes)]
    x = random_view(rng, shape, rng.choice(dtypes[: 4 if mode == "bilinear" else None]), device)
    if rng.random() < 0.3:
        x = x.movedim(1, -1).contiguous().movedim(-1, 1)
    options = {"mode": mode, "align_corners": rng.random() < 0.5 if mode == "bilinear" else None}
    if rng.random() < 0.5:
        return x, options | {"size": rng.choices([1, 2, 3, 8, 13], k=axes)}
    scales = [rng.choice([1.3, 1.5, 2, 3] + [0.4, 0.5] * (n > 2)) for n in shape[2:]]
    # torch's CPU kernels, unlike its CUDA ones, ignore a scale that leaves one size alone.
    scales = [
        1 if int(n * s) == n and x.is_cpu else s for n, s in zip(shape[2:], scales, strict=True)
    ]
    return x, options | {"scale_factor": [float(scale) for scale in scales]}


@pytest.mark.parametrize("mode", MODES)
def test_opinfo_samples(device, mode):
    for sample in opinfo_samples("nn.functional.interpolate", device, torch.float32, mode):
        x, options = sample.input, dict(sample.kwargs)
        if x.ndim == 3:
            continue
        expected = F.interpolate(x, *sample.args, **options)
        if options.pop("recompute_scale_factor", False):
            options |= {"size": expected.shape[2:], "scale_factor": None}
        assert_agrees(interpolate(x, *sample.args, **options), expected, mode)


@pytest.mark.parametrize("seed", cases(50))
def test_random_shapes_strides_and_dtypes(device, seed):
    x, options = random_problem(random.Random(seed), device, (*FLOATS, torch.uint8))
    result, like = interpolate(x, **options), F.interpolate(x, **options)
    assert_agrees(result, reference(x, **options), options["mode"])
    assert result.stride() == like.stride()


@pytest.mark.parametrize("seed", cases(36))
def test_the_backward_pass_is_the_transpose(device, seed):
    rng = random.Random(1000 + seed)
    x, options = random_problem(rng, device, FLOATS)
    result = interpolate(x.requires_grad_(), **options)
    grad = random_view(rng, result.shape, x.dtype, device)
    if rng.random() < 0.4:
        grad = grad.movedim(1, -1).contiguous().movedim(-1, 1)
    wide = x.detach().to(torch.promote_types(x.dtype, torch.float32)).requires_grad_()
    if options["mode"] == "bilinear":
        (expected,) = torch.autograd.grad(reference(wide, **options), wide, grad.to(wide.dtype))
    else:
        # torch's backward pass rounds indices unlike its forward pass, so follow each pixel.
        numbers = torch.arange(x.numel(), dtype=torch.float32, device=device).view(x.shape)
        sources = reference(numbers, **options).long().flatten()
        expected = wide.new_zeros(x.numel()).index_add_(0, sources, grad.flatten().to(wide.dtype))
    torch.testing.assert_close(
        torch.autograd.grad(result, x, grad)[0], expected.view(x.shape).to(x.dtype)
    )


@pytest.mark.parametrize(
    ("mode", "shape"), [("bilinear", (2, 3, 5, 1)), ("nearest", (2, 3, 4, 5, 1))]
)
@pytest.mark.parametrize("channels_last", [False, True])
def test_a_single_column(device, mode, shape, channels_last):
    x = random_tensor(shape, torch.float32, device)
    x = (x.movedim(1, -1).contiguous().movedim(-1, 1) if channels_last else x).requires_grad_()
    size = (*(2 * extent for extent in shape[2:-1]), 1)
    result, expected = (f(x, size=size, mode=mode) for f in (interpolate, F.interpolate))
    torch.testing.assert_close(result, expected)
    grad = expected.detach().square()
    torch.testing.assert_close(*(torch.autograd.grad(y, x, grad) for y in (result, expected)))


@pytest.mark.parametrize("seed", cases(20))
def test_walking_down_the_rows_changes_nothing(device, seed):
    rng = random.Random(2000 + seed)
    x, options = random_problem(rng, device, FLOATS)
    resize = Resize(x.shape, F.interpolate(x, **options).shape, None)
    linear, variant = options["mode"] == "bilinear", rng.random() < 0.5
    walked, apart = (
        upsample.upsample(linear, upsample.Tuning(narrowest_bytes=limit))(x, resize, variant)
        for limit in (0, 10**6)
    )
    assert_agrees(walked, apart, options["mode"])


@pytest.mark.parametrize("seed", cases(24))
def test_the_backward_walk_may_go_by_rows_or_by_slices(device, seed):
    rng = random.Random(3000 + seed)
    x, options = random_problem(rng, device, FLOATS)
    grad = random_view(rng, F.interpolate(x, **options).shape, x.dtype, device)
    if rng.random() < 0.4:
        grad = grad.movedim(1, -1).contiguous().movedim(-1, 1)
    problem = grad, Resize(x.shape, grad.shape, None), rng.random() < 0.5
    by_rows, by_slices = (
        upsample_backward.backward(options["mode"] == "bilinear", tuning)(*problem)
        for tuning in (
            upsample_backward.Tuning(narrow=0, low=0),
            upsample_backward.Tuning(narrow=10**6, stack_items=rng.choice([1, 40, 200])),
        )
    )
    torch.testing.assert_close(by_slices, by_rows)


def assert_is_the_transpose(x, **options):
    """<up(x), g> = <x, down(g)>, which fails if a reader is lost or counted twice."""
    result = interpolate(x.requires_grad_(), **options)
    grad = random_tensor(result.shape, x.dtype, x.device, 1)
    (back,) = torch.autograd.grad(result, x, grad)
    torch.testing.assert_close((x * back).sum(), (result * grad).sum(), rtol=0, atol=1e-7)


@pytest.mark.parametrize("seed", cases(12))
def test_a_long_axis_beside_a_narrow_one(device, seed):
    rng = random.Random(seed)
    shape, size = [rng.randint(30, 300), rng.randint(1, 5)], [rng.randint(1, 99), rng.randint(1, 4)]
    step, mode = rng.choice([1, -1]), rng.choice(MODES)
    x = random_tensor([1, 2, *shape[::step]], torch.float64, device)
    corners = rng.random() < 0.5 if mode == "bilinear" else None
    assert_is_the_transpose(x, size=size[::step], mode=mode, align_corners=corners)


@pytest.mark.gpu
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("inputs", "outputs"), [(5_000_011, 40_000_003), (40_000_003, 7_000_001)])
def test_an_axis_too_long_for_float32_to_count(device, mode, inputs, outputs):
    x = random_tensor([1, 1, 1, inputs], torch.float64, device)
    assert_is_the_transpose(x, size=(1, outputs), mode=mode)


@pytest.mark.parametrize(("linear", "shape"), [(True, (1, 2, 3, 2)), (False, (1, 1, 2, 3, 2))])
def test_windows_wider_than_the_taps_in_registers(device, linear, shape):
    resize = Resize(shape, (*shape[:2], *(7, 5, 11)[5 - len(shape) :]), None)
    grad = random_tensor(resize.output, torch.float64, device)
    narrow = upsample_backward.Tuning(most_columns=2, most_threads=2, most_taps=2)
    results = [
        upsample_backward.backward(linear, tuning)(grad, resize, False)
        for tuning in (upsample_backward.Tuning(), narrow)
    ]
    torch.testing.assert_close(*results)
    torch.testing.assert_close(results[0].sum(), grad.sum())


def row(device, *values, dtype=torch.float32):
    return torch.tensor([[[values]]], dtype=dtype, device=device)


def test_float64_is_not_computed_in_float32(device):
    ramp = interpolate(row(device, 1, 1 + 1e-9, dtype=torch.float64), (1, 4), mode="bilinear") - 1
    assert ramp.flatten().tolist() == pytest.approx([0, 0.25e-9, 0.75e-9, 1e-9], abs=1e-15)


def test_the_given_scale_is_used(device):
    result = interpolate(row(device, 0, 1, 2), scale_factor=(1, 1.5), mode="bilinear")
    assert result.flatten().tolist() == pytest.approx([0, 0.5, 7 / 6, 11 / 6])


@pytest.mark.parametrize("turn", [torch.clone, lambda x: x.mT])
def test_a_zero_weight_spreads_no_nan(device, turn):
    x = turn(row(device, 1, math.nan, 3)).requires_grad_()
    result = interpolate(x, x.shape[2:], mode="bilinear")
    assert_same(result, x)
    assert_same(torch.autograd.grad(result, x, x)[0], x)
    expected = turn(row(device, 1, math.nan, math.nan, math.nan, 3))
    assert_same(interpolate(x, expected.shape[2:], None, "bilinear", True), expected)


def test_the_two_nearest_modes(device):
    x = row(device, *range(6))
    assert interpolate(x, (1, 2)).flatten().tolist() == [0, 3]
    assert interpolate(x, (1, 2), mode="nearest-exact").flatten().tolist() == [1, 4]


def test_indices_round_as_in_cuda_torch_in_both_passes(device):
    x = row(device, 0, 1).requires_grad_()
    result = interpolate(x, (1, 82))
    assert result.flatten().tolist() == [0] * 42 + [1] * 40
    assert torch.autograd.grad(result.sum(), x)[0].flatten().tolist() == [42, 40]


def test_backward_of_downsampling(device):
    x = row(device, *[1] * 6).requires_grad_()
    interpolate(x, (1, 2)).sum().backward()
    assert x.grad.flatten().tolist() == [1, 0, 0, 1, 0, 0]


def test_a_float16_backward_pass_loses_nothing(device):
    x = torch.ones(1, 1, 2, 2, dtype=torch.float16, device=device, requires_grad=True)
    interpolate(x, 160, mode="bilinear").sum().backward()
    assert x.grad.flatten().tolist() == [6400] * 4


def test_slices_are_read_through_their_strides(device):
    x = random_tensor((2, 3, 3, 2, 4), torch.float32, device)
    for view in x[:, :, 1:], x[:, :, 0]:
        assert_same(interpolate(view, scale_factor=2), interpolate(view.contiguous(), None, 2))


def test_an_empty_batch(device):
    x = torch.empty(0, 2, 3, 3, device=device, requires_grad=True)
    result = interpolate(x, 5, mode="bilinear")
    assert result.shape == (0, 2, 5, 5)
    assert torch.autograd.grad(result.sum(), x)[0].shape == x.shape


@pytest.mark.parametrize("mode", ["nearest-exact", "bilinear"])
def test_gradients_to_the_second_order_and_promises(device, mode):
    def function(x):
        return interpolate(x, scale_factor=1.7, mode=mode)

    x = random_tensor((1, 1, 2, 3), torch.float64, device)
    assert_keeps_promises(function, x.half())
    assert gradcheck(function, x.requires_grad_(), fast_mode=True, check_batched_grad=True)
    assert gradgradcheck(function, x, fast_mode=True)


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((1, 1, 2, 2), {}),
        ((1, 1, 2, 2), {"size": 2, "scale_factor": 2}),
        ((1, 1, 2, 2), {"size": (2, 2, 2)}),
        ((1, 1, 2, 2), {"size": 0}),
        ((1, 1, 2, 2), {"size": 2.5}),
        ((1, 1, 2, 2), {"scale_factor": 0.1}),
        ((1, 0, 2, 2), {"size": 2}),
    ],
)
def test_bad_arguments_raise_what_torch_raises(shape, options):
    with pytest.raises((TypeError, ValueError, RuntimeError)) as expected:
        F.interpolate(torch.ones(shape), **options)
    with pytest.raises(expected.type, match="upsample_nearest2d: "):
        interpolate(torch.ones(shape), **options)


@pytest.mark.parametrize(
    ("op", "rank", "variant"),
    [("bilinear2d", 4, "align_corners"), ("nearest2d", 4, "exact"), ("nearest3d", 5, "exact")],
)
@pytest.mark.parametrize("chosen", [False, True])
def test_the_torch_fallbacks_agree(device, op, rank, variant, chosen):
    x = random_tensor([3] * rank, torch.float32, device)
    options, results = {"scale_factor": 1.7, variant: chosen}, []
    for impl in "torch", "ops-resample":
        result = registry.get(f"upsample_{op}", impl=impl)(x, **options)
        backward = registry.get(f"upsample_{op}_backward", impl=impl)
        results.append((result, backward(result, x.shape, **options)))
        with pytest.raises(RuntimeError, match="grad must have the shape"):
            backward(x, x.shape, **options)
    torch.testing.assert_close(*results)


@pytest.mark.gpu
@pytest.mark.parametrize("mode", MODES)
def test_many_sizes_in_turn_agree_with_cuda_torch(device, mode):
    rng = random.Random(0)
    for _ in range(200):
        x = torch.randn(1, 2, rng.randint(1, 300), 4 * rng.randint(1, 99), device=device)
        size = rng.randint(1, 400), 4 * rng.randint(1, 150)
        assert_agrees(interpolate(x, size, mode=mode), F.interpolate(x, size, mode=mode), mode)


@pytest.mark.gpu
def test_70000_planes_in_a_cuda_graph(device):
    backward = registry.get("upsample_bilinear2d_backward", impl="ops-resample")
    x = random_tensor((7, 10000, 3, 3), torch.float32, device)
    assert_captures(lambda x: backward(interpolate(x, 6, mode="bilinear"), x.shape, 6), x)
    assert_same(interpolate(x, 6), F.interpolate(x, 6))


@pytest.mark.gpu
@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_past_2_to_the_32_entries(device, mode, layout):
    x = random_tensor((33, 8, 1024, 1024), torch.float16, device).contiguous(memory_format=layout)

    def both_passes(x):
        result = interpolate(x.requires_grad_(), scale_factor=4, mode=mode)
        return result[-1].clone(), torch.autograd.grad(result, x, result.detach())[0][-1]

    assert_same(both_passes(x), both_passes(x[-1:].detach()))


def test_a_repeated_call_heeds_strides_alignment_and_a_pending_sign(device):
    upsample = registry.get("upsample_bilinear2d", impl="ops-resample")
    memory, shape = random_tensor([257], torch.float32, device), (2, 8, 4, 4)
    aligned, shifted = (x.view(2, 4, 4, 8).movedim(3, 1) for x in (memory[:-1], memory[1:]))
    for x in aligned, shifted, torch._neg_view(aligned), memory[:-1].view(shape), aligned:
        expected = F.interpolate(x.resolve_neg(), scale_factor=2.0, mode="bilinear")
        torch.testing.assert_close(upsample(x, scale_factor=2.0), expected)


def spread_out(shape, strides, device):
    """Random entries in an allocation of gigabytes, whose other pages are never touched."""
    x = torch.empty_strided(shape, strides, dtype=torch.float16, device=device)
    return x.copy_(random_tensor(shape, x.dtype, device))


def test_a_row_stride_that_fits_32_bits_only_in_vectors(device):
    upsample = registry.get("upsample_bilinear2d", impl="ops-resample")
    x = spread_out((1, 8, 2, 4), (2**32 + 64, 1, 2**31 + 32, 8), device)
    assert_same(upsample(x, scale_factor=2), upsample(x.contiguous(), scale_factor=2))


def test_a_window_that_spans_over_2_to_the_31_entries(device):
    backward = registry.get("upsample_nearest2d_backward", impl="ops-resample")
    grad = spread_out((1, 1, 2, 3), (1, 1, 1, 2**30), device)
    sizes = (1, 1, 2, 1), (2, 3)
    assert_same(backward(grad, *sizes), backward(grad.contiguous(), *sizes))
