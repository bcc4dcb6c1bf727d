"""The choice of an environment's Python version."""

from __future__ import annotations

import re
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from htsweep.config.settings import EnvironmentSettings
from htsweep.model.errors import HtsweepError
from htsweep.util.files import read_text

PIN_FILE = ".python-version"
DEFAULT_MINOR = 11  # the minor version used if the project does not choose one
SUPPORTED_MINORS = range(7, 30)  # the worker needs 3.7


def _parse_range(text: str) -> SpecifierSet:
    try:
        return SpecifierSet(text)
    except InvalidSpecifier:
        problem = f"requires-python is {text!r}, which is not a version range"
        raise HtsweepError(problem, 'write it like ">=3.10"') from None


def _allows(allowed: SpecifierSet, version: str) -> bool:
    patches = [version] if version.count(".") > 1 else [f"{version}.{patch}" for patch in range(40)]
    return int(version.split(".")[1]) in SUPPORTED_MINORS and any(patch in allowed for patch in patches)


def allowed_minors(requires: str) -> list[int]:
    """Return the supported minor versions of Python 3 that a range allows."""
    allowed = _parse_range(requires)
    return [minor for minor in SUPPORTED_MINORS if _allows(allowed, f"3.{minor}")]


def _pinned_version(folder: Path) -> str:
    """Return the version in .python-version, or "". The file may also name an implementation or a pyenv environment."""
    path = folder / PIN_FILE
    match = re.search(r"^[^#\n]*?(?<![\d.])(3\.\d+(\.\d+)?)", read_text(path), re.M) if path.is_file() else None
    return match[1] if match else ""


def python_spec(folder: Path, environment: EnvironmentSettings, requires: str = "") -> str:
    """Return micromamba's spec for Python: the set or pinned version, or else the allowed one nearest the default."""
    allowed = _parse_range(requires)
    version = environment.python or _pinned_version(folder)
    origin = "environment.python" if environment.python else PIN_FILE
    if not version:
        nearest = min(allowed_minors(requires), key=lambda minor: abs(minor - DEFAULT_MINOR), default=DEFAULT_MINOR)
        version, origin = f"3.{nearest}", "the default"
    if not _allows(allowed, version):
        needs = f"the project requires {requires}" if requires else "jobs need 3.7 or later"
        raise HtsweepError(f"{origin} is Python {version}, but {needs}", "set `environment.python` to one that fits")
    return ",".join([f"python {version}.*", *sorted(map(str, allowed))])
