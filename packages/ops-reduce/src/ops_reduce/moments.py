"""Kernels for the mean and variance of slices of a tensor.

A program sums d = x - centre and d^2 in float64, with its slice's first entry as the centre. Then
mean = centre + E[d] and variance = E[d^2] - E[d]^2. That difference loses as many bits as E[d^2]
exceeds it by, so where the centre proves too far out, the program reads its data again around the
mean. It does likewise, scaled by a power of two, where squares of float64 data leave the range.

Parts of a long slice merge by the formula of Chan, Golub and LeVeque (1979): the weighted mean of
their variances, plus the weighted variance of their means.
"""

from typing import Any, NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from registry.floats import exponent_of, power_of_two
from registry.launch.device import follow_previous
from registry.launch.indexing import (
    anywhere,
    as_float64,
    divide,
    offset_of,
    store_rounded,
    tile,
    widen,
)
from registry.launch.strided import Axes, Divisor

_RESCALE = gl.constexpr(600)
"""Scaling by 2 to this power, or its inverse, brings the squares of any float64 into range."""


class Slices(NamedTuple):
    """The input as `count` slices of `length`, each in parts of `part`. All count vectors."""

    count: int  # type: ignore[assignment]
    length: int
    part: int
    starts: Axes
    entries: Axes


class Results(NamedTuple):
    count: int  # type: ignore[assignment]
    axes: Axes
    bessel: Any
    """The bits of length / (length - correction)."""


@gluon.jit
def _sums(
    start: gl.tensor,
    entries: gl.tuple,
    begin: gl.tensor,
    end: gl.tensor,
    term: gl.tensor,
    centre: gl.tensor,
    exponent: gl.tensor,
    UNROLL: gl.constexpr,
) -> tuple[gl.tensor, gl.tensor]:
    """The sums of d = x * 2^exponent - centre and of d^2. Lanes that share a centre are summed."""
    TERMS: gl.constexpr = term.shape[1]
    LANES: gl.constexpr = start.shape[2]
    total = gl.zeros_like(centre + term)
    squares = total
    while begin < end:
        # All the loads come first, or each would wait for the one before.
        loaded = ()  # type: tuple[gl.tensor, ...]
        for step in gl.static_range(UNROLL):
            index = begin + step * TERMS + term
            loaded = loaded + (gl.load(start + offset_of(index, entries) * LANES, index < end),)
        for step in gl.static_range(UNROLL):
            index, x = begin + step * TERMS + term, widen(loaded[step])
            if x.dtype == gl.float64:
                x *= power_of_two(exponent, gl.float64)
            d = gl.where(index < end, x.to(gl.float64) - centre, 0.0)
            if centre.shape[2] == LANES:
                total += d
                squares += d * d
            else:
                total += gl.sum(d, 2, keep_dims=True)
                squares += gl.sum(d * d, 2, keep_dims=True)
        begin += UNROLL * TERMS
    return gl.sum(total, 1, keep_dims=True), gl.sum(squares, 1, keep_dims=True)


@gluon.jit
def _store_results(
    spreads: gl.tensor,
    means: gl.tensor | None,
    results: Results,
    index: gl.tensor,
    mean: gl.tensor,
    variance: gl.tensor,
    unscale: gl.tensor,
    ROOT: gl.constexpr,
) -> None:
    offset, live = offset_of(index, results.axes), index < results.count
    variance *= as_float64(results.bessel)
    spread = gl.sqrt(variance) if ROOT else variance * unscale
    store_rounded(spreads + offset, spread * unscale, live)
    if means is not None:
        store_rounded(means + offset, mean * unscale, live)


@gluon.jit
def measure(
    x: gl.tensor,
    spreads: gl.tensor,
    means: gl.tensor | None,
    partials: gl.tensor | None,
    slices: Slices,
    results: Results,
    tiles: Divisor,
    SLICES: gl.constexpr,
    TERMS: gl.constexpr,
    LANES: gl.constexpr,
    ACROSS: gl.constexpr,
    UNROLL: gl.constexpr,
    ROOT: gl.constexpr,
    INDEX: gl.constexpr,
    CHAINED: gl.constexpr,
) -> None:
    """Measures one part of `SLICES` slices. With `ACROSS`, a vector's lanes are different slices.

    It writes the results or, given `partials`, three (part, slice) planes for `merge`: the mean as
    a sum of two floats, and the standard deviation, which unlike the variance is always in range.
    """
    follow_previous(CHAINED)
    FLOAT64: gl.constexpr = x.dtype.element_ty == gl.float64
    item, term, lane = tile(SLICES, TERMS, LANES, 0 if ACROSS else 1, SLICES if ACROSS else TERMS)
    part, tile_index = divide(gl.program_id(0).to(INDEX), tiles)
    index = tile_index * SLICES + item
    start = x + offset_of(gl.minimum(index, slices.count - 1), slices.starts) * LANES
    begin = part * slices.part
    end = begin + gl.minimum(slices.part, slices.length - begin)
    first, count = start + offset_of(begin, slices.entries) * LANES, end - begin
    if ACROSS:
        first, index = first + lane, index * LANES + lane
    else:
        count *= LANES
    start, share = start + lane, 1 / count.to(gl.float64)

    centre = widen(gl.load(first)).to(gl.float64)
    exponent = gl.zeros_like(index).to(gl.int32)
    total, squares = _sums(start, slices.entries, begin, end, term, centre, exponent, UNROLL)
    if FLOAT64:
        vanished = (exponent_of(squares) < -800) & (exponent_of(centre) < -300)
        exponent = gl.where(exponent_of(squares) > 900, -_RESCALE, gl.where(vanished, _RESCALE, 0))
        if anywhere(exponent != 0):
            centre *= power_of_two(exponent, gl.float64)
            total, squares = _sums(
                start, slices.entries, begin, end, term, centre, exponent, UNROLL
            )
    # The centre is one of the entries, so E[d^2] is at most `count` times the variance.
    MOST_LOSS: gl.constexpr = 16 if FLOAT64 else 4096
    if count > MOST_LOSS:
        if anywhere(squares > MOST_LOSS * (squares - total * share * total)):
            centre += total * share
            total, squares = _sums(
                start, slices.entries, begin, end, term, centre, exponent, UNROLL
            )

    shift = total * share
    variance = squares * share - shift * shift
    variance = gl.where(variance < 0, 0.0, variance)
    mean, unscale = centre + shift, power_of_two(-exponent, gl.float64)
    if partials is None:
        _store_results(spreads, means, results, index, mean, variance, unscale, ROOT)
    else:
        place, live = partials + (3 * part * results.count + index), index < results.count
        gl.store(place, mean * unscale, live)
        gl.store(place + results.count, (shift - (mean - centre)) * unscale, live)
        gl.store(place + 2 * results.count, gl.sqrt(variance) * unscale, live)


@gluon.jit
def merge(
    partials: gl.tensor,
    spreads: gl.tensor,
    means: gl.tensor | None,
    results: Results,
    length: gl.tensor,
    part_length: gl.tensor,
    SLICES: gl.constexpr,
    PARTS: gl.constexpr,
    ROOT: gl.constexpr,
    INDEX: gl.constexpr,
    CHAINED: gl.constexpr,
) -> None:
    """Merges all the parts of `SLICES` slices."""
    follow_previous(CHAINED)
    item, part, _ = tile(SLICES, PARTS, 1, 0, SLICES)
    index = gl.program_id(0).to(INDEX) * SLICES + item
    left = length - part.to(gl.int64) * part_length
    weight = gl.minimum(gl.maximum(left, 0), part_length).to(gl.float64) * (
        1 / length.to(gl.float64)
    )
    first = partials + gl.minimum(index, results.count - 1)
    # Parts past the end repeat the first, with no weight.
    place = first + 3 * gl.where(left > 0, part, 0) * results.count
    mean, rest = gl.load(place), gl.load(place + results.count)
    deviation = gl.load(place + 2 * results.count)

    exponent = gl.max(exponent_of(gl.maximum(gl.abs(mean), deviation)), 1, keep_dims=True)
    scale = power_of_two(-exponent, gl.float64)
    centre = gl.load(first) * scale
    d = (mean * scale - centre) + rest * scale
    shift = gl.sum(weight * d, 1, keep_dims=True)
    d, deviation = d - shift, deviation * scale
    variance = gl.sum(weight * (deviation * deviation + d * d), 1, keep_dims=True)
    unscale = power_of_two(exponent, gl.float64)
    _store_results(spreads, means, results, index, centre + shift, variance, unscale, ROOT)
