"""requirements.txt."""

from __future__ import annotations

import re
from pathlib import Path

from htsweep.config.settings import Environment
from htsweep.files import read_text
from htsweep.staging import imports, snapshot
from htsweep.staging.recipes import python
from htsweep.staging.recipes.steps import (
    PYTHON,
    Steps,
    from_conda_forge,
    typed,
)

_NAMED = re.compile(r"^\s*(?:-\s+)?(?:(?:-[rc]|--requirement|--constraint)[ =]*)?(\S+)", re.M)
_PACKAGE = re.compile(r"""^[ \t]*(?:- +)?["']?(-e *|--editable[ =]+)?(?:file:)?((?:\.|[\w-]+/)[\w./-]{0,200})""", re.M)
_LOCAL = re.compile(r"""^[\s"'-]*(e\b|editable\b|\.|f\b|find-links|[\w.-]+/)|file:""", re.M)


def named_files(folder: Path, first: Path) -> list[Path]:
    """A file, and those of the project that its lines start with or include."""
    paths = [first]
    for path in paths:
        if path is first or path.suffix in (".txt", ".in"):
            names = [name for name in _NAMED.findall(read_text(path)) if len(name) < 200]
            near = (place / name for name in names for place in (path.parent, folder))
            files = (file.resolve() for file in near if file.is_file())
            paths += dict.fromkeys(file for file in files if file.is_relative_to(folder) and file not in paths)
    return paths


def packaging_files(place: Path) -> list[Path]:
    """Those that say what a package in this folder depends on, and the lists that they name."""
    own = [file for name in imports.PACKAGING if (file := place / name).is_file()]
    names = {name for file in own for name in re.findall(r"\b[\w./-]{1,200}\.(?:txt|in)\b", read_text(file))}
    lists = [place / name for name in sorted(names) if (place / name).is_file()]
    return [*own, *(file for first in lists for file in named_files(place, first))]


def contents(place: Path) -> list[Path]:
    """Of a folder or a wheel that is installed as a copy."""
    paths = [Path(path) for path, _ in snapshot.files(place, ("/build", "*.egg-info"))] if place.is_dir() else [place]
    return list(filter(Path.is_file, paths))


def all_read(folder: Path, first: Path) -> list[Path]:
    """With the project's packages that a list installs. Jobs take an editable one's code from their snapshot."""
    files = named_files(folder, first)
    for path in [file for file in files if file is first or file.suffix in (".txt", ".in")]:
        for editable, name in _PACKAGE.findall(read_text(path)):
            for place in dict.fromkeys((start / name).resolve() for start in (path.parent, folder)):
                if place.is_relative_to(folder) and (packaging := packaging_files(place)):
                    files += packaging if editable or place == folder else contents(place)
    return list(dict.fromkeys(files))


def stand_alone(files: list[Path]) -> bool:
    """Whether these lists name nothing of the project's but each other."""
    return all(file.suffix in (".txt", ".in", ".yml", ".yaml") and not _LOCAL.search(read_text(file)) for file in files)


def steps(folder: Path, path: Path, environment: Environment) -> Steps:
    files = all_read(folder, path)
    return Steps(
        python=[from_conda_forge(python.spec(folder, environment), "pip")],
        dependencies=[f"{PYTHON} -m pip install --no-cache-dir --requirement {typed(folder, path)}"],
        files=files,
        stands_alone=stand_alone(files),
    )
