"""Run experiment sweeps on HTCondor. Names are imported on first use, which keeps the command line quick to start."""

from __future__ import annotations

import importlib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

__version__ = "0.2.0"

_HOMES = {
    "Command": "values",
    "Resources": "values",
    "HtsweepError": "errors",
    "Grid": "sweeps.grid",
    "grid": "sweeps.grid",
    "paired": "sweeps.grid",
    "read_commands": "sweeps.command_file",
    "write_commands": "sweeps.command_file",
    "submit": "ops.submit",
    "status": "ops.status",
    "retry": "ops.retry",
    "cancel": "ops.cancel",
    "collect": "ops.collect",
    "sweep_function": "functions.launch",
    "save_doodad_config": "functions.call",
    "runs": "ops.analysis",
    "curves": "ops.analysis",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'htsweep' has no attribute {name!r}")
    return getattr(importlib.import_module(f"htsweep.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
