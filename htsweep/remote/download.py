"""Downloading a sweep's merged files and logs from its host."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from htsweep.config.project import Project
from htsweep.engine.poll import catch_up
from htsweep.engine.resolve_sweep import resolve
from htsweep.engine.state.tracker import Tracker
from htsweep.model.errors import SchedulerError, SchedulerNoAnswer
from htsweep.remote import protocol
from htsweep.remote.client import RemoteProject
from htsweep.remote.project_files import stat_entry
from htsweep.remote.protocol import PathInfo
from htsweep.store.merge_ledger import MergeLedger
from htsweep.util.console import log
from htsweep.worker.outbox import log_name

_FOLDERS = ("merged", "logs")
_PARTIAL = ".partial"  # in each folder; holds the files whose download was cut off
_LOCAL_ONLY = (_PARTIAL, ".DS_Store")  # macOS writes the second to each folder that the user opens


@dataclass
class DownloadPlan:
    """A sweep's folder on the host, and what it holds. Paths are relative to that folder."""

    folder: str
    entries: dict[str, PathInfo]
    skipped: list[str]  # files that are neither downloaded nor moved

    @classmethod
    def for_sweep(cls, sweep: str) -> DownloadPlan:
        """Plan a download, on the host.

        Files that were pruned on the host are kept on the user's machine, and the logs of running runs are skipped.
        """
        store = resolve(None, sweep).require_submitted()
        ledger = MergeLedger(store)
        (state,) = catch_up(Tracker([store]), query_queue=False)
        running = [item.run.number for item in state.runs.values() if item.state == "running"]
        growing = {log_name(run, stream) for run in running for stream in ("out", "err")}
        kept = {file.path for run in ledger.entries for file in ledger.unpruned_files(run)}
        pruned = {file.path for entry in ledger.entries.values() for file in entry.files} - kept
        entries = {name: info for name, info in _list_entries(store.folder, _FOLDERS) if name not in growing}
        return cls(str(store.folder), entries, [*(f"merged/{path}" for path in pruned), *growing])


def _list_entries(folder: Path, names: Iterable[str]) -> Iterator[tuple[str, PathInfo]]:
    """Yield these paths and all below them, each folder after its contents. Times are whole seconds, as in rsync."""
    for name in names:
        if info := stat_entry(f"{folder}/{name}"):
            if info.kind == "folder":
                children = (f"{name}/{child}" for child in os.listdir(folder / name) if child not in _LOCAL_ONLY)
                yield from _list_entries(folder, children)
            yield name, info._replace(time=info.time // 10**9, runnable=False)


def _move_outdated(folder: Path, plan: DownloadPlan) -> Path | None:
    """Move the local files that differ or are gone on the host to a new folder. Return it, if there were any.

    rsync's --backup-dir cannot do this: in openrsync it fails on a folder or a link that the host has removed.
    """
    backup, skipped = folder / "replaced" / time.strftime("%Y%m%dT%H%M%S"), set(plan.skipped)
    while backup.exists():
        backup = backup.with_name(f"{backup.name}+")
    for name, info in _list_entries(folder, _FOLDERS):
        if name in skipped or info == plan.entries.get(name):
            continue
        if info.kind == "folder":
            with suppress(OSError):  # it holds a file that is skipped
                (folder / name).rmdir()
        else:
            (backup / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).rename(backup / name)
    return backup if backup.exists() else None


def _request_plan(remote: RemoteProject, sweep: str) -> DownloadPlan:
    return protocol.convert(DownloadPlan, remote.request("plan_download", remote.to_host_path(sweep)))


def download_results(remote: RemoteProject, sweep: str) -> Path:
    """Download merged/ and logs/, and return the local folder. Replaced or deleted files move to replaced/."""
    plan = _request_plan(remote, sweep)
    folder = remote.project.results / Path(plan.folder).name
    if (folder / "records").exists():  # a sweep of that name has run on this machine
        folder = folder.with_name(f"{folder.name}@{remote.name}")
    if backup := _move_outdated(folder, plan):
        shown = remote.project.display_path(backup)
        log.warning(f"local files that differ or are gone on {remote.name} were moved to {shown}")
    # Only missing files are requested, so none is overwritten, even if the host has replaced it since the plan.
    missing = [name for name in sorted(plan.entries) if not os.path.lexists(folder / name)]
    try:
        if missing:
            options = ["--links", "--hard-links", f"--partial-dir={_PARTIAL}"]
            remote.connection.download(plan.folder, folder, *options, names=missing)
    except SchedulerError as error:
        if isinstance(error, SchedulerNoAnswer) or _request_plan(remote, sweep).entries.keys() >= set(missing):
            raise
        return download_results(remote, sweep)  # the host has removed a file since the plan
    return folder


def rename_downloaded(project: Project, old: str, new: str) -> None:
    """Rename a sweep's downloaded folder, after the sweep was renamed on the host."""
    before, after = project.results / Path(old).name, project.results / new
    if (before / "merged").is_dir() and not ((before / "records").exists() or after.exists()):
        before.rename(after)
