"""Band to tridiagonal by chasing bulges (Lang, 1993), as a systolic array in registers.

In sweep s, position k holds the diagonal block D that starts at index s + 1 + k BAND, and the block
B below it. It receives a reflector from position k - 1, applies it to D and B, and sends on the one
that clears B's first column. Position 0 makes its own, from column s. Between sweeps the band
slides one place up its diagonal, so each position sends its first column back to k - 1. All sweeps
are in flight at once, two positions apart.

While the band is long, each position is a program (`by_mail`). Once it fits one SM, one program
takes it over (`lockstep`). Between launches, the blocks rest where they began.

A reflector is I - v v' with v'v = 2 or 0. Entry i of (s, k) is logged at row k BAND + i, column s.
"""

import itertools

import triton

from eigh_twostage.bulge_chase.by_mail import chase_by_mail
from eigh_twostage.bulge_chase.lockstep import chase_in_lockstep
from eigh_twostage.bulge_chase.mailbox import allocate_mailboxes
from eigh_twostage.tuning import BAND, Tuning
from registry.launch import Matrices, Plan


def chase(
    plan: Plan, band: Matrices, tridiagonal: Matrices, log: Matrices | None, tuning: Tuning
) -> None:
    """Writes the diagonal and subdiagonal as the two columns of `tridiagonal`. It ruins `band`."""
    batch, n = band.batch, tridiagonal.rows
    teams = tuning.lockstep_teams(batch, n)
    # Each warp of a team is a sweep behind the one before it, and none may be short of sweep 0.
    earliest = (max(n - (2 * BAND - 1) * warps, warps - 1) for warps in teams)
    starts = list(itertools.accumulate(earliest, max))
    handover = starts[0] if teams else 2 * n
    end = min(handover, n)
    with plan.scope():
        mail = allocate_mailboxes(plan, tuning.dtype, batch, 3 * BAND, triton.cdiv(n, BAND))
        views = band, mail, tridiagonal, log
        breaks = [sweep for sweep in tuning.chase_breaks(batch, n) if sweep < end]
        # Sweep -1 only sends the first columns.
        for first, last in itertools.pairwise([-1, *breaks, end]):
            positions = triton.cdiv(n - max(first, 0), BAND)
            # Programs wait for each other, so a launch must be resident all at once.
            launches = triton.cdiv(batch, tuning.resident_positions // positions)
            at_once = triton.cdiv(batch, launches)
            for start in range(0, batch, at_once):
                plan.launch(
                    chase_by_mail,
                    min(at_once, batch - start) * positions,
                    *(x and x.part(start, at_once) for x in views),
                    *(positions, first, last, handover),
                    num_warps=1,
                    maxnreg=tuning.chase_registers,
                    launch_cooperative_grid=True,
                )
        for warps, times in zip(teams, itertools.pairwise([*starts, n]), strict=True):
            plan.launch(chase_in_lockstep, batch, *views, *times, warps, num_warps=warps)
