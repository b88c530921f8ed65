"""Draws seeded problems. Nothing here touches a tensor."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from random import Random
from typing import Any

from benchmarks.sweep.costs import estimated_ms
from benchmarks.sweep.problems import (
    FACTORISATIONS,
    QR,
    RESIZES,
    TRIANGLES,
    VARIANCES,
    Problem,
)
from registry.testing import KINDS, SCALES
from registry.testing.rows import DTYPES

LARGEST_SIZE = 8192
LARGEST_BATCH = 10**6
_LONE_MATRIX_ALLOWANCE = 100
"""A single matrix may cost this many times the bound, or the largest sizes would never come up."""

_FLOATS = ("f16", "bf16", "f32", "f32", "f64")
_INTEGERS = ("u8", "i8", "i16", "i32", "i64")


def draw(ops: Sequence[str], seed: int, count: int, most_ms: float) -> list[Problem]:
    """The ops take turns, QR and eigh twice. An op's problems do not depend on the other ops."""
    streams = {op: problems_of(op, seed, most_ms) for op in ops}
    turns = itertools.cycle([*ops, *(op for op in ops if op in FACTORISATIONS)])
    return [next(streams[op]) for op in itertools.islice(turns, count)]


def problems_of(op: str, seed: int, most_ms: float) -> Iterator[Problem]:
    """An endless stream, each with an estimated time of at most `most_ms`."""
    rng = Random(f"{op} {seed}")
    allowed = most_ms * (_LONE_MATRIX_ALLOWANCE if op in FACTORISATIONS else 1)
    while True:
        problem = _unbatched(op, rng)
        each = estimated_ms(problem)
        if each > allowed:
            continue
        if op != "trace" and rng.random() < 0.8:
            problem = problem.with_batch(_size(rng, min(int(most_ms / each), LARGEST_BATCH) or 1))
        yield replace(problem, layout=_layout(problem, rng))


def _size(rng: Random, largest: int = LARGEST_SIZE) -> int:
    """Log-uniform, and often moved to a prime, a whole number of tiles, or one past that."""
    size = int((largest + 1) ** rng.random())
    tile = 2 ** max(size.bit_length() - rng.choice([1, 2]), 0)
    tiles = round(size / tile) * tile
    prime = next(n for n in itertools.count(max(size, 2)) if _is_prime(n))
    return min(rng.choice([size, size, prime, tiles, tiles + 1]), largest)


def _is_prime(n: int) -> bool:
    return all(n % divisor for divisor in range(2, math.isqrt(n) + 1))


def _layout(problem: Problem, rng: Random) -> str:
    views = ["transposed", "padded", "stepped"]
    views += [] if problem.op.endswith("_") else ["broadcast"]
    views += ["nhwc"] * 3 if len(problem.shape) > 3 else []
    return rng.choice(views) if rng.random() < 0.45 else "contiguous"


def _flags(rng: Random, *names: str) -> dict[str, Any]:
    return {name: rng.random() < 0.5 for name in names}


def _unbatched(op: str, rng: Random) -> Problem:
    if op in FACTORISATIONS:
        problem = _qr(op, rng) if op in QR else _eigh(op, rng)
        if rng.random() < 0.5:
            return problem
        kind = "mixed" if rng.random() < 0.25 else rng.choice(KINDS)
        return replace(problem, kind=kind, scale=rng.choice([1.0, 1.0, *SCALES]))
    if op in TRIANGLES:
        m, n = _sides(rng)
        diagonal = rng.choice([0, 0, 1, -1, rng.randint(-m, n)])
        return Problem(op, rng.choice(list(DTYPES)), (1, m, n), options={"diagonal": diagonal})
    if op in VARIANCES:
        return _variance(op, rng)
    if op in RESIZES:
        return _resize(op, rng)
    if op == "unfold_backward":
        return _unfold(rng)
    dtype = rng.choice([*_FLOATS, *_INTEGERS, "bool"])
    if op == "trace":
        return Problem(op, dtype, _sides(rng))
    kind = rng.choice(["gaussian", "few_values"])
    options = _flags(rng, "return_inverse", "return_counts")
    return Problem(op, dtype, (1, _size(rng)), kind=kind, options=options)


def _sides(rng: Random) -> tuple[int, int]:
    m = _size(rng)
    return m, m if rng.random() < 0.5 else _size(rng)


def _qr(op: str, rng: Random) -> Problem:
    m, n = _sides(rng)
    if op == "householder_product":
        m, n = max(m, n), min(m, n)
    problem = Problem(op, rng.choice(["f32", "f32", "f32", "f64"]), (1, m, n))
    if op == "qr":
        return replace(problem, options={"mode": rng.choice(["reduced"] * 3 + ["complete", "r"])})
    if op == "ormqr":
        return replace(problem, width=_size(rng), options=_flags(rng, "left", "transpose"))
    return problem


def _eigh(op: str, rng: Random) -> Problem:
    n, dtype = _size(rng), rng.choice(["f32"] * 8 + ["f64", "f64", "c64", "c128"])
    return Problem(op, dtype, (1, n, n), options=rng.choice([{}, {}, {"UPLO": "U"}]))


def _variance(op: str, rng: Random) -> Problem:
    shape = (1, *(_size(rng) for _ in range(rng.choice([1, 1, 2, 3]))))
    dims = tuple(sorted(rng.sample(range(len(shape)), rng.randint(1, len(shape)))))
    kind = rng.choice(["gaussian", "gaussian", "offset"])
    options = {"dim": dims, "correction": rng.choice([0, 1])}
    return Problem(op, rng.choice(_FLOATS), shape, kind=kind, options=options)


def _resize(op: str, rng: Random) -> Problem:
    extents = [_size(rng) for _ in range(3 if "3d" in op else 2)]
    factors = [factor for factor in (0.37, 0.5, 1.7, 2.0, 2.0, 4.0) if factor * min(extents) >= 1]
    options = _flags(rng, "align_corners" if "bilinear" in op else "exact")
    if rng.random() < 0.6:
        options["scale_factor"] = rng.choice(factors)
    else:
        options["size"] = tuple(math.ceil(n * 4 ** rng.uniform(-1, 1)) for n in extents)
    dtypes = (*_FLOATS, "u8") if "nearest" in op and "backward" not in op else _FLOATS
    return Problem(op, rng.choice(dtypes), (1, _size(rng), *extents), options=options)


def _unfold(rng: Random) -> Problem:
    shape = (1, *(_size(rng) for _ in range(rng.choice([1, 1, 2]))))
    size = _size(rng, shape[1])
    options = {"dim": 1, "size": size, "step": math.ceil(size * 2 ** rng.uniform(-4, 1))}
    return Problem("unfold_backward", rng.choice(_FLOATS * 2 + _INTEGERS), shape, options=options)
