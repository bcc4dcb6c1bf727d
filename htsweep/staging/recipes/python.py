"""Which Python an environment gets."""

from __future__ import annotations

import re
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from htsweep.config.settings import Environment
from htsweep.errors import HtsweepError
from htsweep.files import read_text

PIN_FILE = ".python-version"
DEFAULT = 11  # the minor version, where the project leaves the choice open
MINORS = range(7, 30)  # the worker needs 3.7


def range_of(text: str) -> SpecifierSet:
    try:
        return SpecifierSet(text)
    except InvalidSpecifier:
        raise HtsweepError(f"requires-python is {text!r}, which is no range", 'write it like ">=3.10"') from None


def _allows(allowed: SpecifierSet, version: str) -> bool:
    patches = [version] if version.count(".") > 1 else [f"{version}.{patch}" for patch in range(40)]
    return int(version.split(".")[1]) in MINORS and any(patch in allowed for patch in patches)


def minors(allowed: SpecifierSet) -> list[int]:
    return [minor for minor in MINORS if _allows(allowed, f"3.{minor}")]


def _pinned(folder: Path) -> str:
    """The file may also name an implementation, or one of pyenv's environments."""
    path = folder / PIN_FILE
    found = re.search(r"^[^#\n]*?(?<![\d.])(3\.\d+(\.\d+)?)", read_text(path), re.M) if path.is_file() else None
    return found[1] if found else ""


def spec(folder: Path, environment: Environment, requires: str = "") -> str:
    """For micromamba: the version that is set or pinned, else the nearest to the default that the project allows."""
    allowed = range_of(requires)
    version, origin = (environment.python, "environment.python") if environment.python else (_pinned(folder), PIN_FILE)
    if not version:
        nearest = min(minors(allowed), key=lambda minor: abs(minor - DEFAULT), default=DEFAULT)
        version, origin = f"3.{nearest}", "the default"
    if not _allows(allowed, version):
        needs = f"the project requires {requires}" if requires else "jobs need 3.7 or later"
        raise HtsweepError(f"{origin} is Python {version}, but {needs}", "set `environment.python` to one that fits")
    return ",".join([f"python {version}.*", *sorted(map(str, allowed))])
