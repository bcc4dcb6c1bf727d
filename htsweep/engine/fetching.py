"""Bringing a sweep's merged files and logs from its host."""

from __future__ import annotations

import re
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from htsweep.config.project import Project
from htsweep.engine.advance import catch_up
from htsweep.engine.resolve import resolve
from htsweep.engine.tracker import Tracker
from htsweep.hosts import messages
from htsweep.hosts.remote import Remote
from htsweep.progress import log
from htsweep.store.merged import Ledger
from htsweep.worker.outbox import log_name


@dataclass
class Place:
    folder: str
    spared: list[str]  # rsync's patterns for what is neither fetched nor missed

    @classmethod
    def of(cls, sweep: str) -> Place:
        """On the host. What was pruned to make room there stays here, and a log that grows is not yet wanted."""
        store = resolve(None, sweep).submitted()
        ledger, (survey,) = Ledger(store), catch_up(Tracker([store]), ask=False)
        pruned = {file for run, entry in ledger.entries.items() for file in set(entry.files) - set(ledger.kept(run))}
        growing = [log_name(item.run.number, "*") for item in survey.runs.values() if item.state == "running"]
        kept = {file.path for run in ledger.entries for file in ledger.kept(run)}
        return cls(
            str(store.folder), [*(f"merged/{_literally(one.path)}" for one in pruned if one.path not in kept), *growing]
        )


def fetch(remote: Remote, sweep: str) -> Path:
    """Returns the folder here. What the host has replaced or no longer has is set aside."""
    place = messages.as_a(Place, remote.ask("place", remote.as_there(sweep)))
    folder = remote.project.results / Path(place.folder).name
    if (folder / "records").exists():  # a sweep of that name has run on this machine
        folder = folder.with_name(f"{folder.name}@{remote.name}")
    aside = folder / "replaced" / time.strftime("%Y%m%dT%H%M%S")
    with tempfile.NamedTemporaryFile("w", errors="surrogateescape") as rules:
        rules.writelines(f"- /{pattern}\n" for pattern in place.spared)
        print("+ /merged/***", "+ /logs/***", "- *", sep="\n", file=rules, flush=True)
        chosen = ["--recursive", "--links", "--hard-links", f"--exclude-from={rules.name}"]
        safely = ["--partial-dir=.partial", "--delete", "--backup", f"--backup-dir={aside}"]
        remote.connection.fetch(place.folder, folder, "--exclude=.partial/", *chosen, *safely)
    if aside.exists():
        log.warning(f"files that {remote.name} lacks, or has otherwise, are now in {remote.project.shown(aside)}")
    return folder


def follow_renaming(project: Project, old: str, new: str) -> None:
    """Of what was fetched."""
    before, after = project.results / Path(old).name, project.results / new
    if (before / "merged").is_dir() and not ((before / "records").exists() or after.exists()):
        before.rename(after)


def _literally(path: str) -> str:
    """As a pattern of rsync's."""
    return re.sub(r"[*?[\\\n]", "?", path)
