"""Run experiment sweeps on HTCondor or Slurm.

This module is the public Python API. Each name is imported on first use, so that the command line starts quickly.
"""

from __future__ import annotations

import importlib
import sys
from typing import TYPE_CHECKING

__version__ = "0.2.0"

if sys.platform == "win32":  # exit with a message, since any exception would print a traceback
    sys.exit(
        "error: htsweep needs Linux or macOS, and does not run on Windows itself\n"
        "hint: run `wsl --install` in PowerShell, then install and use htsweep inside WSL"
    )

if TYPE_CHECKING:
    from htsweep.engine.files.collect import Collected as Collected
    from htsweep.engine.state.status import Status as Status
    from htsweep.engine.submit.dispatch import Sent as Sent
    from htsweep.functions.call import DoodadConfig as DoodadConfig
    from htsweep.functions.call import save_doodad_config as save_doodad_config
    from htsweep.functions.sweep_function import sweep_function as sweep_function
    from htsweep.model.errors import HtsweepError as HtsweepError
    from htsweep.model.values import Command as Command
    from htsweep.model.values import Failure as Failure
    from htsweep.model.values import Resources as Resources
    from htsweep.ops.best import best as best
    from htsweep.ops.bundle import bundle as bundle
    from htsweep.ops.cancel import cancel as cancel
    from htsweep.ops.collect import collect as collect
    from htsweep.ops.compare import compare as compare
    from htsweep.ops.dataframes import curves as curves
    from htsweep.ops.dataframes import runs as runs
    from htsweep.ops.diff import diff as diff
    from htsweep.ops.du import du as du
    from htsweep.ops.plot import plot as plot
    from htsweep.ops.prune import prune as prune
    from htsweep.ops.remove import remove as remove
    from htsweep.ops.rename import rename as rename
    from htsweep.ops.retry import retry as retry
    from htsweep.ops.status import status as status
    from htsweep.ops.submit import submit as submit
    from htsweep.ops.table import table as table
    from htsweep.run_status import RunStatus as RunStatus
    from htsweep.sweeps.command_file import read_commands as read_commands
    from htsweep.sweeps.command_file import write_commands as write_commands
    from htsweep.sweeps.grid import Grid as Grid
    from htsweep.sweeps.grid import grid as grid
    from htsweep.sweeps.grid import paired as paired
else:  # a type checker that saw __getattr__ would take any misspelt name for a real one
    _MODULE_BY_NAME = {
        "Collected": "htsweep.engine.files.collect",
        "Status": "htsweep.engine.state.status",
        "Sent": "htsweep.engine.submit.dispatch",
        "DoodadConfig": "htsweep.functions.call",
        "save_doodad_config": "htsweep.functions.call",
        "sweep_function": "htsweep.functions.sweep_function",
        "HtsweepError": "htsweep.model.errors",
        "Command": "htsweep.model.values",
        "Failure": "htsweep.model.values",
        "Resources": "htsweep.model.values",
        "best": "htsweep.ops.best",
        "bundle": "htsweep.ops.bundle",
        "cancel": "htsweep.ops.cancel",
        "collect": "htsweep.ops.collect",
        "compare": "htsweep.ops.compare",
        "curves": "htsweep.ops.dataframes",
        "runs": "htsweep.ops.dataframes",
        "diff": "htsweep.ops.diff",
        "du": "htsweep.ops.du",
        "plot": "htsweep.ops.plot",
        "prune": "htsweep.ops.prune",
        "remove": "htsweep.ops.remove",
        "rename": "htsweep.ops.rename",
        "retry": "htsweep.ops.retry",
        "status": "htsweep.ops.status",
        "submit": "htsweep.ops.submit",
        "table": "htsweep.ops.table",
        "RunStatus": "htsweep.run_status",
        "read_commands": "htsweep.sweeps.command_file",
        "write_commands": "htsweep.sweeps.command_file",
        "Grid": "htsweep.sweeps.grid",
        "grid": "htsweep.sweeps.grid",
        "paired": "htsweep.sweeps.grid",
    }
    __all__ = list(_MODULE_BY_NAME)

    def __getattr__(name):
        if name not in _MODULE_BY_NAME:
            raise AttributeError(f"module 'htsweep' has no attribute {name!r}")
        return getattr(importlib.import_module(_MODULE_BY_NAME[name]), name)

    def __dir__():
        return __all__
