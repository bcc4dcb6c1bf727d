"""The records and metrics of a sweep that is on a host, as an unpacked bundle here. Only what is new is fetched."""

from __future__ import annotations

import os
import re
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from htsweep.config.host import Host
from htsweep.config.project import Project
from htsweep.engine import bundles
from htsweep.engine.status import Status
from htsweep.errors import SchedulerError
from htsweep.hosts import messages
from htsweep.hosts.connection import in_turn
from htsweep.hosts.remote import Remote
from htsweep.names import HOSTS
from htsweep.store import records
from htsweep.store.folder import Store

_OF_A_RUN = re.compile(r"(?:results_|run_)(\d+)\.")


@dataclass
class Question:
    sweep: str  # as it was typed
    running: bool  # whether running jobs are to be asked for their curves
    held: dict[str, dict[int, str]]  # the stamps of the runs that are here already, by sweep


@dataclass
class Fetched:
    sweep: str = ""
    stamps: dict[int, str] = field(default_factory=dict)  # of runs that have ended; a run's changes with its files
    order: list[str] = field(default_factory=list)  # of all the project's sweeps, by their first submissions


def _folder(project: Project, name: str) -> Path:
    return project.root / HOSTS / name


def _held(folder: Path) -> dict[str, Fetched]:
    """The one that was fetched last comes last."""
    paths = sorted(folder.glob("*/fetched.json"), key=os.path.getmtime)
    return {path.parent.name: fetched for path in paths if (fetched := records.read_cache(path, Fetched))}


def current(project: Project, named: Host, sweep: str, running: bool) -> Status:
    try:
        remote = Remote(project, named, sweep)
    except SchedulerError as problem:
        if (last := _folder(project, named.host) / Path(sweep).stem).is_dir():
            problem.hint += f"; for what was last fetched, name {project.shown(last)} as the sweep"
        raise
    remote.sync_code(sweep)
    return status_of(remote, sweep, running)


def status_of(remote: Remote, sweep: str, running: bool = False) -> Status:
    folder = _folder(remote.project, remote.name)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # who may read the results on the host is not known here
    with in_turn(folder / ".lock"), tempfile.TemporaryDirectory(dir=folder, prefix=".") as scratch:
        held, tarball, new = _held(folder), Path(scratch, "files.tar.gz"), Path(scratch, "new")
        likely = {sweep: held[sweep]} if sweep in held else held
        question = Question(remote.as_there(sweep), running, {name: one.stamps for name, one in likely.items()})
        fetched = messages.as_a(Fetched, remote.ask("metrics", question, tarball))
        root = folder / os.path.basename(fetched.sweep)
        bundles.unpack(str(tarball), new)
        before = likely.get(fetched.sweep, Fetched()).stamps
        _replace(root, new, {run for run, stamp in before.items() if fetched.stamps.get(run) == stamp})
        records.write_cache(root / "fetched.json", fetched)
        return bundles.opened(str(root))


def _replace(root: Path, new: Path, unchanged: set[int]) -> None:
    """File by file, so that what has been read of the runs that are unchanged stays in its cache."""
    fresh = {path.relative_to(new) for path in new.rglob("*") if path.is_file()}
    for path in (path for path in root.rglob("*") if path.is_file() and path.parent.name != "metrics"):
        run = _OF_A_RUN.match(path.name)
        if not (path.relative_to(root) in fresh or (run and int(run[1]) in unchanged)):
            path.unlink()
    for name in fresh:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (new / name).replace(root / name)


def known(project: Project, named: Host) -> tuple[list[str], list[Store]]:
    """The names of the host's sweeps in their order, and those that have been fetched."""
    held = _held(folder := _folder(project, named.host))
    order = next(reversed(held.values()), Fetched()).order
    return order, [Store.of(Project(folder / name), name) for name in held if name in order]
