"""Bringing a sweep's merged files and logs from its host."""

from __future__ import annotations

import re
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from htsweep.hosts import messages
from htsweep.hosts.remote import Remote
from htsweep.progress import log
from htsweep.store.folder import Store
from htsweep.store.merged import Ledger


@dataclass
class Place:
    folder: str
    pruned: list[str]  # below merged/

    @classmethod
    def of(cls, store: Store) -> Place:
        ledger = Ledger(store)
        gone = [file.path for run, entry in ledger.entries.items() for file in set(entry.files) - set(ledger.kept(run))]
        return cls(str(store.folder), gone)


def fetch(remote: Remote, sweep: str) -> Path:
    """Returns the folder here. What the host no longer has is set aside, unless it was pruned to make room there."""
    place = messages.as_a(Place, remote.ask("place", remote.as_there(sweep)))
    folder = remote.project.results / Path(place.folder).name
    if (folder / "records").exists():  # a sweep of that name has run on this machine
        folder = folder.with_name(f"{folder.name}@{remote.name}")
    aside = folder / "replaced" / time.strftime("%Y%m%dT%H%M%S")
    resuming = ["--recursive", "--links", "--partial-dir=.partial"]
    with tempfile.NamedTemporaryFile("w", errors="surrogateescape") as rules:
        rules.writelines(f"P /{_literally(path)}\n" for path in place.pruned)
        rules.flush()
        keeping = ["--delete", "--backup", f"--backup-dir={aside}", f"--filter=merge {rules.name}"]
        remote.connection.fetch(f"{place.folder}/merged", folder / "merged", *resuming, *keeping)
    remote.connection.fetch(f"{place.folder}/logs", folder / "logs", *resuming, "--compress")
    if aside.exists():
        log.warning(
            f"files that {remote.name} no longer has as they were here are now in {remote.project.shown(aside)}"
        )
    return folder


def _literally(path: str) -> str:
    """As a pattern of rsync's."""
    return re.sub(r"[*?[\\\n]", "?", path)
