"""Listing the files of a project that are uploaded to a host."""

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
from htsweep.staging import environment, git, payload, recipes, snapshot
from htsweep.staging import written as generated
from htsweep.store import harvest
from htsweep.sweeps import catalog

_SWEEP_FILES = [place.format("*") for place in catalog.PLACES]
_DESCRIPTIONS = (SETTINGS_FILE, harvest.FILE, "condor/*", "templates/*", *_SWEEP_FILES)
_NEVER = ("results", COPY_RECORDS, "..", "")  # at the top of the project


def entry(path: str | Path) -> Entry | None:
    """Return the kind, size and time of a path, or None if it is no file, link or folder."""
    try:
        info = os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    if stat.S_ISLNK(info.st_mode):
        return Entry("link", link=os.readlink(path))
    if stat.S_ISREG(info.st_mode):
        return Entry("file", info.st_size, info.st_mtime_ns, bool(info.st_mode & stat.S_IXUSR))
    return Entry("folder") if stat.S_ISDIR(info.st_mode) else None


def _may_go(name: str) -> bool:
    return os.path.normpath(name).partition("/")[0] not in _NEVER


def _entries(pairs: Iterable[tuple[str, str]]) -> dict[str, Entry]:
    return {name: info for path, name in pairs if _may_go(name) and (info := entry(path))}


def digest(entries: Mapping[str, Entry], names: Iterable[str]) -> str:
    """Return a hash of the named entries."""
    return hashlib.sha256(repr([(name, entries[name]) for name in sorted(names)]).encode()).hexdigest()[:16]


def descriptions(project: Project, sweep: str | None) -> Offer:
    """Return an offer of the sweep and settings files. Commands that stage no code need nothing else."""
    paths = [path for pattern in _DESCRIPTIONS for path in project.root.glob(pattern) if path.is_file()]
    sweep_file = None
    with suppress(HtsweepError):  # the host will report the same error
        sweep_file = catalog.locate(project, sweep) if sweep and Path(sweep).suffix else None
    if sweep_file and not _may_go(os.path.relpath(sweep_file, project.root)):
        raise HtsweepError(f"{sweep} is outside the project, so it cannot be uploaded", "move it to experiments/")
    paths += filter(None, [sweep_file])
    entries = _entries((os.path.realpath(path), os.path.relpath(path, project.root)) for path in paths)
    return Offer(entries, list(entries))


def everything(project: Project, sweep: str | None, settings: Settings, revisions: Iterable[str] | None) -> Offer:
    """Return an offer of the descriptions, the code, and the inputs and environments inside the project.

    If `revisions` is None, no commit is offered, not even one that the settings name.
    """
    root, offer = project.root, descriptions(project, sweep)
    code = payload.code_files(project, settings)
    snapshot.refuse_if_heavy(code, settings.max_snapshot)
    extra_paths = [
        *payload.apart(project, settings),
        *recipes.sources(root, settings.environment),
        environment.OWN_PACKAGES,
    ]
    present = [
        name for name in extra_paths if _may_go(name) and (root / name).exists()
    ]  # the rest may exist on the host
    extra_files = [pair for name in present for pair in payload.tree(root / name, name)]
    offer.entries = _entries([*code, *extra_files]) | offer.entries

    pinned = [settings.commit, *(side.commit for side in settings.sides.values())]
    names = [] if revisions is None else list(filter(None, [*revisions, *pinned]))
    commits, git_state = {name: git.commit_of(root, name) for name in names}, git.as_it_is(root)
    prefix = git.ask(root, "rev-parse", "--show-prefix") or ""
    outputs = tuple(sorted(generated.hashes(project)))
    offer.source = Source(git_state.commit, git_state.dirty, [name for _, name in code], commits, prefix, outputs)
    return offer


def written(root: Path, uploaded: Iterable[str]) -> dict[str, Entry]:
    """On the host, list the files outside results/ that a command may write: descriptions and bundles."""
    paths = {path for pattern in _DESCRIPTIONS for path in root.glob(pattern)}
    paths |= {*(root / name for name in uploaded), *Path.cwd().glob(f"*{BUNDLE_ENDING}")}
    return _entries((str(path), os.path.relpath(path, root)) for path in paths if path.is_file())
