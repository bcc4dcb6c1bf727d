"""Where batches run. Code above this package asks for a backend by name and knows nothing else about it."""

from __future__ import annotations

import importlib
import shutil

from htsweep.backends.base import Backend
from htsweep.errors import HtsweepError, suggest
from htsweep.names import BACKENDS, SUBMITTERS

ATTENDED = "attended"  # no backend that a user can choose


def default_name() -> str:
    return "condor" if shutil.which("condor_submit") else "local"


def passed_over() -> str:
    """A scheduler that is here and must be asked for, since a project that names none has always run locally."""
    if default_name() != "local":
        return ""
    return next((name for name, tool in SUBMITTERS.items() if shutil.which(tool)), "")


def create(name: str) -> Backend:
    if name not in (*BACKENDS, ATTENDED):
        raise HtsweepError(f"there is no backend {name!r}", suggest(name, BACKENDS))
    return importlib.import_module(f"htsweep.backends.{name}").create()
