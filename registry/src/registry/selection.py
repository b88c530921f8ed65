"""Chooses an implementation for a problem: a pure function of its arguments."""

from dataclasses import dataclass

from registry.plugins import FALLBACK, Installed, suggest
from registry.records import Condition, Implementation, Problem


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

    def __repr__(self) -> str:
        why = "no plugin applies" if self.winner == FALLBACK else "the first choice that applies"
        rows = [(self.winner, f"selected: {why}"), *self.reasons.items()]
        rows += [(name, f"failed to load: {error}") for name, error in self.failures.items()]
        width = max(len(name) for name, _ in rows)
        lines = [f"  {name:<{width}}  {verdict}" for name, verdict in rows]
        return "\n".join([f"{self.op} of {self.problem}", *lines])


def select(installed: Installed, op: str, problem: Problem, unreadable: str | None) -> Explanation:
    """`unreadable` says why no plugin can be handed the tensor, if that is so."""
    winner, reasons = "", {}
    for offer in installed.offers(op):
        if reason := cannot_run(installed, offer, problem, unreadable):
            reasons[offer.name] = f"cannot run: {reason}"
        elif offer.name != FALLBACK and problem.needs_gradient and not installed.op(op).derivative:
            reasons[offer.name] = f"should not run: only torch differentiates {op}"
        elif reason := _ask(offer.should_run, problem):
            reasons[offer.name] = f"should not run: {reason}"
        elif winner:
            reasons[offer.name] = f"can run, but ranks below {winner}"
        else:
            winner = offer.name
    return Explanation(op, problem, winner, reasons, dict(installed.failures))


def cannot_run(
    installed: Installed, offer: Implementation, problem: Problem, unreadable: str | None
) -> str | None:
    if offer.name == FALLBACK:
        return None
    reason = unreadable or _ask(offer.can_run, problem)
    if problem.needs_gradient and (derivative := installed.op(offer.op).derivative):
        return reason or _ask(derivative.can_run, problem)
    return reason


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
