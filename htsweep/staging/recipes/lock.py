"""Whether uv.lock is still the lock of its pyproject.toml.

`uv lock --check` needs a Python that the project allows, and often the network. An access point may have neither, so
what the project declares is compared with the lock's own record of that.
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
from htsweep.staging.recipes.pyproject import Table, groups, inside, load
from htsweep.staging.recipes.steps import PYPROJECT, UV_LOCK

_PLACES = {"git", "url", "path", "directory", "editable", "virtual"}  # a requirement with one of these has no range


class Member(NamedTuple):
    """The project, or another whose files are installed from where they lie."""

    path: Path
    project: Table
    locked: Table


def _local(path: Path, locked: Table, *kinds: str) -> Iterator[tuple[Path, Table]]:
    for package in locked.get("package", ()):
        source = inside(package, "source")
        yield from (((path.parent / source[kind]).resolve(), package) for kind in kinds if kind in source)


def members(path: Path, locked: Table, *also: str) -> list[Member]:
    found = [(place / PYPROJECT, package) for place, package in _local(path, locked, "editable", "virtual", *also)]
    return [Member(file, load(file), package) for file, package in found if file.is_file()]


def copied(path: Path, locked: Table) -> list[Path]:
    """The folders and wheels that are installed as copies, and of whose contents the lock says nothing."""
    return [place for place, _ in _local(path, locked, "directory", "path")]


def require_current(path: Path, locked: Table) -> None:
    found = members(path, locked, "directory")
    differences = [
        f"{os.path.relpath(member.path, path.parent.resolve())} {difference}"
        for member in found
        for difference in _differences(member)
    ]
    own = inside(load(path.with_name(PYPROJECT)), "project")
    if own and path.with_name(PYPROJECT).resolve() not in [member.path for member in found]:
        differences.append("it is not the lock of this project")
    if "requires-python" in own and len(found) == 1:
        asked, then = (python.minors(python.range_of(one.get("requires-python", ""))) for one in (own, locked))
        differences += [f"it is not for Python {own['requires-python']}"] * (asked != then)
    if differences:
        raise HtsweepError(f"{UV_LOCK} is out of date: {differences[0]}", "run `uv lock`, and commit what it writes")


def _differences(member: Member) -> Iterator[str]:
    project, recorded = inside(member.project, "project"), inside(member.locked, "metadata")
    sources: Table = {
        canonicalize_name(name): one for name, one in inside(member.project, "tool", "uv", "sources").items()
    }
    if project and not {"dependencies", "optional-dependencies"} & set(project.get("dynamic", ())):
        declared = {"": project.get("dependencies", ()), **inside(project, "optional-dependencies")}
        entries = [(extra, entry) for entry in recorded.get("requires-dist", ()) for extra in _extras(entry)]
        yield from _compare(declared, entries, sources, member.locked["name"])
    entries = [(group, entry) for group, some in inside(recorded, "requires-dev").items() for entry in some]
    yield from _compare(groups(member.project), entries, sources, member.locked["name"])


def _extras(entry: Table) -> list[str]:
    return re.findall(r"extra == '([^']+)'", entry.get("marker", "")) or [""]


def _compare(declared: Table, entries: list[tuple[str, Table]], sources: Table, itself: str) -> Iterator[str]:
    """Both are by extra, or both by group. A part may hold more in the lock, which spells out what it includes."""
    names = {itself}
    for part, lines in declared.items():
        for wanted in _requirements(lines):
            name = canonicalize_name(wanted.name)
            names.add(name)
            # A source that depends on an extra gives a plain dependency that extra's marker.
            alike = [one for where, one in entries if one["name"] == name and canonicalize_name(part) in (where, "")]
            if not (part or name in sources):
                alike = [one for one in alike if _extras(one) == [""]]
            if name != itself and not any(_fits(wanted, entry, sources.get(name)) for entry in alike):
                yield f"asks for {wanted}, and the lock was not made for that"
    yield from (f"no longer asks for {one['name']}" for _, one in entries if one["name"] not in names)


def _requirements(lines: Iterable[object]) -> Iterator[Requirement]:
    for line in lines:
        try:
            if isinstance(line, str):
                yield Requirement(line)
        except InvalidRequirement:  # uv mends some that PEP 508 refuses
            yield Requirement(re.split(r"[^\w.-]", str(line).strip())[0] + " @ unknown:")


def _fits(wanted: Requirement, entry: Table, source: object) -> bool:
    if wanted.url == "unknown:":
        return True
    if set(map(canonicalize_name, wanted.extras)) != set(entry.get("extras", ())):
        return False
    if not entry.keys() & _PLACES:
        return not wanted.url and wanted.specifier == SpecifierSet(entry.get("specifier", ""))
    revisions = [source.get(key, "") for key in ("rev", "tag", "branch")] if isinstance(source, dict) else []
    revisions += re.findall(r"^git\+.*/[^/@]*@([^#]+)", wanted.url or "")
    return "git" not in entry or all(revision in unquote(entry["git"]) for revision in revisions)
