"""Run experiment sweeps on HTCondor. Names are imported on first use, which keeps the command line quick to start."""

from __future__ import annotations

import importlib

__version__ = "0.2.0"

TYPE_CHECKING = False
if TYPE_CHECKING:
    from htsweep.engine.collecting import Collected as Collected
    from htsweep.engine.dispatch import Sent as Sent
    from htsweep.engine.status import Status as Status
    from htsweep.errors import HtsweepError as HtsweepError
    from htsweep.functions.call import DoodadConfig as DoodadConfig
    from htsweep.functions.call import save_doodad_config as save_doodad_config
    from htsweep.functions.launch import sweep_function as sweep_function
    from htsweep.ops.best import best as best
    from htsweep.ops.bundle import bundle as bundle
    from htsweep.ops.cancel import cancel as cancel
    from htsweep.ops.collect import collect as collect
    from htsweep.ops.compare import compare as compare
    from htsweep.ops.diff import diff as diff
    from htsweep.ops.du import du as du
    from htsweep.ops.frames import curves as curves
    from htsweep.ops.frames import runs as runs
    from htsweep.ops.plot import plot as plot
    from htsweep.ops.prune import prune as prune
    from htsweep.ops.remove import remove as remove
    from htsweep.ops.rename import rename as rename
    from htsweep.ops.retry import retry as retry
    from htsweep.ops.status import status as status
    from htsweep.ops.submit import submit as submit
    from htsweep.ops.table import table as table
    from htsweep.states import RunStatus as RunStatus
    from htsweep.sweeps.command_file import read_commands as read_commands
    from htsweep.sweeps.command_file import write_commands as write_commands
    from htsweep.sweeps.grid import Grid as Grid
    from htsweep.sweeps.grid import grid as grid
    from htsweep.sweeps.grid import paired as paired
    from htsweep.values import Command as Command
    from htsweep.values import Failure as Failure
    from htsweep.values import Resources as Resources
else:  # a type checker that saw __getattr__ would take any misspelt name for a real one
    _HOMES = {
        "Collected": "engine.collecting",
        "Sent": "engine.dispatch",
        "Status": "engine.status",
        "HtsweepError": "errors",
        "DoodadConfig": "functions.call",
        "save_doodad_config": "functions.call",
        "sweep_function": "functions.launch",
        "best": "ops.best",
        "cancel": "ops.cancel",
        "collect": "ops.collect",
        "compare": "ops.compare",
        "curves": "ops.frames",
        "runs": "ops.frames",
        "plot": "ops.plot",
        "retry": "ops.retry",
        "status": "ops.status",
        "submit": "ops.submit",
        "table": "ops.table",
        "bundle": "ops.bundle",
        "diff": "ops.diff",
        "du": "ops.du",
        "prune": "ops.prune",
        "remove": "ops.remove",
        "rename": "ops.rename",
        "RunStatus": "states",
        "read_commands": "sweeps.command_file",
        "write_commands": "sweeps.command_file",
        "Grid": "sweeps.grid",
        "grid": "sweeps.grid",
        "paired": "sweeps.grid",
        "Command": "values",
        "Failure": "values",
        "Resources": "values",
    }
    __all__ = list(_HOMES)

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'htsweep' has no attribute {name!r}")
        return getattr(importlib.import_module(f"htsweep.{_HOMES[name]}"), name)

    def __dir__():
        return __all__
