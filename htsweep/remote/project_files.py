"""A project's ID, and the list of its files that are uploaded to a host.

The ID tells a project from others of the same name. A moved project keeps its ID, and a copy gets a new one.
"""

from __future__ import annotations

import hashlib
import os
import re
import stat
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from htsweep.config.project import SETTINGS_FILE, Project
from htsweep.config.settings import Settings
from htsweep.model.constants import BUNDLE_SUFFIX, HOST_COPY_FOLDER, HOSTS_FOLDER
from htsweep.model.errors import HtsweepError
from htsweep.remote.protocol import GitState, PathInfo, UploadOffer
from htsweep.remote.ssh import file_lock
from htsweep.staging import code_snapshot, environment, git, output_provenance, payload, recipes
from htsweep.store import harvest, records
from htsweep.sweeps import loader
from htsweep.util.files import write_text

ID_FILE = f"{HOSTS_FOLDER}/id"  # a file of its own, so that a user can write it
_SWEEP_FILES = [place.format("*") for place in loader.SWEEP_FILE_PATTERNS]
_DESCRIPTIONS = (SETTINGS_FILE, harvest.FILE, "condor/*", "templates/*", *_SWEEP_FILES)
_NEVER_UPLOADED = ("results", HOST_COPY_FOLDER, "..", "")  # at the top of the project


@dataclass
class ProjectLocation:
    """Where a project was last used, and under which name it was first used."""

    root: str
    name: str  # its folder on a host has this name


def identify_project(root: Path) -> tuple[str, str]:
    """Return the project's ID, which is created if needed, and its default folder on a host."""
    with file_lock(root / HOSTS_FOLDER / "id.lock"):
        path = root / HOSTS_FOLDER / "project.json"
        recorded = records.read_if_valid(path, ProjectLocation)
        is_a_copy = recorded and _is_copy(Path(recorded.root), root)
        if is_a_copy or not _read_id(root):
            write_text(root / ID_FILE, f"{os.urandom(8).hex()}\n")
        name = recorded.name if recorded and not is_a_copy else re.sub(r"[^\w.+-]+", "_", root.name, flags=re.A)
        if recorded != ProjectLocation(str(root), name):
            records.write(path, ProjectLocation(str(root), name))
        return _read_id(root), f"~/htsweep-projects/{name}"


def _read_id(root: Path) -> str:
    return (root / ID_FILE).read_text().strip() if (root / ID_FILE).exists() else ""


def _is_copy(earlier: Path, root: Path) -> bool:
    """Return whether the project also still exists at its earlier place, so that `root` is a copy."""
    return bool(_read_id(root)) and _read_id(earlier) == _read_id(root) and not earlier.samefile(root)


def stat_entry(path: str | Path) -> PathInfo | None:
    """Return the kind, size and time of a path, or None if it is no file, link or folder."""
    try:
        info = os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    if stat.S_ISLNK(info.st_mode):
        return PathInfo("link", link=os.readlink(path))
    if stat.S_ISREG(info.st_mode):
        return PathInfo("file", info.st_size, info.st_mtime_ns, bool(info.st_mode & stat.S_IXUSR))
    return PathInfo("folder") if stat.S_ISDIR(info.st_mode) else None


def _may_upload(name: str) -> bool:
    return os.path.normpath(name).partition("/")[0] not in _NEVER_UPLOADED


def _stat_entries(pairs: Iterable[tuple[str, str]]) -> dict[str, PathInfo]:
    return {name: info for path, name in pairs if _may_upload(name) and (info := stat_entry(path))}


def hash_entries(entries: Mapping[str, PathInfo], names: Iterable[str]) -> str:
    return hashlib.sha256(repr([(name, entries[name]) for name in sorted(names)]).encode()).hexdigest()[:16]


def offer_descriptions(project: Project, sweep: str | None) -> UploadOffer:
    """Return an offer of the sweep and settings files. Commands that stage no code need nothing else."""
    paths = [path for pattern in _DESCRIPTIONS for path in project.root.glob(pattern) if path.is_file()]
    sweep_file = None
    with suppress(HtsweepError):  # the host will report the same error
        sweep_file = loader.find_sweep_file(project, sweep) if sweep and Path(sweep).suffix else None
    if sweep_file and not _may_upload(os.path.relpath(sweep_file, project.root)):
        raise HtsweepError(f"{sweep} is outside the project, so it cannot be uploaded", "move it to experiments/")
    paths += filter(None, [sweep_file])
    entries = _stat_entries((os.path.realpath(path), os.path.relpath(path, project.root)) for path in paths)
    return UploadOffer(entries, list(entries))


def offer_project(
    project: Project, sweep: str | None, stages: Sequence[Settings], revisions: Iterable[str] | None
) -> UploadOffer:
    """Return an offer of the descriptions, the code, and the inputs and environments inside the project.

    `stages` are the settings of the sweep and of its earlier stages. If `revisions` is None, no commit is offered, not
    even one that the settings name.
    """
    root, offer = project.root, offer_descriptions(project, sweep)
    code: list[tuple[str, str]] = []
    extra_paths = [environment.USER_PACKAGES]
    for settings in stages:
        own_code = payload.list_code(project, settings)
        code_snapshot.require_within_limit(own_code, settings.max_snapshot)
        code = list(dict.fromkeys([*code, *own_code]))
        extra_paths += payload.separately_staged_paths(project, settings)
        extra_paths += recipes.find_sources(root, settings.environment)
        extra_paths += [settings.config.name] if settings.config else []
    # Those that are missing here may exist on the host.
    present = [name for name in extra_paths if _may_upload(name) and (root / name).exists()]
    extra_files = [pair for name in present for pair in payload.list_tree(root / name, name)]
    offer.entries = _stat_entries([*code, *extra_files]) | offer.entries

    pinned = [settings.commit for settings in stages]
    pinned += [side.commit for settings in stages for side in settings.sides.values()]
    names = [] if revisions is None else list(filter(None, [*revisions, *pinned]))
    commits = {name: git.resolve_commit(root, name) for name in names}
    tree = git.working_tree(root)
    prefix = git.query(root, "rev-parse", "--show-prefix") or ""
    outputs = tuple(sorted(output_provenance.known_hashes(project)))
    offer.git_state = GitState(tree.commit, tree.dirty, [name for _, name in code], commits, prefix, outputs)
    return offer


def list_writable_files(root: Path, uploaded: Iterable[str]) -> dict[str, PathInfo]:
    """On the host, list the files outside results/ that a command may write: descriptions and bundles."""
    paths = {path for pattern in _DESCRIPTIONS for path in root.glob(pattern)}
    paths |= {*(root / name for name in uploaded), *Path.cwd().glob(f"*{BUNDLE_SUFFIX}")}
    return _stat_entries((str(path), os.path.relpath(path, root)) for path in paths if path.is_file())
