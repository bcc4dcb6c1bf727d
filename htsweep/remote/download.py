"""Downloading a sweep from its host: its merged files and logs, and a mirror of its records and metrics.

The mirror is an unpacked bundle that is updated in place, so that analysis need not know about hosts.
"""

from __future__ import annotations

import os
import re
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from htsweep.config.host_settings import HostSettings
from htsweep.config.project import Project
from htsweep.engine.advance import catch_up
from htsweep.engine.files import read_bundle
from htsweep.engine.files.read_bundle import MirrorIndex, MirrorRequest
from htsweep.engine.resolve_sweep import resolve
from htsweep.engine.state.status import Status
from htsweep.engine.state.tracker import Tracker
from htsweep.model.constants import HOSTS_FOLDER
from htsweep.model.errors import SchedulerError
from htsweep.remote import protocol
from htsweep.remote.client import RemoteProject
from htsweep.remote.ssh import file_lock
from htsweep.store import records
from htsweep.store.merge_ledger import MergeLedger
from htsweep.store.sweep_folder import Store
from htsweep.util.console import log
from htsweep.worker.outbox import log_name


@dataclass
class DownloadPlan:
    """A sweep's folder on the host, and the files to skip when downloading it."""

    folder: str
    spared: list[str]  # rsync patterns of files that are neither downloaded nor deleted

    @classmethod
    def for_sweep(cls, sweep: str) -> DownloadPlan:
        """Plan a download, on the host.

        Files that were pruned on the host are kept on the user's machine, and the logs of running runs are skipped.
        """
        store = resolve(None, sweep).require_submitted()
        ledger, (sweep_state,) = MergeLedger(store), catch_up(Tracker([store]), ask=False)
        pruned = {
            file for run, entry in ledger.entries.items() for file in set(entry.files) - set(ledger.unpruned_files(run))
        }
        growing_logs = [log_name(item.run.number, "*") for item in sweep_state.runs.values() if item.state == "running"]
        kept = {file.path for run in ledger.entries for file in ledger.unpruned_files(run)}
        deleted = [f"merged/{_rsync_pattern(file.path)}" for file in pruned if file.path not in kept]
        return cls(str(store.folder), [*deleted, *growing_logs])


def download_results(remote: RemoteProject, sweep: str) -> Path:
    """Download merged/ and logs/, and return the local folder. Replaced or deleted files move to replaced/."""
    plan = protocol.convert(DownloadPlan, remote.request("place", remote.to_host_path(sweep)))
    folder = remote.project.results / Path(plan.folder).name
    if (folder / "records").exists():  # a sweep of that name has run on this machine
        folder = folder.with_name(f"{folder.name}@{remote.name}")
    backup = folder / "replaced" / time.strftime("%Y%m%dT%H%M%S")
    with tempfile.NamedTemporaryFile("w", errors="surrogateescape") as rules:
        rules.writelines(f"- /{pattern}\n" for pattern in plan.spared)
        print("+ /merged/***", "+ /logs/***", "- *", sep="\n", file=rules, flush=True)
        selection = ["--recursive", "--links", "--hard-links", f"--exclude-from={rules.name}"]
        backup_options = ["--partial-dir=.partial", "--delete", "--backup", f"--backup-dir={backup}"]
        remote.connection.download(plan.folder, folder, "--exclude=.partial/", *selection, *backup_options)
    if backup.exists():
        log.warning(
            f"local files that differ or are gone on {remote.name} were moved to {remote.project.display_path(backup)}"
        )
    return folder


def rename_downloaded(project: Project, old: str, new: str) -> None:
    """Rename a sweep's downloaded folder, after the sweep was renamed on the host."""
    before, after = project.results / Path(old).name, project.results / new
    if (before / "merged").is_dir() and not ((before / "records").exists() or after.exists()):
        before.rename(after)


def _rsync_pattern(path: str) -> str:
    """Return an rsync pattern that matches a path. Special characters become `?`."""
    return re.sub(r"[*?[\\\n]", "?", path)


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
        index = protocol.convert(MirrorIndex, remote.request("metrics", request, tarball))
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
    """Return the names of the host's sweeps in order of first submission, and the stores of the mirrored ones."""
    mirrored = _read_indexes(folder := _mirrors_folder(project, host.host))
    order = next(reversed(mirrored.values()), MirrorIndex()).order
    return order, [Store.for_sweep(Project(folder / name), name) for name in mirrored if name in order]
