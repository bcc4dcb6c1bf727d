"""A local mirror of the records and metrics of a sweep on a host. It is an unpacked bundle, updated in place."""

from __future__ import annotations

import os
import re
import tempfile
from pathlib import Path

from htsweep.config.host import HostSettings
from htsweep.config.project import Project
from htsweep.engine import bundles
from htsweep.engine.bundles import MirrorIndex, MirrorRequest
from htsweep.engine.status import Status
from htsweep.errors import SchedulerError
from htsweep.hosts import messages
from htsweep.hosts.connection import file_lock
from htsweep.hosts.remote import RemoteProject
from htsweep.names import HOSTS_FOLDER
from htsweep.store import records
from htsweep.store.folder import Store

_RUN_FILE = re.compile(r"(?:results_|run_)(\d+)\.")


def _mirrors_folder(project: Project, name: str) -> Path:
    return project.root / HOSTS_FOLDER / name


def _read_indexes(folder: Path) -> dict[str, MirrorIndex]:
    """Return the index of each mirrored sweep, the most recently updated last."""
    paths = sorted(folder.glob("*/fetched.json"), key=os.path.getmtime)
    return {path.parent.name: index for path in paths if (index := records.read_cache(path, MirrorIndex))}


def connect_and_update(project: Project, host: HostSettings, sweep: str, running: bool) -> Status:
    """Connect to a host, update the mirror of a sweep, and return its status."""
    try:
        remote = RemoteProject(project, host, sweep)
    except SchedulerError as error:
        if (last := _mirrors_folder(project, host.host) / Path(sweep).stem).is_dir():
            error.hint += f"; for what was last fetched, name {project.display_path(last)} as the sweep"
        raise
    remote.sync_code(sweep)
    return update_mirror(remote, sweep, running)


def update_mirror(remote: RemoteProject, sweep: str, running: bool = False) -> Status:
    """Download what has changed in a sweep, and return the status that the mirror then has."""
    folder = _mirrors_folder(remote.project, remote.name)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # private: the host's permissions are unknown here
    with file_lock(folder / ".lock"), tempfile.TemporaryDirectory(dir=folder, prefix=".") as scratch:
        mirrored, tarball, new = _read_indexes(folder), Path(scratch, "files.tar.gz"), Path(scratch, "new")
        candidates = {sweep: mirrored[sweep]} if sweep in mirrored else mirrored
        stamps = {name: earlier.stamps for name, earlier in candidates.items()}
        request = MirrorRequest(remote.to_host_path(sweep), running, stamps)
        index = messages.convert(MirrorIndex, remote.request("metrics", request, tarball))
        root = folder / os.path.basename(index.sweep)
        bundles.unpack(str(tarball), new)
        before = candidates.get(index.sweep, MirrorIndex()).stamps
        _apply_changes(root, new, {run for run, stamp in before.items() if index.stamps.get(run) == stamp})
        records.write_cache(root / "fetched.json", index)
        return bundles.open_bundle(str(root))


def _apply_changes(root: Path, new: Path, unchanged: set[int]) -> None:
    """Update a mirror file by file, so that the cached metrics of unchanged runs stay valid."""
    fresh = {path.relative_to(new) for path in new.rglob("*") if path.is_file()}
    for path in (path for path in root.rglob("*") if path.is_file() and path.parent.name != "metrics"):
        match = _RUN_FILE.match(path.name)
        if not (path.relative_to(root) in fresh or (match and int(match[1]) in unchanged)):
            path.unlink()
    for name in fresh:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (new / name).replace(root / name)


def list_mirrored(project: Project, host: HostSettings) -> tuple[list[str], list[Store]]:
    """Return the names of the host's sweeps in order of first submission, and the stores of the mirrored ones."""
    mirrored = _read_indexes(folder := _mirrors_folder(project, host.host))
    order = next(reversed(mirrored.values()), MirrorIndex()).order
    return order, [Store.for_sweep(Project(folder / name), name) for name in mirrored if name in order]
