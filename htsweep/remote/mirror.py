"""The local mirror of the records and metrics of a sweep that is on a host.

The mirror is an unpacked bundle that is updated in place, so that analysis need not know about hosts.
"""

from __future__ import annotations

import hashlib
import os
import re
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from htsweep.config.analysis_settings import Metric
from htsweep.config.host_settings import HostSettings
from htsweep.config.project import Project
from htsweep.engine.files import read_bundle, redact_secrets
from htsweep.engine.read_status import load_analysis_settings, read_stored_status
from htsweep.engine.resolve_sweep import resolve
from htsweep.engine.state.status import Status
from htsweep.engine.write_bundle import FINAL_STATES, write_records_and_results
from htsweep.metrics.cache import RunFiles
from htsweep.model.constants import HOSTS_FOLDER
from htsweep.model.errors import SchedulerError
from htsweep.remote import protocol
from htsweep.remote.client import RemoteProject
from htsweep.remote.ssh import file_lock
from htsweep.run_status import RunStatus
from htsweep.store import records
from htsweep.store.merge_ledger import MergeLedger
from htsweep.store.sweep_folder import Store

_RUN_FILE = re.compile(r"(?:results_|run_)(\d+)\.")


@dataclass
class MirrorRequest:
    """A request to a host for the changes in a mirrored sweep."""

    sweep: str  # as the user typed it
    running: bool  # whether to poll running jobs for their curves
    stamps: dict[str, dict[int, str]]  # by sweep, of the runs that the mirror already has


@dataclass
class MirrorIndex:
    """The index of a mirrored sweep, which the host returns with the changed files."""

    sweep: str = ""
    stamps: dict[int, str] = field(default_factory=dict)  # of finished runs; a stamp changes with the run's files
    all_sweeps: list[str] = field(default_factory=list)  # the names of all the project's sweeps


def _mirrors_folder(project: Project, name: str) -> Path:
    return project.root / HOSTS_FOLDER / name


def _read_indexes(folder: Path) -> dict[str, MirrorIndex]:
    """Return the index of each mirrored sweep, the most recently updated last."""
    paths = sorted(folder.glob("*/fetched.json"), key=os.path.getmtime)
    return {path.parent.name: index for path in paths if (index := records.read_cache(path, MirrorIndex))}


def connect_and_update(project: Project, host: HostSettings, sweep: str, running: bool) -> Status:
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
        index = protocol.convert(MirrorIndex, remote.request("pack_metrics", request, tarball))
        root = folder / os.path.basename(index.sweep)
        read_bundle.unpack(str(tarball), new)
        before = candidates.get(index.sweep, MirrorIndex()).stamps
        _apply_changes(root, new, {run for run, stamp in before.items() if index.stamps.get(run) == stamp})
        records.write_cache(root / "fetched.json", index)
        return read_bundle.open_bundle(str(root))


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
    """Return the names of the host's sweeps, and the stores of the mirrored ones."""
    folder = _mirrors_folder(project, host.host)
    mirrored = _read_indexes(folder)
    names = next(reversed(mirrored.values()), MirrorIndex()).all_sweeps
    return names, [Store.for_sweep(Project(folder / name), name) for name in mirrored if name in names]


def write_mirror_update(request: MirrorRequest, root: Path) -> MirrorIndex:
    """On a host, write a bundle without the code and without the runs that the mirror already has."""
    if read_bundle.is_bundle(request.sweep):
        status = read_bundle.open_bundle(request.sweep)
    else:
        status = read_stored_status(resolve(None, request.sweep).store, request.running)
    store, metric = status.store, load_analysis_settings(status.store).metric
    ledger = MergeLedger(store)
    stamps = {item.run.number: _run_stamp(ledger, item, metric) for item in status.runs if item.state in FINAL_STATES}
    mirrored = request.stamps.get(status.sweep, {})
    unchanged = {run for run, stamp in stamps.items() if mirrored.get(run) == stamp}
    write_records_and_results(root, status, redact_secrets.make_masker([status.store]), unchanged)
    return MirrorIndex(status.sweep, stamps, [other.name for other in Store.all_sweeps(store.project)])


def _run_stamp(ledger: MergeLedger, run_status: RunStatus, metric: Metric) -> str:
    """Return a hash that changes whenever the bundled files of a finished run would change."""
    assert run_status.batch
    store, number = ledger.store, run_status.run.number
    merged = ledger.existing_files(number, copies=False) if run_status.only_merged else None
    files = RunFiles(str(number), store.tarball(number), merged, store.log_files(number), killed=False)
    facts = [run_status.batch.token, run_status.state, metric.file, metric.pattern, files.take_stamp(metric).digest]
    facts += [text for other in metric.others for text in (other.file, other.pattern)]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:12]
