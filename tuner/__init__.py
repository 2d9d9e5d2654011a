"""Finds the fastest correct VectorDistribute lowering config for an IREE GPU kernel."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tuner.commands.bundle import bundle
    from tuner.commands.catalogue import Catalogue, catalogue
    from tuner.commands.check import Checked, check
    from tuner.commands.emit import Emitted, emit
    from tuner.commands.rank import rank
    from tuner.commands.report import report
    from tuner.commands.search import search
    from tuner.commands.shrink import shrink
    from tuner.commands.update import Updated, update
    from tuner.device.measure import measure
    from tuner.device.timings import Timings
    from tuner.errors import TunerError
    from tuner.kernel.config import Config
    from tuner.progress import Progress
    from tuner.study.results import Results, Trial
    from tuner.verdict import Verdict

__all__ = [
    "Catalogue",
    "Checked",
    "Config",
    "Emitted",
    "Progress",
    "Results",
    "Timings",
    "Trial",
    "TunerError",
    "Updated",
    "Verdict",
    "bundle",
    "catalogue",
    "check",
    "emit",
    "measure",
    "rank",
    "report",
    "search",
    "shrink",
    "update",
]

# Imported on first use: `tuner --help` needs none of them, and a GPU host has no compiler.
_HOMES = {
    "commands.bundle": ("bundle",),
    "commands.catalogue": ("Catalogue", "catalogue"),
    "commands.check": ("Checked", "check"),
    "commands.emit": ("Emitted", "emit"),
    "commands.rank": ("rank",),
    "commands.report": ("report",),
    "commands.search": ("search",),
    "commands.shrink": ("shrink",),
    "commands.update": ("Updated", "update"),
    "device.measure": ("measure",),
    "device.timings": ("Timings",),
    "errors": ("TunerError",),
    "kernel.config": ("Config",),
    "progress": ("Progress",),
    "study.results": ("Results", "Trial"),
    "verdict": ("Verdict",),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"tuner.{module}"), name)
    raise AttributeError(f"module 'tuner' has no attribute '{name}'")
