"""Reading the files of a finished run, from its tarball or from merged/."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import IO, NamedTuple

from htsweep.states import RunStatus
from htsweep.store.merged import Ledger
from htsweep.store.unpacking import inner_name, reading


class File(NamedTuple):
    """One file of a run, open for reading."""

    name: str
    size: int
    written: float
    content: IO[bytes]  # valid until the next file is yielded


def is_collected(ledger: Ledger, run_status: RunStatus) -> bool:
    """Return whether merged/ has every file of the run's current tarball."""
    number = run_status.run.number
    entry = ledger.entry(number, run_status.batch.number) if run_status.batch else None
    if not entry or run_status.state != "done":
        return False
    tarball = ledger.store.tarball(number)
    return run_status.only_merged or (os.path.getsize(tarball) == entry.size and not ledger.missing(number))


def of_tarball(tarball: str) -> Iterator[File]:
    with reading(tarball) as archive:
        for member in archive:
            if member.isfile() and (content := archive.extractfile(member)):
                yield File(inner_name(member.name), member.size, member.mtime, content)


def of_merged(ledger: Ledger, run: int, paths: dict[str, str]) -> Iterator[File]:
    times = ledger.times(run)
    for name, path in paths.items():
        if os.path.isfile(path):
            with open(path, "rb") as content:
                yield File(name, os.path.getsize(path), times[name], content)
