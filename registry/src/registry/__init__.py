"""Runs a PyTorch op on the best installed kernel: `registry.get("geqrf")(A)`."""

from registry.dispatch import explain, get, implementations
from registry.hardware import Hardware
from registry.plugins import PluginWarning, hookimpl
from registry.records import Implementation, Op, Problem
from registry.selection import Explanation

__all__ = [
    "Explanation",
    "Hardware",
    "Implementation",
    "Op",
    "PluginWarning",
    "Problem",
    "explain",
    "get",
    "hookimpl",
    "implementations",
]
