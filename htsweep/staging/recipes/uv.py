"""pyproject.toml, with uv.lock or without, which uv installs."""

from __future__ import annotations

import shlex
from collections.abc import Collection, Iterable
from pathlib import Path

from packaging.utils import canonicalize_name

from htsweep.config.settings import Environment
from htsweep.errors import HtsweepError, suggest
from htsweep.staging.recipes import lock, pip, python
from htsweep.staging.recipes.lock import LOCK as LOCK
from htsweep.staging.recipes.lock import PROJECT as PROJECT
from htsweep.staging.recipes.lock import Table, inside, load
from htsweep.staging.recipes.steps import PYTHON, Steps, from_conda_forge, typed

_UV = 'UV_PROJECT_ENVIRONMENT="$HTSWEEP_PREFIX" "$HTSWEEP_PREFIX/bin/uv" --no-cache'
_HOW = f"--python {PYTHON} --compile-bytecode"
# A snapshot has no .git, from which some projects take their version.
_NO_TAGS = 'SETUPTOOLS_SCM_PRETEND_VERSION="${SETUPTOOLS_SCM_PRETEND_VERSION:-0}"'
_INSTALLED = ("name", "dependencies", "optional-dependencies", "scripts", "gui-scripts", "entry-points")


def is_project(folder: Path) -> bool:
    return bool(load(folder / PROJECT).keys() & {"project", "build-system", "dependency-groups"})


def steps(folder: Path, path: Path, environment: Environment) -> Steps:
    if not (path.parent / PROJECT).is_file():
        raise HtsweepError(f"{path.name} has no {PROJECT} beside it", "add it; uv needs both")
    project = load(path.parent / PROJECT)
    chosen = _flags("extra", environment.extras, inside(project, "project", "optional-dependencies"), project)
    chosen += _flags("group", environment.groups or (), lock.groups(project), {})
    if path.name == LOCK:
        return _locked(folder, path, environment, ["--no-default-groups"] * (environment.groups is not None) + chosen)
    install = f"{_UV} --directory {typed(folder, path.parent)} pip install {_HOW}"
    requires = inside(project, "project").get("requires-python", "")
    return Steps(
        python=[from_conda_forge(python.spec(folder, environment, requires), "pip", "uv")],
        dependencies=[f"{_NO_TAGS} {install} --requirement {PROJECT} {shlex.join(chosen)}"],
        files=pip.packaging_files(path.parent),
        project=[f"{_NO_TAGS} {install} --no-deps --editable ."] if "build-system" in project else [],
        facts={path: _facts(project)},
        stands_alone=False,
    )


def _locked(folder: Path, path: Path, environment: Environment, chosen: list[str]) -> Steps:
    locked = load(path)
    members = lock.members(path, locked)
    lock.require_current(path, locked, members)
    copied = lock.copied(path, locked)
    files = [file for place in copied for file in pip.contents(place)]
    # --inexact spares pip and uv themselves.
    sync = f"{_UV} --directory {typed(folder, path.parent)} sync --frozen --inexact {_HOW} {shlex.join(chosen)}"
    return Steps(
        python=[from_conda_forge(python.spec(folder, environment, locked.get("requires-python", "")), "pip", "uv")],
        dependencies=[f"{sync} --no-install-workspace"],
        files=list(dict.fromkeys([path, path.with_name(PROJECT), *(member.path for member in members), *files])),
        project=[f"{_NO_TAGS} {sync}"],
        facts={path.with_name(PROJECT): []} | {member.path: _facts(member.project) for member in members},
        stands_alone=len(members) == 1 and not copied,
    )


def _flags(what: str, wanted: Iterable[str], declared: Collection[str], project: Table) -> list[str]:
    """Extras are checked only where the project lists them itself."""
    unlisted = project and "optional-dependencies" in project.get("project", {"dynamic": _INSTALLED}).get("dynamic", ())
    for name in wanted:
        if not unlisted and canonicalize_name(name) not in map(canonicalize_name, declared):
            raise HtsweepError(f"{PROJECT} has no {what} {name!r}, which `{what}s` names", suggest(name, declared))
    return [f"--{what}={name}" for name in wanted]


def _facts(project: Table) -> list[object]:
    tools = [inside(project, "tool", name) for name in ("uv", "poetry", "setuptools")]
    installed = [inside(project, "project").get(name) for name in _INSTALLED]
    return [installed, tools, project.get("dependency-groups"), project.get("build-system")]
