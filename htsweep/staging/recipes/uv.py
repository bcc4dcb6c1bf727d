"""The recipe for pyproject.toml, with or without uv.lock, and for setup.py. uv installs them.

This module also checks that uv.lock is up to date. `uv lock --check` needs a Python version that the project allows,
and often the network. A login node may have neither, so the project's requirements are compared with the copy of them
that the lock file records.
"""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from htsweep.config.settings import EnvironmentSettings
from htsweep.model.errors import HtsweepError
from htsweep.staging.recipes import pip, pyproject
from htsweep.staging.recipes.install_steps import (
    PYPROJECT,
    PYTHON,
    UV_LOCK,
    InstallSteps,
    conda_forge_command,
    quote_path,
)
from htsweep.staging.recipes.pyproject import TomlTable, get_table
from htsweep.staging.recipes.python_version import allowed_minors, python_spec
from htsweep.util.files import read_text

_LOCATION_KEYS = {"git", "url", "path", "directory", "editable", "virtual"}  # such requirements have no version range
_UV = 'UV_PROJECT_ENVIRONMENT="$HTSWEEP_PREFIX" "$HTSWEEP_PREFIX/bin/uv" --no-cache'
_FLAGS = f"--python {PYTHON} --compile-bytecode"
# A snapshot has no .git, from which some projects take their version.
_PRETEND_VERSION = 'SETUPTOOLS_SCM_PRETEND_VERSION="${SETUPTOOLS_SCM_PRETEND_VERSION:-0}"'


class _LocalProject(NamedTuple):
    """The project itself, or another project that is installed from a local folder."""

    path: Path
    project: TomlTable
    locked: TomlTable


def make_steps(folder: Path, path: Path, environment: EnvironmentSettings) -> InstallSteps:
    project = pyproject.load_beside(path)
    standard = get_table(project, "project")
    if standard and "optional-dependencies" not in standard.get("dynamic", ()):
        pyproject.require_declared("extra", environment.extras, get_table(standard, "optional-dependencies"))
    pyproject.require_declared("group", environment.groups or (), pyproject.dependency_groups(project))
    options = [f"--extra={name}" for name in environment.extras]
    options += [f"--group={name}" for name in environment.groups or ()]
    if path.name == UV_LOCK:
        if environment.groups is not None:
            options.insert(0, "--no-default-groups")
        return _steps_from_lock(folder, path, environment, options)
    install = f"{_PRETEND_VERSION} {_UV} --directory {quote_path(folder, path.parent)} pip install {_FLAGS}"
    is_package = "build-system" in project or path.with_name("setup.py").is_file()
    requires = standard.get("requires-python") or _read_python_requires(path.parent)
    return InstallSteps(
        python=[conda_forge_command(python_spec(folder, environment, requires), "pip", "uv")],
        dependencies=[f"{install} --requirement {shlex.join([path.name, *options])}"],
        files=pip.packaging_files(path.parent),
        project=[f"{install} --no-deps --editable ."] if is_package else [],
        hashed_parts={path.with_name(PYPROJECT): pyproject.install_relevant_parts(project)},
        is_self_contained=False,
    )


def _read_python_requires(folder: Path) -> str:
    text = "\n".join(read_text(file) for name in ("setup.py", "setup.cfg") if (file := folder / name).is_file())
    match = re.search(r"""^[^#\n]*python_requires *= *["']?((?:[<>~]=? *\d[\d.]*[, ]*)+)""", text, re.M)
    return match[1].rstrip("., ") if match else ""


def _steps_from_lock(folder: Path, path: Path, environment: EnvironmentSettings, options: list[str]) -> InstallSteps:
    locked = pyproject.load(path)
    _require_current_lock(path, locked)
    members = _local_projects(path, locked)
    # Local folders and wheels are installed as copies, and the lock file has no hash of their contents.
    copied = [location for location, _ in _local_packages(path, locked, "directory", "path")]
    files = [file for package in copied for file in pip.package_contents(package)]
    # --inexact stops uv from uninstalling pip and itself.
    sync = f"{_UV} --directory {quote_path(folder, path.parent)} sync --frozen --inexact {_FLAGS} {shlex.join(options)}"
    python = python_spec(folder, environment, locked.get("requires-python", ""))
    hashed_parts = {member.path: pyproject.install_relevant_parts(member.project) for member in members}
    return InstallSteps(
        python=[conda_forge_command(python, "pip", "uv")],
        dependencies=[f"{sync} --no-install-workspace"],
        files=list(dict.fromkeys([path, path.with_name(PYPROJECT), *(member.path for member in members), *files])),
        project=[f"{_PRETEND_VERSION} {sync}"],
        hashed_parts={path.with_name(PYPROJECT): [], **hashed_parts},
        is_self_contained=len(members) == 1 and not copied,
    )


def _local_packages(path: Path, locked: TomlTable, *kinds: str) -> Iterator[tuple[Path, TomlTable]]:
    """Yield the path and lock entry of each package whose source is of one of these kinds."""
    for package in locked.get("package", ()):
        source = get_table(package, "source")
        yield from (((path.parent / source[kind]).resolve(), package) for kind in kinds if kind in source)


def _local_projects(path: Path, locked: TomlTable, *other_kinds: str) -> list[_LocalProject]:
    """Return the editable and virtual projects in a lock file, and those with a source of the `other_kinds`."""
    packages = _local_packages(path, locked, "editable", "virtual", *other_kinds)
    candidates = [(folder / PYPROJECT, package) for folder, package in packages]
    return [_LocalProject(file, pyproject.load(file), package) for file, package in candidates if file.is_file()]


def _require_current_lock(path: Path, locked: TomlTable) -> None:
    projects = _local_projects(path, locked, "directory")
    differences = [
        f"{os.path.relpath(member.path, path.parent.resolve())} {difference}"
        for member in projects
        for difference in _lock_differences(member)
    ]
    declared = get_table(pyproject.load(path.with_name(PYPROJECT)), "project")
    if declared and path.with_name(PYPROJECT).resolve() not in [member.path for member in projects]:
        differences.append("it is not the lock of this project")
    if "requires-python" in declared and len(projects) == 1:
        requires = declared["requires-python"]
        if allowed_minors(requires) != allowed_minors(locked.get("requires-python", "")):
            differences.append(f"it is not for Python {requires}")
    if differences:
        raise HtsweepError(f"{UV_LOCK} is out of date: {differences[0]}", "run `uv lock`, and commit what it writes")


def _lock_differences(member: _LocalProject) -> Iterator[str]:
    """Yield each way in which a project's requirements differ from those in the lock file."""
    project, recorded = get_table(member.project, "project"), get_table(member.locked, "metadata")
    listed = get_table(member.project, "tool", "uv", "sources")
    sources: TomlTable = {canonicalize_name(name): source for name, source in listed.items()}
    if project and not {"dependencies", "optional-dependencies"} & set(project.get("dynamic", ())):
        declared = {"": project.get("dependencies", ()), **get_table(project, "optional-dependencies")}
        entries = [(extra, entry) for entry in recorded.get("requires-dist", ()) for extra in _entry_extras(entry)]
        yield from _compare_requirements(declared, entries, sources, member.locked["name"])
    entries = [(group, entry) for group, items in get_table(recorded, "requires-dev").items() for entry in items]
    groups = pyproject.dependency_groups(member.project)
    yield from _compare_requirements(groups, entries, sources, member.locked["name"])


def _entry_extras(entry: TomlTable) -> list[str]:
    return re.findall(r"extra == '([^']+)'", entry.get("marker", "")) or [""]


def _compare_requirements(
    declared: TomlTable, entries: list[tuple[str, TomlTable]], sources: TomlTable, project_name: str
) -> Iterator[str]:
    """Yield the differences between declared and locked requirements, both listed by extra or both by group.

    An extra or group may have more entries in the lock file, which expands the extras and groups that it includes.
    """
    names = {project_name}
    for part, lines in declared.items():
        for requirement in _parse_requirements(lines):
            name = canonicalize_name(requirement.name)
            names.add(name)
            # A source that depends on an extra gives a plain dependency that extra's marker.
            parts = (canonicalize_name(part), "")
            candidates = [entry for entry_part, entry in entries if entry["name"] == name and entry_part in parts]
            if not (part or name in sources):
                candidates = [entry for entry in candidates if _entry_extras(entry) == [""]]
            matches = (_entry_matches(requirement, entry, sources.get(name)) for entry in candidates)
            if name != project_name and not any(matches):
                yield f"asks for {requirement}, and the lock was not made for that"
    yield from (f"no longer asks for {locked['name']}" for _, locked in entries if locked["name"] not in names)


def _parse_requirements(lines: Iterable[object]) -> Iterator[Requirement]:
    for line in lines:
        try:
            if isinstance(line, str):
                yield Requirement(line)
        except InvalidRequirement:  # uv accepts some requirements that PEP 508 does not
            yield Requirement(re.split(r"[^\w.-]", str(line).strip())[0] + " @ unknown:")


def _entry_matches(requirement: Requirement, entry: TomlTable, source: object) -> bool:
    """Return whether a lock entry was made for this requirement. `source` is its entry in `tool.uv.sources`."""
    if requirement.url == "unknown:":
        return True
    if set(map(canonicalize_name, requirement.extras)) != set(entry.get("extras", ())):
        return False
    if not entry.keys() & _LOCATION_KEYS:
        return not requirement.url and requirement.specifier == SpecifierSet(entry.get("specifier", ""))
    revisions = [source.get(key, "") for key in ("rev", "tag", "branch")] if isinstance(source, dict) else []
    revisions += re.findall(r"^git\+.*/[^/@]*@([^#]+)", requirement.url or "")
    return "git" not in entry or all(revision in unquote(entry["git"]) for revision in revisions)
