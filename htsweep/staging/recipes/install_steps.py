"""The install steps that every kind of recipe produces, and helpers for writing them in bash."""

from __future__ import annotations

import os
import shlex
from dataclasses import dataclass, field
from pathlib import Path

PYPROJECT, UV_LOCK, POETRY_LOCK = "pyproject.toml", "uv.lock", "poetry.lock"
MACHINE_PYTHON = "machine"  # as the value of `environment.python`: use the Python of the job's machine
CREATE, PREFIX = '"$HTSWEEP_MICROMAMBA" create -y -p', '"$HTSWEEP_PREFIX"'
PYTHON = '"$HTSWEEP_PREFIX/bin/python"'


@dataclass(frozen=True)
class InstallSteps:
    """Lines of bash that create an environment in $HTSWEEP_PREFIX. They run in the project's folder."""

    python: list[str]  # install Python; they need none of the project's files
    dependencies: list[str]
    files: list[Path]  # the files that `dependencies` read
    project: list[str] = field(default_factory=list)  # install the project itself, as an editable package
    hashed_parts: dict[Path, list[object]] = field(default_factory=dict)  # for these files, only these parts are hashed
    variables: dict[str, str] = field(default_factory=dict)
    is_self_contained: bool = True  # whether `dependencies` need only `files`, and not the rest of the project


def conda_forge_command(*packages: str, into: str = PREFIX) -> str:
    return f"{CREATE} {into} --override-channels -c conda-forge {shlex.join(packages)}"


def quote_path(folder: Path, path: Path) -> str:
    """Return a path quoted for bash, relative to `folder` if it is inside it."""
    is_inside = path.is_relative_to(folder)
    return shlex.quote(os.path.join(".", path.relative_to(folder)) if is_inside else str(path))
