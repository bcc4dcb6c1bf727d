"""Downloading a sweep's merged files and logs from its host."""

from __future__ import annotations

import re
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from htsweep.config.project import Project
from htsweep.engine.advance import catch_up
from htsweep.engine.resolve_sweep import resolve
from htsweep.engine.state.tracker import Tracker
from htsweep.remote import protocol
from htsweep.remote.client import RemoteProject
from htsweep.store.merge_ledger import MergeLedger
from htsweep.util.console import log
from htsweep.worker.outbox import log_name


@dataclass
class DownloadPlan:
    """A sweep's folder on the host, and the files to skip when downloading it."""

    folder: str
    skipped: list[str]  # rsync patterns of files that are neither downloaded nor deleted

    @classmethod
    def for_sweep(cls, sweep: str) -> DownloadPlan:
        """Plan a download, on the host.

        Files that were pruned on the host are kept on the user's machine, and the logs of running runs are skipped.
        """
        store = resolve(None, sweep).require_submitted()
        ledger = MergeLedger(store)
        (state,) = catch_up(Tracker([store]), query_queue=False)
        growing_logs = [log_name(item.run.number, "*") for item in state.runs.values() if item.state == "running"]
        kept = {file.path for run in ledger.entries for file in ledger.unpruned_files(run)}
        pruned = {file.path for entry in ledger.entries.values() for file in entry.files} - kept
        return cls(str(store.folder), [*(f"merged/{_rsync_pattern(path)}" for path in pruned), *growing_logs])


def download_results(remote: RemoteProject, sweep: str) -> Path:
    """Download merged/ and logs/, and return the local folder. Replaced or deleted files move to replaced/."""
    plan = protocol.convert(DownloadPlan, remote.request("plan_download", remote.to_host_path(sweep)))
    folder = remote.project.results / Path(plan.folder).name
    if (folder / "records").exists():  # a sweep of that name has run on this machine
        folder = folder.with_name(f"{folder.name}@{remote.name}")
    backup = folder / "replaced" / time.strftime("%Y%m%dT%H%M%S")
    with tempfile.NamedTemporaryFile("w", errors="surrogateescape") as rules:
        rules.writelines(f"- /{pattern}\n" for pattern in plan.skipped)
        print("+ /merged/***", "+ /logs/***", "- *", sep="\n", file=rules, flush=True)
        selection = ["--recursive", "--links", "--hard-links", f"--exclude-from={rules.name}"]
        backup_options = ["--partial-dir=.partial", "--delete", "--backup", f"--backup-dir={backup}"]
        remote.connection.download(plan.folder, folder, "--exclude=.partial/", *selection, *backup_options)
    if backup.exists():
        shown = remote.project.display_path(backup)
        log.warning(f"local files that differ or are gone on {remote.name} were moved to {shown}")
    return folder


def rename_downloaded(project: Project, old: str, new: str) -> None:
    """Rename a sweep's downloaded folder, after the sweep was renamed on the host."""
    before, after = project.results / Path(old).name, project.results / new
    if (before / "merged").is_dir() and not ((before / "records").exists() or after.exists()):
        before.rename(after)


def _rsync_pattern(path: str) -> str:
    """Return an rsync pattern that matches a path. Special characters become `?`."""
    return re.sub(r"[*?[\\\n]", "?", path)
