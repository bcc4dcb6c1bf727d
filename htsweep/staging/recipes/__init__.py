"""How the environment that a project describes is built. One recipe serves a build job and a Dockerfile alike.

The kinds of recipe are imported where one is read, which most submissions never do.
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

LAST_RESORTS = (PYPROJECT, "setup.py")  # beside another file, these are often there only for tools
# In the order in which they are looked for.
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
    role: str  # of what it makes: a container, an archive with a Python of its own, or packages for another
    source: str  # the file that describes it, as seen from the project
    digest: str  # of all that it reads
    files: tuple[Path, ...]
    steps: Steps | None = None  # of an archive

    @property
    def activation(self) -> str:
        """The archive's bin/activate. A variable that a run has already is left alone."""
        variables = self.steps.variables if self.steps else {}
        lines = [f"[[ ${{{name}+set}} ]] || export {name}={shlex.quote(value)}\n" for name, value in variables.items()]
        return "".join(lines) + _ACTIVATE


def existing(folder: Path, setting: str, name: str) -> Path:
    path = folder / os.path.expandvars(os.path.expanduser(name))
    if not path.exists():
        hint = "create it, or mend htsweep.yaml"
        if ":" in name:
            hint += f"; an image in a registry is docker://{name}"
        raise HtsweepError(f"environment.{setting} names {name}, which does not exist", hint)
    return path


def base(environment: Environment) -> str:
    """What the settings give a build to start from."""
    return environment.container or environment.definition or environment.archive


def _takes_only_packages(environment: Environment) -> bool:
    return bool(environment.archive) or environment.python == MACHINE


def sources(folder: Path, environment: Environment) -> list[str]:
    """The files that could describe the environment. The first does."""
    from htsweep.staging.recipes import pyproject

    if named := environment.definition or environment.requirements:
        return [named]
    names = ["requirements.txt"] if _takes_only_packages(environment) else SOURCES
    found = [name for name in names if (folder / name).is_file()]
    return [name for name in found if name != PYPROJECT or pyproject.is_project(pyproject.load(folder / name))]


def find(folder: Path, environment: Environment, own_python: bool) -> Recipe:
    if not (found := sources(folder, environment)):
        names = "requirements.txt" if _takes_only_packages(environment) else ", ".join(SOURCES)
        problem = f"the project lists its dependencies in none of: {names}"
        raise HtsweepError(problem, "add one, or name the file under `environment.requirements`")
    return read(folder, environment, found[0], own_python)


def read(folder: Path, environment: Environment, source: str, own_python: bool) -> Recipe:
    """`own_python` asks for a Python even where the source, being a plain list for pip, needs none."""
    from htsweep.staging.recipes import conda, pip

    path = existing(folder, "definition" if source == environment.definition else "requirements", source)
    if source == environment.definition:
        return _as_it_is("container", source, pip.named_files(folder, path), environment)
    steps_of = _kind(path)
    if steps_of in (pip.steps, conda.steps) and (environment.extras or environment.groups):
        problem = f"`extras` and `groups` are for pyproject.toml and its lock, but the environment comes from {source}"
        raise HtsweepError(problem, "remove them, or set `environment.requirements: pyproject.toml`")
    if steps_of is pip.steps and (_takes_only_packages(environment) or not (own_python or environment.python)):
        return _as_it_is("packages", source, pip.all_read(folder, path), environment)
    if _takes_only_packages(environment):
        raise HtsweepError(f"{source} brings its own Python", "remove `archive` and `python` under `environment`")
    steps = steps_of(folder, path, environment)
    said = json.dumps(
        [steps.python, steps.dependencies, steps.project, *steps.facts.values()], default=str, sort_keys=True
    )
    contents = [file.read_bytes().replace(b"\r\n", b"\n") for file in steps.files if file not in steps.facts]
    return Recipe("archive", source, _digest(environment, [said.encode(), *contents]), tuple(steps.files), steps)


def _kind(path: Path) -> Callable[[Path, Path, Environment], Steps]:
    from htsweep.staging.recipes import conda, pip, poetry, pyproject, uv

    if path.name == POETRY_LOCK or (
        path.suffix == ".toml" and pyproject.inside(pyproject.load(path), "tool", "poetry")
    ):
        return poetry.steps
    if path.name == UV_LOCK or path.suffix in (".toml", ".py"):
        return uv.steps
    return conda.steps if path.suffix in (".yml", ".yaml") else pip.steps


def _as_it_is(role: str, source: str, files: list[Path], environment: Environment) -> Recipe:
    return Recipe(role, source, _digest(environment, map(Path.read_bytes, files)), tuple(files))


def _digest(environment: Environment, contents: Iterable[bytes]) -> str:
    return hashlib.sha256(base(environment).encode() + b"".join(contents)).hexdigest()[:12]
