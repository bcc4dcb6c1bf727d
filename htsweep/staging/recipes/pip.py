"""requirements.txt."""

from __future__ import annotations

import os
import re
from pathlib import Path

from htsweep.config.settings import Environment
from htsweep.errors import HtsweepError
from htsweep.files import read_text
from htsweep.staging.recipes import python
from htsweep.staging.recipes.steps import PYTHON, Steps, from_conda_forge, typed

_NAMED = re.compile(r"^\s*(?:-\s+)?(?:(?:-[rc]|--requirement|--constraint)[ =]*)?(\S+)", re.M)
_LOCAL = re.compile(r"""^[\s"'-]*(e\b|editable\b|\.|f\b|find-links|[\w.-]+/)|file:""", re.M)


def existing(folder: Path, setting: str, name: str) -> Path:
    path = folder / os.path.expandvars(os.path.expanduser(name))
    if not path.exists():
        hint = "create it, or mend htsweep.yaml"
        if ":" in name:
            hint += f"; an image in a registry is docker://{name}"
        raise HtsweepError(f"environment.{setting} names {name}, which does not exist", hint)
    return path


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


def stand_alone(files: list[Path]) -> bool:
    """Whether these lists name nothing of the project's but each other."""
    return all(file.suffix in (".txt", ".in", ".yml", ".yaml") and not _LOCAL.search(read_text(file)) for file in files)


def steps(folder: Path, path: Path, environment: Environment) -> Steps:
    files = named_files(folder, path)
    return Steps(
        python=[from_conda_forge(python.spec(folder, environment), "pip")],
        dependencies=[f"{PYTHON} -m pip install --no-cache-dir --requirement {typed(folder, path)}"],
        files=files,
        stands_alone=stand_alone(files),
    )
