"""The calls that `tune` times for the built-in ops, and how it checks each implementation.

The variances and upsampling have none: torch's results can be wrong, so speed does not decide.
"""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from registry import testing
from registry.records import Trial
from registry.testing.tensors import assert_same, random_tensor

Function = Callable[..., Any]

# Sizes are 4 apart, so that each lies within the reach of a measurement.
_MATRIX_SIZES = (2, 8, 32, 128, 512, 2048)
_BATCHES = (1, 4, 16, 64, 256)
_MOST_MATRIX_ENTRIES = 2**22
_SIDES = (256, 1024, 2048, 4096, 8192)
_LENGTHS = (2**15, 2**17, 2**19, 2**21, 2**23)
_HARD_KINDS = ("covariance", "sparse_rank_one", "ones")


def _batches(dtypes: tuple[torch.dtype, ...]) -> Iterator[tuple[torch.dtype, int, int]]:
    for dtype, n, batch in itertools.product(dtypes, _MATRIX_SIZES, _BATCHES):
        if batch * n * n <= _MOST_MATRIX_ENTRIES:
            yield dtype, batch, n


def _check_on_hard_matrices(
    build: Callable[..., Tensor], batch: int, check: Callable[[Function, Tensor], None], f: Function
) -> None:
    """Libraries change their algorithm with the batch size, so the check keeps to the timed one."""
    # The extreme scales are left to the first kind, because LAPACK's reference is slow.
    hard = torch.cat([build(_HARD_KINDS[0], scales=testing.SCALES), build(_HARD_KINDS[1:])])
    for first in range(0, len(hard), batch):
        check(f, hard[torch.arange(first, first + batch) % len(hard)])


def _reflectors(A: Tensor) -> tuple[Tensor, ...]:
    return tuple(x.to(A.device) for x in torch.geqrf(A.cpu()))


def _identities(A: Tensor) -> Tensor:
    return torch.eye(A.shape[-1], dtype=A.dtype, device=A.device).expand_as(A).contiguous()


def _qr_arguments(op: str, A: Tensor) -> tuple[Tensor, ...]:
    if op in ("geqrf", "qr"):
        return (A,)
    return (*_reflectors(A), _identities(A)) if op == "ormqr" else _reflectors(A)


def _check_qr(op: str, function: Function, A: Tensor) -> None:
    arguments = _qr_arguments(op, A)
    results = function(*arguments)
    if op == "geqrf":
        testing.assert_qr_accurate(A, *results)
    elif op == "qr":
        testing.assert_factors_accurate(A, *results)
    else:
        testing.assert_factors_accurate(A, results, arguments[0].triu())


def _check_eigh(op: str, function: Function, A: Tensor) -> None:
    if op == "eigh":
        testing.assert_eigh_accurate(A, *function(A))
    else:
        testing.assert_eigvalsh_accurate(A, function(A))


def _matrix_trial(
    build: Callable[..., Tensor],
    batch: int,
    arguments: Callable[[Tensor], tuple[Any, ...]],
    check: Callable[[Function, Tensor], None],
) -> Trial:
    return Trial(
        lambda: arguments(build(["gaussian"] * batch)),
        functools.partial(_check_on_hard_matrices, build, batch, check),
    )


def qr_family(op: str, device: torch.device) -> Iterator[Trial]:
    arguments, check = functools.partial(_qr_arguments, op), functools.partial(_check_qr, op)
    for dtype, batch, n in _batches((torch.float32, torch.float64)):
        build = functools.partial(testing.matrices, m=n, n=n, dtype=dtype, device=device)
        yield _matrix_trial(build, batch, arguments, check)


def eigh_family(op: str, device: torch.device) -> Iterator[Trial]:
    for dtype, batch, n in _batches((torch.float32, torch.float64)):
        build = functools.partial(testing.symmetric_matrices, n=n, dtype=dtype, device=device)
        yield _matrix_trial(build, batch, lambda A: (A,), functools.partial(_check_eigh, op))


def _exact_trial(reference: Function, build: Callable[[], Tensor], *options: Any) -> Trial:
    def check(function: Function) -> None:
        assert_same(function(build(), *options), reference(build(), *options))

    return Trial(lambda: (build(), *options), check)


def _integers(shape: tuple[int, ...], bits: int, device: torch.device) -> Tensor:
    return random_tensor(shape, torch.int64, device) >> (64 - bits)


def triangles(op: str, device: torch.device) -> Iterator[Trial]:
    for dtype, side in itertools.product((torch.float32, torch.bfloat16), _SIDES):
        build = functools.partial(random_tensor, (1, side, side), dtype, device)
        yield _exact_trial(getattr(Tensor, op), build)


def traces(op: str, device: torch.device) -> Iterator[Trial]:
    for side in _SIDES:
        # Small whole numbers have the same sum in any order.
        yield _exact_trial(torch.trace, lambda n=side: _integers((n, n), 8, device).float())  # type: ignore[misc]


def unique_integers(op: str, device: torch.device) -> Iterator[Trial]:
    for length, inverse, counts in itertools.product(_LENGTHS, (False, True), (False, True)):
        build = functools.partial(_integers, (length,), 16, device)
        yield _exact_trial(torch.unique, build, True, inverse, counts)
