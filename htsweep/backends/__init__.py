"""Where batches run. Code above this package asks for a backend by name and knows nothing else about it."""

from __future__ import annotations

import importlib
import shutil

from htsweep.backends.base import Backend
from htsweep.errors import HtsweepError, suggest
from htsweep.names import BACKENDS, SUBMITTERS

ATTENDED = "attended"  # no backend that a user can choose


def found_here() -> str:
    """The scheduler whose tools are on PATH, if there is one."""
    return next((name for name, tool in SUBMITTERS.items() if shutil.which(tool)), "")


def default_name() -> str:
    """Any other scheduler must be asked for, since a project that names none has always run here."""
    return "condor" if found_here() == "condor" else "local"


def create(name: str) -> Backend:
    if name not in (*BACKENDS, ATTENDED):
        raise HtsweepError(f"there is no backend {name!r}", suggest(name, BACKENDS))
    return importlib.import_module(f"htsweep.backends.{name}").create()
