"""A check that uv.lock is up to date with pyproject.toml.

`uv lock --check` needs a Python version that the project allows, and often the network. A login node may have neither,
so the project's requirements are compared with the copy of them that the lock file records.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from htsweep.errors import HtsweepError
from htsweep.staging.recipes import python
from htsweep.staging.recipes.pyproject import TomlTable, dependency_groups, get_table, load
from htsweep.staging.recipes.steps import PYPROJECT, UV_LOCK

_LOCATION_KEYS = {"git", "url", "path", "directory", "editable", "virtual"}  # such requirements have no version range


class LocalProject(NamedTuple):
    """The project itself, or another project that is installed from a local folder."""

    path: Path
    project: TomlTable
    locked: TomlTable


def _local_packages(path: Path, locked: TomlTable, *kinds: str) -> Iterator[tuple[Path, TomlTable]]:
    """Yield the path and lock entry of each package whose source is of one of these kinds."""
    for package in locked.get("package", ()):
        source = get_table(package, "source")
        yield from (((path.parent / source[kind]).resolve(), package) for kind in kinds if kind in source)


def local_projects(path: Path, locked: TomlTable, *other_kinds: str) -> list[LocalProject]:
    """Return the editable and virtual projects in a lock file, and those with a source of the `other_kinds`."""
    candidates = [
        (folder / PYPROJECT, package)
        for folder, package in _local_packages(path, locked, "editable", "virtual", *other_kinds)
    ]
    return [LocalProject(file, load(file), package) for file, package in candidates if file.is_file()]


def copied_packages(path: Path, locked: TomlTable) -> list[Path]:
    """Return the local folders and wheels that are installed as copies. The lock file has no hash of their contents."""
    return [location for location, _ in _local_packages(path, locked, "directory", "path")]


def require_current_lock(path: Path, locked: TomlTable) -> None:
    projects = local_projects(path, locked, "directory")
    differences = [
        f"{os.path.relpath(member.path, path.parent.resolve())} {difference}"
        for member in projects
        for difference in _lock_differences(member)
    ]
    declared = get_table(load(path.with_name(PYPROJECT)), "project")
    if declared and path.with_name(PYPROJECT).resolve() not in [member.path for member in projects]:
        differences.append("it is not the lock of this project")
    if "requires-python" in declared and len(projects) == 1:
        declared_minors = python.allowed_minors(python.parse_python_range(declared["requires-python"]))
        locked_minors = python.allowed_minors(python.parse_python_range(locked.get("requires-python", "")))
        if declared_minors != locked_minors:
            differences.append(f"it is not for Python {declared['requires-python']}")
    if differences:
        raise HtsweepError(f"{UV_LOCK} is out of date: {differences[0]}", "run `uv lock`, and commit what it writes")


def _lock_differences(member: LocalProject) -> Iterator[str]:
    """Yield each way in which a project's requirements differ from those in the lock file."""
    project, recorded = get_table(member.project, "project"), get_table(member.locked, "metadata")
    sources: TomlTable = {
        canonicalize_name(name): source for name, source in get_table(member.project, "tool", "uv", "sources").items()
    }
    if project and not {"dependencies", "optional-dependencies"} & set(project.get("dynamic", ())):
        declared = {"": project.get("dependencies", ()), **get_table(project, "optional-dependencies")}
        entries = [(extra, entry) for entry in recorded.get("requires-dist", ()) for extra in _entry_extras(entry)]
        yield from _compare_requirements(declared, entries, sources, member.locked["name"])
    entries = [
        (group, entry)
        for group, group_entries in get_table(recorded, "requires-dev").items()
        for entry in group_entries
    ]
    yield from _compare_requirements(dependency_groups(member.project), entries, sources, member.locked["name"])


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
            candidates = [
                locked
                for locked_part, locked in entries
                if locked["name"] == name and canonicalize_name(part) in (locked_part, "")
            ]
            if not (part or name in sources):
                candidates = [locked for locked in candidates if _entry_extras(locked) == [""]]
            if name != project_name and not any(
                _entry_matches(requirement, entry, sources.get(name)) for entry in candidates
            ):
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
