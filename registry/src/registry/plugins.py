"""Finds the installed plugins and collects what they offer."""

import functools
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field
from difflib import get_close_matches
from importlib.metadata import EntryPoint, entry_points

import pluggy

from registry.ops import BUILT_IN
from registry.records import Implementation, Op
from registry.tuning.storage import load, tuning_path
from registry.tuning.table import Table

GROUP = "kernel_registry"
FALLBACK = "torch"

hookimpl = pluggy.HookimplMarker(GROUP)


class PluginWarning(UserWarning):
    """A plugin failed to load."""


class _Hooks:
    @pluggy.HookspecMarker(GROUP)
    def kernel_implementations(self) -> Iterable[Implementation | Op]:
        """The plugin's implementations, and the contract of each op that it introduces."""
        raise NotImplementedError


@dataclass
class Installed:
    """Every op and implementation, the plugins that failed to load, and the measured winners."""

    ops: dict[str, Op] = field(default_factory=dict)
    implementations: list[Implementation] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)
    """The error of each broken plugin, by distribution."""
    tuned: Table = field(default_factory=Table)

    @property
    def names(self) -> set[str]:
        return {offer.name for offer in self.implementations}

    @property
    def served(self) -> list[Op]:
        """The ops that some plugin implements."""
        names = {offer.op for offer in self.implementations if offer.name != FALLBACK}
        return [self.ops[name] for name in sorted(names)]

    def op(self, name: str) -> Op:
        if name not in self.ops:
            raise LookupError(f"unknown op {name!r}. {suggest(name, self.ops)}")
        return self.ops[name]

    def offers(self, op: str) -> list[Implementation]:
        """The implementations of an op, most preferred first."""
        self.op(op)
        return sorted(
            (offer for offer in self.implementations if offer.op == op),
            key=lambda offer: (offer.name == FALLBACK, -offer.priority, offer.name),
        )

    def add(self, records: Iterable[Implementation | Op]) -> None:
        """Adds all the records or, if one is invalid, none."""
        ops, implementations = dict(self.ops), list(self.implementations)
        for record in records:
            if isinstance(record, Op):
                if ops.setdefault(record.name, record) is not record:
                    raise ValueError(f"the op {record.name!r} is already defined")
                offer = _fallback(record)
            elif isinstance(record, Implementation):
                offer = record
            else:
                raise TypeError(f"expected an Implementation or an Op, got {record!r}")
            if any((other.op, other.name) == (offer.op, offer.name) for other in implementations):
                raise ValueError(f"{offer.op} already has an implementation named {offer.name!r}")
            implementations.append(offer)
        self.ops, self.implementations = ops, implementations


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence or two on what the user may have meant by `name`."""
    known = sorted(known)
    near = " or ".join(map(repr, get_close_matches(str(name), known)))
    return (f"Did you mean {near}? " if near else "") + f"Installed: {', '.join(known)}."


def _fallback(op: Op) -> Implementation:
    return Implementation(op.name, FALLBACK, lambda: op.fallback)


def _distribution(entry: EntryPoint) -> str:
    return entry.dist.name if entry.dist else entry.name


def _records(entry: EntryPoint) -> list[Implementation | Op]:
    # A manager for each plugin: pluggy's own loader stops at the first one that fails.
    manager = pluggy.PluginManager(GROUP)
    manager.add_hookspecs(_Hooks)
    manager.register(entry.load(), entry.name)
    manager.check_pending()
    results = manager.hook.kernel_implementations()
    if not results:
        raise ValueError(f"{entry.value} has no kernel_implementations hook that returns records")
    return [record for records in results for record in records]


def discover(entries: Iterable[EntryPoint]) -> Installed:
    """Loads each plugin on its own, so that a broken one costs only itself."""
    found = Installed()
    found.add(BUILT_IN)
    origins: dict[str, list[Implementation | Op]] = {}
    for entry in sorted(entries, key=_distribution):
        try:
            records = _records(entry)
            found.add(records)
            origins.setdefault(_distribution(entry), []).extend(records)
        except Exception as error:
            found.failures[_distribution(entry)] = f"{type(error).__name__}: {error}"
    # Only now are all ops known: one plugin may implement an op that a later one defines.
    for name, records in origins.items():
        for record in records:
            if isinstance(record, Implementation) and record.op not in found.ops:
                found.implementations.remove(record)
                found.failures[name] = f"it implements the unknown op {record.op!r}"
    for name, failure in found.failures.items():
        warnings.warn(f"plugin {name} failed to load: {failure}", PluginWarning, stacklevel=2)
    return found


@functools.cache
def installed() -> Installed:
    found = discover(entry_points(group=GROUP))
    found.tuned = load(tuning_path(), found.names)
    return found
