"""Which of a project's files a host is sent."""

from __future__ import annotations

import hashlib
import os
import stat
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from htsweep.config.project import SETTINGS_FILE, Project
from htsweep.config.settings import Settings
from htsweep.errors import HtsweepError
from htsweep.hosts.messages import Entry, Offer, Source
from htsweep.names import BUNDLE_ENDING, COPY_RECORDS
from htsweep.store import harvest
from htsweep.sweeps import catalog

_DESCRIPTIONS = (SETTINGS_FILE, harvest.FILE, "condor/*", "templates/*", *(one.format("*") for one in catalog.PLACES))
_NEVER = ("results", COPY_RECORDS, "..", "")  # at the top of the project


def entry(path: str | Path) -> Entry | None:
    try:
        found = os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    if stat.S_ISLNK(found.st_mode):
        return Entry("link", link=os.readlink(path))
    if stat.S_ISREG(found.st_mode):
        return Entry("file", found.st_size, found.st_mtime_ns, bool(found.st_mode & stat.S_IXUSR))
    return Entry("folder") if stat.S_ISDIR(found.st_mode) else None


def _may_go(name: str) -> bool:
    return os.path.normpath(name).partition("/")[0] not in _NEVER


def _entries(pairs: Iterable[tuple[str, str]]) -> dict[str, Entry]:
    return {name: found for path, name in pairs if _may_go(name) and (found := entry(path))}


def digest(entries: Mapping[str, Entry], names: Iterable[str]) -> str:
    return hashlib.sha256(repr([(name, entries[name]) for name in sorted(names)]).encode()).hexdigest()[:16]


def descriptions(project: Project, sweep: str | None) -> Offer:
    """All that any command needs but one that stages code."""
    paths = [path for pattern in _DESCRIPTIONS for path in project.root.glob(pattern) if path.is_file()]
    own = None
    with suppress(HtsweepError):  # which the host will meet too
        own = catalog.locate(project, sweep) if sweep and Path(sweep).suffix else None
    if own and not _may_go(os.path.relpath(own, project.root)):
        raise HtsweepError(f"{sweep} lies outside the project, and so cannot go to a host", "move it to experiments/")
    paths += filter(None, [own])
    entries = _entries((os.path.realpath(path), os.path.relpath(path, project.root)) for path in paths)
    return Offer(entries, list(entries))


def everything(project: Project, sweep: str | None, settings: Settings, revisions: Iterable[str] | None) -> Offer:
    """With what a snapshot would hold, and the inputs and environments that lie in the project.

    With None for `revisions` it has no commit, not even those that the settings name.
    """
    from htsweep.staging import environment, git, payload, recipes, snapshot, written

    root, offer = project.root, descriptions(project, sweep)
    code = payload.code_files(project, settings)
    snapshot.refuse_if_heavy(code, settings.max_snapshot)
    apart = [*payload.apart(project, settings), *recipes.sources(root, settings.environment), environment.OWN_PACKAGES]
    here = [name for name in apart if _may_go(name) and (root / name).exists()]  # the others may be there already
    given = [pair for name in here for pair in payload.tree(root / name, name)]
    offer.entries = _entries([*code, *given]) | offer.entries

    pinned = [settings.commit, *(side.commit for side in settings.sides.values())]
    names = [] if revisions is None else list(filter(None, [*revisions, *pinned]))
    commits, now = {name: git.commit_of(root, name) for name in names}, git.as_it_is(root)
    prefix = git.ask(root, "rev-parse", "--show-prefix") or ""
    outputs = tuple(sorted(written.hashes(project)))
    offer.source = Source(now.commit, now.dirty, [name for _, name in code], commits, prefix, outputs)
    return offer


def written(root: Path, sent: Iterable[str]) -> dict[str, Entry]:
    """On the host: what a command may write beside the results, which is descriptions and bundles."""
    paths = {path for pattern in _DESCRIPTIONS for path in root.glob(pattern)}
    paths |= {*(root / name for name in sent), *Path.cwd().glob(f"*{BUNDLE_ENDING}")}
    return _entries((str(path), os.path.relpath(path, root)) for path in paths if path.is_file())
