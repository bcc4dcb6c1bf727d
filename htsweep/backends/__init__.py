"""The backends that run batches. Code outside this package creates one by name and uses only `Backend`."""

from __future__ import annotations

import importlib
import shutil

from htsweep.backends import foreground_driver
from htsweep.backends.base import Backend
from htsweep.model.constants import BACKENDS, SUBMIT_TOOLS
from htsweep.model.errors import HtsweepError, suggest

FOREGROUND_DRIVER = "attended"  # the stored name of the foreground driver, which users cannot select


def default_name() -> str:
    return "condor" if shutil.which("condor_submit") else "local"


def installed_alternative() -> str:
    """Return the backend of a scheduler that is installed here but is not the default, or "".

    Only HTCondor is used automatically. Otherwise a project that names no backend runs locally.
    """
    if default_name() != "local":
        return ""
    return next((name for name, tool in SUBMIT_TOOLS.items() if shutil.which(tool)), "")


def create(name: str) -> Backend:
    if name == FOREGROUND_DRIVER:
        return foreground_driver.ForegroundDriver()
    if name not in BACKENDS:
        raise HtsweepError(f"there is no backend {name!r}", suggest(name, BACKENDS))
    return importlib.import_module(f"htsweep.backends.{name}").create()
