"""Reading the files of a finished run, from its tarball or from merged/."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import IO, NamedTuple

from htsweep.run_status import RunStatus
from htsweep.store.merge_ledger import MergeLedger
from htsweep.store.read_tarball import member_path, open_tarball


class RunFile(NamedTuple):
    """One file of a run, open for reading."""

    name: str
    size: int
    content: IO[bytes]  # valid until the next file is yielded
    written: float


def is_collected(ledger: MergeLedger, run_status: RunStatus) -> bool:
    """Return whether merged/ has every file of the run's current tarball."""
    number = run_status.run.number
    entry = ledger.entry(number, run_status.batch.number) if run_status.batch else None
    if not entry or run_status.state != "done":
        return False
    tarball = ledger.store.tarball(number)
    return run_status.only_merged or (os.path.getsize(tarball) == entry.size and not ledger.missing_files(number))


def read_from_tarball(tarball: str) -> Iterator[RunFile]:
    with open_tarball(tarball) as archive:
        for member in archive:
            if member.isfile() and (content := archive.extractfile(member)):
                yield RunFile(member_path(member.name), member.size, content, member.mtime)


def read_from_merged(ledger: MergeLedger, run: int, paths: dict[str, str]) -> Iterator[RunFile]:
    times = ledger.write_times(run)
    for name, path in paths.items():
        if os.path.isfile(path):
            with open(path, "rb") as content:
                yield RunFile(name, os.path.getsize(path), content, times[name])
