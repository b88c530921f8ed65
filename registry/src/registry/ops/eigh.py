"""Contracts of `eigh`, `eigvalsh` and `eigh_ex`. A plugin supplies one `Solver` for all three."""

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from registry.ops import aten
from registry.ops.arguments import SEQUENCES, integer
from registry.ops.deferred import Check, claim_deferral
from registry.ops.derivatives.eigh import EIGH_DERIVATIVE, EIGVALSH_DERIVATIVE
from registry.ops.matrices import MATRIX_BATCHING, check_factorisation, empty_matrices
from registry.records import Condition, Implementation, Op, trials_in

# torch's type stubs lack these two.
_LinAlgError = torch.linalg.LinAlgError  # type: ignore[attr-defined]
_Eigh = torch.return_types.linalg_eigh  # type: ignore[attr-defined]

NOT_FINITE = -1
"""`info` for a matrix with NaN or Inf in its named triangle. Non-convergence is positive."""


class Request(NamedTuple):
    """What is wanted of a solver."""

    lower: bool
    """Read the lower triangle, or else the upper one."""
    first: int
    count: int  # type: ignore[assignment]
    """The wanted eigenpairs, in ascending order."""
    vectors: bool
    precision: str = "full"

    def results(self, n: int, dtype: torch.dtype) -> list[tuple[tuple[int, ...], torch.dtype]]:
        """The shape and dtype of each field of `EighEx`, for one matrix."""
        columns = self.count if self.vectors else 0
        return [((self.count,), dtype.to_real()), ((n, columns), dtype), ((), torch.int32)]


class EighEx(NamedTuple):
    """The result of `eigh_ex`. Where `info` is not 0, that matrix's results are NaN."""

    eigenvalues: Tensor
    eigenvectors: Tensor
    info: Tensor


Solver = Callable[[Tensor, Request], EighEx]
"""Returns column-major eigenvectors, with no columns if none are wanted, and int32 `info`."""


def _request(
    A: Tensor, UPLO: str, subset: tuple[int, int] | None, vectors: bool, precision: str
) -> Request:
    first, last = map(operator.index, subset) if subset is not None else (0, A.shape[-1] - 1)
    return Request(UPLO in "Ll", first, last + 1 - first, vectors, precision)


def _any_failed(info: Tensor) -> bool:
    # A few entries are quicker to copy than to reduce, but `functionalize` hides their memory.
    if info.numel() <= 256 and not torch._C._are_functorch_transforms_active():
        return any(info.view(-1).tolist())
    return bool(info.any())


def _raise_on_failure(op: str, info: Tensor) -> None:
    if not _any_failed(info):
        return
    index = int(info.flatten().nonzero()[0])
    cause = "holds NaN or Inf" if info.flatten()[index] == NOT_FINITE else "did not converge"
    element = f"(Batch element {index}): " if info.ndim else ""
    raise _LinAlgError(f"{op}: {element}The matrix {cause}.")


def _function(op: str, solve: Solver) -> Callable[..., Any]:
    def function(
        A: Tensor,
        UPLO: str = "L",
        *,
        subset_by_index: tuple[int, int] | None = None,
        precision: str = "full",
    ) -> Any:
        request = _request(A, UPLO, subset_by_index, op != "eigvalsh", precision)
        if op == "eigh_ex":
            return solve(A, request)
        deferred = claim_deferral(op)
        values, vectors, info = solve(A, request)
        # Built before the wait, while the GPU works.
        checked = values if op == "eigvalsh" else _Eigh((values, vectors))
        if deferred is None:
            _raise_on_failure(op, info)
        else:
            deferred.append(Check(info, _raise_on_failure))
        return checked

    return function


def _empty_results(
    op: str,
    A: Tensor,
    UPLO: str = "L",
    *,
    subset_by_index: tuple[int, int] | None = None,
    precision: str = "full",
) -> Any:
    *batch, _, n = A.shape
    count = n if subset_by_index is None else subset_by_index[1] + 1 - subset_by_index[0]
    values = A.new_empty((*batch, count), dtype=A.dtype.to_real())
    if op == "eigvalsh":
        return values
    pairs = values, empty_matrices(A, n, count)
    return _Eigh(pairs) if op == "eigh" else EighEx(*pairs, A.new_empty(batch, dtype=torch.int32))


def _bind(
    op: str,
    A: Tensor,
    UPLO: str = "L",
    *,
    subset_by_index: tuple[int, int] | None = None,
    precision: str = "full",
) -> tuple[Tensor, tuple[tuple[str, str]]]:
    check_factorisation(op, A, precision)
    m, n = A.shape[-2:]
    if m != n:
        raise RuntimeError(f"{op}: A must be batches of square matrices, but they are {m} by {n}")
    if UPLO not in ("L", "U", "l", "u"):
        error = RuntimeError if isinstance(UPLO, str) else TypeError
        raise error(f"{op}: UPLO must be 'L' or 'U', not {UPLO!r}")
    if subset_by_index is not None:
        given = subset_by_index if isinstance(subset_by_index, SEQUENCES) else ()
        bounds = [integer(op, "subset_by_index", bound) for bound in given]
        if len(bounds) != 2 or not 0 <= bounds[0] <= bounds[1] < n:
            raise ValueError(
                f"{op}: subset_by_index must be (first, last) with 0 <= first <= last < {n}, "
                f"not {subset_by_index!r}"
            )
    return A, (("precision", precision),)


def offer_solver(
    name: str,
    load: Callable[[], Solver],
    can_run: Condition,
    should_run: Condition,
    priority: int = 0,
) -> list[Implementation]:
    """The records of all three ops, for a plugin's hook."""

    def load_function(op: str) -> Callable[..., Any]:
        return _function(op, load())

    return [
        Implementation(
            op.name, name, functools.partial(load_function, op.name), can_run, should_run, priority
        )
        for op in OPS
    ]


def _torch_solve(A: Tensor, request: Request) -> EighEx:
    """Adds what torch lacks: the check for NaN and Inf, `info`, and subsets."""
    A = A if request.lower else A.mH
    if A.is_complex():
        # As in LAPACK, the diagonal's imaginary part counts for nothing.
        on_diagonal = torch.eye(A.shape[-1], dtype=torch.bool, device=A.device)
        A = A.real.to(A.dtype).where(on_diagonal, A)
    is_finite = A.isfinite()
    finite = ~(~is_finite).tril().flatten(-2).any(-1)
    # No `tril` here: torch's gradient belongs to both triangles.
    cleaned = A.where(is_finite & finite[..., None, None], 0)
    values, vectors, info = _torch_solve_all(cleaned, request)
    info = info.where(finite, NOT_FINITE)
    solved, wanted = (info == 0)[..., None], slice(request.first, request.first + request.count)
    rows = vectors.mT[..., wanted, :].where(solved[..., None], torch.nan)
    values = values[..., wanted].where(solved, torch.nan)
    # Unlike `contiguous`, this also sets the strides of dimensions of size 1.
    values, rows = (x.clone(memory_format=torch.contiguous_format) for x in (values, rows))
    # Autograd limits what may be done to a view in place.
    return EighEx(values, rows.mT.clone(), info)


def _torch_solve_all(A: Tensor, request: Request) -> EighEx:
    info = torch.zeros(A.shape[:-2], dtype=torch.int32, device=A.device)
    try:
        if request.vectors:
            values, vectors = torch.linalg.eigh(A)
            return EighEx(values, vectors, info)
        return EighEx(torch.linalg.eigvalsh(A), A[..., :0], info)
    except _LinAlgError:
        # torch gives up on the whole batch, so find the matrices concerned.
        if A.ndim == 2:
            return EighEx(A.diagonal().real, A if request.vectors else A[:, :0], info + 1)
        results = [_torch_solve_all(part, request) for part in A]
        return EighEx(*(torch.stack(field) for field in zip(*results, strict=True)))


def _op(name: str) -> Op:
    checks, function = name != "eigh_ex", _function(name, _torch_solve)
    empty_results = functools.partial(_empty_results, name)

    @functools.wraps(function)
    def fallback(A: Tensor, *args: Any, **kwargs: Any) -> Any:
        return (empty_results if A.is_meta else function)(A, *args, **kwargs)

    return Op(
        name,
        functools.partial(_bind, name),
        fallback,
        EIGVALSH_DERIVATIVE if name == "eigvalsh" else EIGH_DERIVATIVE,
        batching=MATRIX_BATCHING,
        empty_results=empty_results,
        waits=checks,
        replaces=aten.EIGH if name == "eigh" else (),
        # Speed alone must not hand `eigh_ex` to a library that waits for the GPU.
        trials=trials_in("registry.tuning.trials", "eigh_family") if checks else None,
    )


OPS = tuple(map(_op, ("eigh", "eigvalsh", "eigh_ex")))
