"""What each kind of recipe provides."""

from __future__ import annotations

import os
import shlex
from dataclasses import dataclass, field
from pathlib import Path

PYPROJECT, UV_LOCK, POETRY_LOCK = "pyproject.toml", "uv.lock", "poetry.lock"
MACHINE = "machine"  # as `environment.python`: the one that a job finds
CREATE, PREFIX = '"$HTSWEEP_MICROMAMBA" create -y -p', '"$HTSWEEP_PREFIX"'
PYTHON = '"$HTSWEEP_PREFIX/bin/python"'


@dataclass(frozen=True)
class Steps:
    """Lines of bash, run in the project's folder, that make an environment in $HTSWEEP_PREFIX."""

    python: list[str]  # these need none of the project's files
    dependencies: list[str]
    files: list[Path]  # that `dependencies` read
    project: list[str] = field(default_factory=list)  # these install the project itself, as a link to its folder
    facts: dict[Path, list[object]] = field(default_factory=dict)  # of files of which no more than this counts
    variables: dict[str, str] = field(default_factory=dict)
    stands_alone: bool = True  # whether `dependencies` need no more of the project than `files`


def from_conda_forge(*packages: str, into: str = PREFIX) -> str:
    return f"{CREATE} {into} --override-channels -c conda-forge {shlex.join(packages)}"


def typed(folder: Path, path: Path) -> str:
    """A path as one word of a line."""
    inside = path.is_relative_to(folder)
    return shlex.quote(os.path.join(".", path.relative_to(folder)) if inside else str(path))
