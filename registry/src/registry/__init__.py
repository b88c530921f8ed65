"""Runs a PyTorch op on the best installed kernel: `registry.get("geqrf")(A)`."""

from registry.dispatch import explain, get, implementations
from registry.hardware import Hardware
from registry.overriding import override
from registry.plugins import PluginWarning, hookimpl
from registry.ragged import foreach
from registry.records import Implementation, Op, Problem
from registry.selection import Explanation
from registry.tuning.storage import TuningWarning

__all__ = [
    "Explanation",
    "Hardware",
    "Implementation",
    "Op",
    "PluginWarning",
    "Problem",
    "TuningWarning",
    "explain",
    "foreach",
    "get",
    "hookimpl",
    "implementations",
    "override",
]
