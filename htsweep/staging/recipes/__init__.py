"""Recipes for building a project's environment. The same recipe is used in a build job and in a Dockerfile.

Submodules are imported only when a recipe is read: they load `packaging` and a TOML parser, which are slow.
"""

from __future__ import annotations

import hashlib
import json
import os
import shlex
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from htsweep.config.settings import Environment
from htsweep.errors import HtsweepError
from htsweep.staging.recipes.steps import MACHINE, POETRY_LOCK, PYPROJECT, UV_LOCK, Steps

LAST_RESORTS = (PYPROJECT, "setup.py")  # used last: they often exist only to configure tools
# In order of preference.
SOURCES = (UV_LOCK, POETRY_LOCK, "environment.yml", "environment.yaml", "requirements.txt", *LAST_RESORTS)
UNREAD_LOCKS = ("pdm.lock", "Pipfile.lock", "pixi.lock", "pylock.toml", "conda-lock.yml")
_ACTIVATE = """\
export CONDA_PREFIX=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
unset VIRTUAL_ENV
export PYTHONNOUSERSITE=1 UV_NO_SYNC=1 UV_PROJECT_ENVIRONMENT=$CONDA_PREFIX
[[ :$PATH: == *:$CONDA_PREFIX/bin:* ]] || export PATH=$CONDA_PREFIX/bin:$PATH
for script in "$CONDA_PREFIX"/etc/conda/activate.d/*.sh; do [[ ! -e $script ]] || . "$script" || true; done
"""


@dataclass(frozen=True)
class Recipe:
    role: str  # what it builds: "container", "archive" (with its own Python) or "packages" (without)
    source: str  # the file that lists the dependencies, relative to the project
    digest: str  # a hash of everything that the build reads
    files: tuple[Path, ...]
    steps: Steps | None = None  # only for an archive

    @property
    def activation(self) -> str:
        """The text of the archive's bin/activate. It keeps variables that a run has already set."""
        variables = self.steps.variables if self.steps else {}
        lines = [f"[[ ${{{name}+set}} ]] || export {name}={shlex.quote(value)}\n" for name, value in variables.items()]
        return "".join(lines) + _ACTIVATE


def existing(folder: Path, setting: str, name: str) -> Path:
    """Return the path that the setting `environment.SETTING` names, or raise an error if it does not exist."""
    path = folder / os.path.expandvars(os.path.expanduser(name))
    if not path.exists():
        hint = "create it, or fix htsweep.yaml"
        if ":" in name:
            hint += f"; an image in a registry is docker://{name}"
        raise HtsweepError(f"environment.{setting} names {name}, which does not exist", hint)
    return path


def base(environment: Environment) -> str:
    """Return the container, definition or archive that a build starts from, or an empty string."""
    return environment.container or environment.definition or environment.archive


def _takes_only_packages(environment: Environment) -> bool:
    return bool(environment.archive) or environment.python == MACHINE


def sources(folder: Path, environment: Environment) -> list[str]:
    """Return the files that could describe the environment. The first one is used."""
    from htsweep.staging.recipes import pyproject

    if configured := environment.definition or environment.requirements:
        return [configured]
    names = ["requirements.txt"] if _takes_only_packages(environment) else SOURCES
    existing_names = [name for name in names if (folder / name).is_file()]
    return [name for name in existing_names if name != PYPROJECT or pyproject.is_project(pyproject.load(folder / name))]


def find(folder: Path, environment: Environment, own_python: bool) -> Recipe:
    if not (candidates := sources(folder, environment)):
        names = "requirements.txt" if _takes_only_packages(environment) else ", ".join(SOURCES)
        message = f"the project lists its dependencies in none of: {names}"
        raise HtsweepError(message, "add one, or name the file under `environment.requirements`")
    return read(folder, environment, candidates[0], own_python)


def read(folder: Path, environment: Environment, source: str, own_python: bool) -> Recipe:
    """Return the recipe for the file `source`. With `own_python`, even requirements.txt gets its own Python."""
    from htsweep.staging.recipes import conda, pip

    path = existing(folder, "definition" if source == environment.definition else "requirements", source)
    if source == environment.definition:
        return _as_it_is("container", source, pip.named_files(folder, path), environment)
    steps_function = _kind(path)
    if steps_function in (pip.steps, conda.steps) and (environment.extras or environment.groups):
        message = f"`extras` and `groups` are for pyproject.toml and its lock, but the environment comes from {source}"
        raise HtsweepError(message, "remove them, or set `environment.requirements: pyproject.toml`")
    if steps_function is pip.steps and (_takes_only_packages(environment) or not (own_python or environment.python)):
        return _as_it_is("packages", source, pip.all_read(folder, path), environment)
    if _takes_only_packages(environment):
        raise HtsweepError(f"{source} brings its own Python", "remove `archive` and `python` under `environment`")
    steps = steps_function(folder, path, environment)
    steps_json = json.dumps(
        [steps.python, steps.dependencies, steps.project, *steps.facts.values()], default=str, sort_keys=True
    )
    contents = [file.read_bytes().replace(b"\r\n", b"\n") for file in steps.files if file not in steps.facts]
    return Recipe("archive", source, _digest(environment, [steps_json.encode(), *contents]), tuple(steps.files), steps)


def _kind(path: Path) -> Callable[[Path, Path, Environment], Steps]:
    """Return the function that makes the install steps for this kind of file."""
    from htsweep.staging.recipes import conda, pip, poetry, pyproject, uv

    has_poetry_section = path.suffix == ".toml" and pyproject.inside(pyproject.load(path), "tool", "poetry")
    if path.name == POETRY_LOCK or has_poetry_section:
        return poetry.steps
    if path.name == UV_LOCK or path.suffix in (".toml", ".py"):
        return uv.steps
    return conda.steps if path.suffix in (".yml", ".yaml") else pip.steps


def _as_it_is(role: str, source: str, files: list[Path], environment: Environment) -> Recipe:
    """Return a recipe that has no install steps, and whose digest covers only its files."""
    return Recipe(role, source, _digest(environment, map(Path.read_bytes, files)), tuple(files))


def _digest(environment: Environment, contents: Iterable[bytes]) -> str:
    return hashlib.sha256(base(environment).encode() + b"".join(contents)).hexdigest()[:12]
