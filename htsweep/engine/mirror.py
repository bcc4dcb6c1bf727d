"""A local mirror of the records and metrics of a sweep on a host. It is an unpacked bundle, updated in place."""

from __future__ import annotations

import os
import re
import tempfile
from pathlib import Path

from htsweep.config.host import Host
from htsweep.config.project import Project
from htsweep.engine import bundles
from htsweep.engine.bundles import Fetched, Question
from htsweep.engine.status import Status
from htsweep.errors import SchedulerError
from htsweep.hosts import messages
from htsweep.hosts.connection import in_turn
from htsweep.hosts.remote import Remote
from htsweep.names import HOSTS
from htsweep.store import records
from htsweep.store.folder import Store

_OF_A_RUN = re.compile(r"(?:results_|run_)(\d+)\.")


def _folder(project: Project, name: str) -> Path:
    return project.root / HOSTS / name


def _held(folder: Path) -> dict[str, Fetched]:
    """Return the index of each mirrored sweep, the most recently updated last."""
    paths = sorted(folder.glob("*/fetched.json"), key=os.path.getmtime)
    return {path.parent.name: index for path in paths if (index := records.read_cache(path, Fetched))}


def current(project: Project, host: Host, sweep: str, running: bool) -> Status:
    """Connect to a host, update the mirror of a sweep, and return its status."""
    try:
        remote = Remote(project, host, sweep)
    except SchedulerError as error:
        if (last := _folder(project, host.host) / Path(sweep).stem).is_dir():
            error.hint += f"; for what was last fetched, name {project.shown(last)} as the sweep"
        raise
    remote.sync_code(sweep)
    return status_of(remote, sweep, running)


def status_of(remote: Remote, sweep: str, running: bool = False) -> Status:
    """Download what has changed in a sweep, and return the status that the mirror then has."""
    folder = _folder(remote.project, remote.name)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # private: the host's permissions are unknown here
    with in_turn(folder / ".lock"), tempfile.TemporaryDirectory(dir=folder, prefix=".") as scratch:
        mirrored, tarball, new = _held(folder), Path(scratch, "files.tar.gz"), Path(scratch, "new")
        candidates = {sweep: mirrored[sweep]} if sweep in mirrored else mirrored
        stamps = {name: earlier.stamps for name, earlier in candidates.items()}
        request = Question(remote.as_there(sweep), running, stamps)
        index = messages.as_a(Fetched, remote.ask("metrics", request, tarball))
        root = folder / os.path.basename(index.sweep)
        bundles.unpack(str(tarball), new)
        before = candidates.get(index.sweep, Fetched()).stamps
        _replace(root, new, {run for run, stamp in before.items() if index.stamps.get(run) == stamp})
        records.write_cache(root / "fetched.json", index)
        return bundles.opened(str(root))


def _replace(root: Path, new: Path, unchanged: set[int]) -> None:
    """Update a mirror file by file, so that the cached metrics of unchanged runs stay valid."""
    fresh = {path.relative_to(new) for path in new.rglob("*") if path.is_file()}
    for path in (path for path in root.rglob("*") if path.is_file() and path.parent.name != "metrics"):
        match = _OF_A_RUN.match(path.name)
        if not (path.relative_to(root) in fresh or (match and int(match[1]) in unchanged)):
            path.unlink()
    for name in fresh:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (new / name).replace(root / name)


def known(project: Project, host: Host) -> tuple[list[str], list[Store]]:
    """Return the names of the host's sweeps in order of first submission, and the stores of the mirrored ones."""
    mirrored = _held(folder := _folder(project, host.host))
    order = next(reversed(mirrored.values()), Fetched()).order
    return order, [Store.of(Project(folder / name), name) for name in mirrored if name in order]
