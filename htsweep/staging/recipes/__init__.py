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

from htsweep.config.settings import EnvironmentSettings
from htsweep.model.errors import HtsweepError
from htsweep.staging.recipes.install_steps import MACHINE_PYTHON, POETRY_LOCK, PYPROJECT, UV_LOCK, InstallSteps

FALLBACK_SOURCES = (PYPROJECT, "setup.py")  # used last: they often exist only to configure tools
# In order of preference.
SOURCES = (UV_LOCK, POETRY_LOCK, "environment.yml", "environment.yaml", "requirements.txt", *FALLBACK_SOURCES)
UNSUPPORTED_LOCKS = ("pdm.lock", "Pipfile.lock", "pixi.lock", "pylock.toml", "conda-lock.yml")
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
    steps: InstallSteps | None = None  # only for an archive

    @property
    def activate_script(self) -> str:
        """The text of the archive's bin/activate. It keeps variables that a run has already set."""
        variables = self.steps.variables if self.steps else {}
        lines = [f"[[ ${{{name}+set}} ]] || export {name}={shlex.quote(value)}\n" for name, value in variables.items()]
        return "".join(lines) + _ACTIVATE


def require_existing(folder: Path, setting: str, name: str) -> Path:
    """Return the path that the setting `environment.SETTING` names, or raise an error if it does not exist."""
    path = folder / os.path.expandvars(os.path.expanduser(name))
    if not path.exists():
        hint = "create it, or fix htsweep.yaml"
        if ":" in name:
            hint += f"; an image in a registry is docker://{name}"
        raise HtsweepError(f"environment.{setting} names {name}, which does not exist", hint)
    return path


def build_base(environment: EnvironmentSettings) -> str:
    """Return the container, definition or archive that a build starts from, or an empty string."""
    return environment.container or environment.definition or environment.archive


def _takes_only_packages(environment: EnvironmentSettings) -> bool:
    return bool(environment.archive) or environment.python == MACHINE_PYTHON


def find_sources(folder: Path, environment: EnvironmentSettings) -> list[str]:
    """Return the files that could describe the environment. The first one is used."""
    from htsweep.staging.recipes import pyproject

    if configured := environment.definition or environment.requirements:
        return [configured]
    names = ["requirements.txt"] if _takes_only_packages(environment) else SOURCES
    existing_names = [name for name in names if (folder / name).is_file()]
    return [name for name in existing_names if name != PYPROJECT or pyproject.is_project(pyproject.load(folder / name))]


def find_recipe(folder: Path, environment: EnvironmentSettings, own_python: bool) -> Recipe:
    if not (candidates := find_sources(folder, environment)):
        names = "requirements.txt" if _takes_only_packages(environment) else ", ".join(SOURCES)
        message = f"the project lists its dependencies in none of: {names}"
        raise HtsweepError(message, "add one, or name the file under `environment.requirements`")
    return read_recipe(folder, environment, candidates[0], own_python)


def read_recipe(folder: Path, environment: EnvironmentSettings, source: str, own_python: bool) -> Recipe:
    """Return the recipe for the file `source`. With `own_python`, even requirements.txt gets its own Python."""
    from htsweep.staging.recipes import conda, pip

    path = require_existing(folder, "definition" if source == environment.definition else "requirements", source)
    if source == environment.definition:
        return _recipe_without_steps("container", source, pip.with_referenced_files(folder, path), environment)
    make_steps = _choose_make_steps(path)
    if make_steps in (pip.make_steps, conda.make_steps) and (environment.extras or environment.groups):
        message = f"`extras` and `groups` are for pyproject.toml and its lock, but the environment comes from {source}"
        raise HtsweepError(message, "remove them, or set `environment.requirements: pyproject.toml`")
    gets_python = (own_python or environment.python) and not _takes_only_packages(environment)
    if make_steps is pip.make_steps and not gets_python:
        return _recipe_without_steps("packages", source, pip.files_read_by_install(folder, path), environment)
    if _takes_only_packages(environment):
        raise HtsweepError(f"{source} brings its own Python", "remove `archive` and `python` under `environment`")
    steps = make_steps(folder, path, environment)
    hashed = [steps.python, steps.dependencies, steps.project, *steps.hashed_parts.values()]
    steps_json = json.dumps(hashed, default=str, sort_keys=True)
    contents = [file.read_bytes().replace(b"\r\n", b"\n") for file in steps.files if file not in steps.hashed_parts]
    return Recipe("archive", source, _digest(environment, [steps_json.encode(), *contents]), tuple(steps.files), steps)


def _choose_make_steps(path: Path) -> Callable[[Path, Path, EnvironmentSettings], InstallSteps]:
    from htsweep.staging.recipes import conda, pip, poetry, pyproject, uv

    has_poetry_section = path.suffix == ".toml" and pyproject.get_table(pyproject.load(path), "tool", "poetry")
    if path.name == POETRY_LOCK or has_poetry_section:
        return poetry.make_steps
    if path.name == UV_LOCK or path.suffix in (".toml", ".py"):
        return uv.make_steps
    return conda.make_steps if path.suffix in (".yml", ".yaml") else pip.make_steps


def _recipe_without_steps(role: str, source: str, files: list[Path], environment: EnvironmentSettings) -> Recipe:
    return Recipe(role, source, _digest(environment, map(Path.read_bytes, files)), tuple(files))


def _digest(environment: EnvironmentSettings, contents: Iterable[bytes]) -> str:
    return hashlib.sha256(build_base(environment).encode() + b"".join(contents)).hexdigest()[:12]
