"""Chooses an implementation for a problem: a pure function of its arguments."""

from dataclasses import dataclass

from registry.plugins import FALLBACK, Installed, suggest
from registry.records import Condition, Implementation, Op, Problem
from registry.tuning.table import Measurement


@dataclass(frozen=True, repr=False)
class Explanation:
    """Which implementation runs a problem, and why each other one does not."""

    op: str
    problem: Problem
    winner: str
    reasons: dict[str, str]
    """Why each other implementation lost, by name."""
    failures: dict[str, str]
    """The error of each plugin that failed to load, by distribution."""
    tuned: str | None = None
    """The measurement that decided, and its file, if `tune` made one."""

    def __repr__(self) -> str:
        why = "no plugin applies" if self.winner == FALLBACK else "the first choice that applies"
        rows = [(self.winner, f"selected: {self.tuned or why}"), *self.reasons.items()]
        rows += [(name, f"failed to load: {error}") for name, error in self.failures.items()]
        width = max(len(name) for name, _ in rows)
        lines = [f"  {name:<{width}}  {verdict}" for name, verdict in rows]
        return "\n".join([f"{self.op} of {self.problem}", *lines])


def select(installed: Installed, op: str, problem: Problem, unreadable: str | None) -> Explanation:
    """`unreadable` says why no plugin can be handed the tensor, if that is so."""
    offers, reasons = installed.offers(op), {}
    for offer in offers:
        if reason := cannot_run(installed, offer, problem, unreadable):
            reasons[offer.name] = f"cannot run: {reason}"
        elif offer.name != FALLBACK and problem.needs_gradient and not installed.op(op).derivative:
            reasons[offer.name] = f"should not run: only torch differentiates {op}"
    able = [offer for offer in offers if offer.name not in reasons]
    measured, tuned = installed.tuned.nearest(op, problem), None
    if measured and _decides(measured, {offer.name for offer in able}):
        winner, time = measured.winner, measured.milliseconds[measured.winner]
        tuned = f"{time:g} ms for {measured}, by {installed.tuned.path}"
        reasons |= {offer.name: _why_it_lost(measured, offer.name) for offer in able}
    else:
        objections = {offer.name: _ask(offer.should_run, problem) for offer in able}
        winner = next(name for name, objection in objections.items() if not objection)
        below = f"can run, but ranks below {winner}"
        reasons |= {name: f"should not run: {o}" if o else below for name, o in objections.items()}
    losers = {offer.name: reasons[offer.name] for offer in offers if offer.name != winner}
    return Explanation(op, problem, winner, losers, dict(installed.failures), tuned)


def _decides(measured: Measurement, able: set[str]) -> bool:
    """A measurement says nothing about an implementation that could not take part in it."""
    return measured.winner in able and able <= {*measured.milliseconds, *measured.rejected}


def _why_it_lost(measured: Measurement, name: str) -> str:
    if name in measured.rejected:
        return f"can run, but was rejected when tuned: {measured.rejected[name]}"
    return f"can run, but took {measured.milliseconds[name]:g} ms when tuned"


def cannot_run(
    installed: Installed, offer: Implementation, problem: Problem, unreadable: str | None
) -> str | None:
    if offer.name == FALLBACK:
        return None
    reason = unreadable or _ask(offer.can_run, problem)
    return reason or cannot_differentiate(installed.op(offer.op), problem)


def cannot_differentiate(op: Op, problem: Problem) -> str | None:
    if problem.needs_gradient and op.derivative:
        return _ask(op.derivative.can_run, problem)
    return None


def _ask(condition: Condition, problem: Problem) -> str | None:
    try:
        return condition(problem)
    except Exception as error:
        # One plugin's faulty rule must not stop the others from serving the op.
        return f"its selection rule raised {type(error).__name__}: {error}"


def find(installed: Installed, op: str, name: str) -> Implementation:
    """The implementation called `name`, or an error that says how to get it."""
    offers = {offer.name: offer for offer in installed.offers(op)}
    if name in offers:
        return offers[name]
    if name in installed.failures:
        raise LookupError(f"plugin {name} failed to load: {installed.failures[name]}")
    if others := sorted(offer.op for offer in installed.implementations if offer.name == name):
        raise LookupError(f"{name} does not implement {op}, only {', '.join(others)}")
    raise LookupError(
        f"no implementation of {op} named {name!r} is installed. {suggest(name, offers)} "
        "An implementation comes with the distribution of the same name; for one of orthokit's, "
        f"run `pip install ./registry ./packages/{name}` in a checkout."
    )
