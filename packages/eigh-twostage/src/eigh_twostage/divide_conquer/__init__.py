"""Eigenpairs of tridiagonal matrices by divide and conquer (Cuppen, 1981; Gu and Eisenstat, 1995).

Tearing T at a subdiagonal entry e leaves two halves and a rank-one term. In the halves' eigenvector
basis it is diag(poles) + |e| z z', whose eigenvalues are the roots of a secular equation. Each
launch handles one step for all the merges of a level, in all the matrices. Nothing is sorted in
memory until the end, and no step depends on the previous eigenvalue, so all of it is parallel.

A level's eigenvectors are block diagonal. They are stored as operands of `size` x n: each column
holds only its own block's rows.
"""

import triton

from eigh_twostage.divide_conquer.deflation import deflate
from eigh_twostage.divide_conquer.leaves import solve_leaves
from eigh_twostage.divide_conquer.merge import merge_vectors
from eigh_twostage.divide_conquer.secular import find_roots, recompute_z, scale_vectors
from eigh_twostage.divide_conquer.sorting import sort
from eigh_twostage.divide_conquer.table import COLUMNS, OWN
from eigh_twostage.tuning import Tuning
from qr_householder.product import allocate_operands
from registry.launch import Matrices, Plan


def divide_and_conquer(
    plan: Plan,
    tridiagonal: Matrices,
    scaling: Matrices,
    info: Matrices,
    values: Matrices,
    vectors: Matrices,
    first: int,
    tuning: Tuning,
) -> None:
    """From index `first` on: the original matrix's `values` and the tridiagonal one's `vectors`."""
    batch, n, dtype = tridiagonal.batch, tridiagonal.rows, tridiagonal.data.dtype
    size = tuning.leaf
    levels = max((triton.cdiv(n, size) - 1).bit_length(), 1)
    with plan.scope():
        # Rounded up, so that the table can be read in whole, aligned vectors.
        table = plan.allocate(dtype, batch, 8 * triton.cdiv(n, 8), COLUMNS)
        poles, roots = (plan.allocate(dtype, batch, n, 1) for _ in range(2))
        halves = allocate_operands(plan, batch, size, n, tuning.qr.operands)
        solve_leaves(plan, tridiagonal, poles, halves, info, tuning)
        for level in range(levels):
            size *= 2
            # Up to 64 poles, one warp is done before several could add up their shares.
            warps = tuning.warps_for(batch * n) if size > 64 else 1
            programs = batch * triton.cdiv(n, size) * triton.cdiv(size, OWN.value)
            for kernel, arguments in (
                (deflate, (tridiagonal, halves, poles, roots)),
                (find_roots, (roots, info)),
                (recompute_z, ()),
                (scale_vectors, ()),
            ):
                plan.launch(
                    kernel,
                    programs,
                    table,
                    n,
                    size,
                    *arguments,
                    num_warps=warps,
                    maxnreg=tuning.registers(128),
                )
            if level < levels - 1:
                merged = allocate_operands(plan, batch, size, n, tuning.qr.operands)
                merge_vectors(plan, table, halves, merged, None, tuning)
                halves, poles, roots = merged, roots, poles
        plan.launch(
            sort, programs, table, n, size, roots, scaling, info, values, first, num_warps=warps
        )
        merge_vectors(plan, table, halves, vectors, info, tuning)
