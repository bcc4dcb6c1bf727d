"""The backends that run batches. Other code creates one by name, and uses only `Backend` and its capabilities."""

from __future__ import annotations

import importlib
import shutil

from htsweep.backends import foreground_controller
from htsweep.backends.base import Backend
from htsweep.config import backend_names
from htsweep.model.constants import BACKENDS, SUBMIT_TOOLS
from htsweep.model.errors import HtsweepError, suggest

FOREGROUND_CONTROLLER = "attended"  # its stored name; users cannot select it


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
    """Return a new backend: a built-in one, or else one that another package provides."""
    if name == FOREGROUND_CONTROLLER:
        return foreground_controller.ForegroundController()
    if name in BACKENDS:
        return importlib.import_module(f"htsweep.backends.{name}").create()
    return _load_plugin(name)


def _load_plugin(name: str) -> Backend:
    entry_point = backend_names.find_plugins().get(name)
    if entry_point is None:
        hint = f"install the package that provides it; if there is none, {suggest(name, backend_names.all_backends())}"
        raise HtsweepError(f"there is no backend {name!r}", hint)
    problem = f"the backend {name!r} could not be loaded from {entry_point.value}"
    hint = "fix or reinstall the package that provides it"
    try:
        backend = entry_point.load()()
    except HtsweepError:
        raise
    except Exception as error:  # another package's code can raise anything
        raise HtsweepError(f"{problem}: {type(error).__name__}: {error}", hint) from error
    if not isinstance(backend, Backend):
        raise HtsweepError(f"{problem}: it returned {type(backend).__name__}, not a Backend", hint)
    return backend
