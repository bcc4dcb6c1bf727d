"""Where batches run. Code above this package asks for a backend by name and knows nothing else about it."""

from __future__ import annotations

import importlib
import shutil

from htsweep.backends.base import Backend
from htsweep.errors import HtsweepError, suggest
from htsweep.names import BACKENDS

ATTENDED = "attended"  # no backend that a user can choose


def default_name() -> str:
    return "condor" if shutil.which("condor_submit") else "local"


def create(name: str) -> Backend:
    if name not in (*BACKENDS, ATTENDED):
        raise HtsweepError(f"there is no backend {name!r}", suggest(name, BACKENDS))
    return importlib.import_module(f"htsweep.backends.{name}").create()
