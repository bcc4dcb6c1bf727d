"""Where batches run. Code above this package asks for a backend by name and knows nothing else about it."""

from __future__ import annotations

import importlib
import shutil

from htsweep.backends.base import Backend


def default_name() -> str:
    return "condor" if shutil.which("condor_submit") else "local"


def create(name: str) -> Backend:
    return importlib.import_module(f"htsweep.backends.{name}").create()
