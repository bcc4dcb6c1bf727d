"""Reading pyproject.toml, for both uv and Poetry."""

from __future__ import annotations

import sys
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from htsweep.model.errors import HtsweepError, suggest
from htsweep.staging.recipes.install_steps import PYPROJECT
from htsweep.util.files import read_text

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

TomlTable = dict[str, Any]
_INSTALL_KEYS = ("name", "dependencies", "optional-dependencies", "scripts", "gui-scripts", "entry-points")


def load(path: Path) -> TomlTable:
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        hint = f"fix it, or delete it and run `{path.stem} lock`" if path.suffix == ".lock" else "fix it"
        raise HtsweepError(f"{path.name} is not TOML: {error}", hint) from None


def load_beside(path: Path) -> TomlTable:
    """Load the pyproject.toml in the same folder as `path`. It is optional only for a setup.py."""
    if path.with_name(PYPROJECT).is_file():
        return load(path.with_name(PYPROJECT))
    if path.suffix == ".py":
        return {}
    raise HtsweepError(f"{path.name} has no {PYPROJECT} beside it", "add it; the build needs both")


def get_table(table: TomlTable, *names: str) -> TomlTable:
    """Return a nested table, or an empty one if it is missing."""
    for name in names:
        table = table.get(name, {})
        if not isinstance(table, dict):
            raise HtsweepError(f"`{'.'.join(names)}` must be a table in {PYPROJECT} and its lock", "fix it")
    return table


def is_project(project: TomlTable) -> bool:
    """Return whether a pyproject.toml describes a project. Many hold only the settings of tools."""
    standard_tables = project.keys() & {"project", "build-system", "dependency-groups"}
    return bool(standard_tables or get_table(project, "tool", "poetry"))


def dependency_groups(project: TomlTable) -> dict[str, list[Any]]:
    """Return the dependency groups, including uv's older `dev-dependencies`."""
    declared = dict(get_table(project, "dependency-groups"))
    if legacy := get_table(project, "tool", "uv").get("dev-dependencies"):
        declared["dev"] = [*declared.get("dev", ()), *legacy]
    return declared


def require_declared(kind: str, requested: Iterable[str], declared: Collection[str]) -> None:
    for name in requested:
        if canonicalize_name(name) not in map(canonicalize_name, declared):
            hint = suggest(name, declared) if declared else f"it has no {kind}s, so remove the setting"
            raise HtsweepError(f"{PYPROJECT} has no {kind} {name!r}, which `{kind}s` names", hint)


def install_relevant_parts(project: TomlTable) -> list[object]:
    """Return the parts of a pyproject.toml that affect what is installed."""
    tools = [get_table(project, "tool", name) for name in ("uv", "poetry", "setuptools")]
    installed = [get_table(project, "project").get(name) for name in _INSTALL_KEYS]
    return [installed, tools, project.get("dependency-groups"), project.get("build-system")]
