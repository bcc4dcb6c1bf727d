"""What git said of a project on the user's own machine, kept in its copy on a host, where there is no repository."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Optional

from htsweep.names import COPY_RECORDS, SENT_VARIABLE
from htsweep.store import records

FILE = f"{COPY_RECORDS}/git.json"


@dataclass
class Carried:
    commit: Optional[str]
    dirty: bool
    files: dict[str, Optional[tuple[int, int]]]  # of the snapshot; each plain one with its size and time as it landed
    revisions: dict[str, str]  # the commit behind each name whose files came along
    prefix: str  # of the project in its repository
    written: tuple[str, ...] = ()  # the hashes of the figures and tables that htsweep has written there

    def is_edited(self, root: Path) -> bool:
        """Here, since it came."""
        try:
            found = {name: os.stat(root / name) for name, stamp in self.files.items() if stamp}
        except OSError:
            return True
        return any((one.st_size, one.st_mtime_ns) != self.files[name] for name, one in found.items())


def read(root: Path) -> Carried | None:
    return records.read_if_whole(root / FILE, Carried)


def write(root: Path, carried: Carried) -> None:
    records.write(root / FILE, carried)


def foreign(root: Path, names: Iterable[str]) -> set[str]:
    """Those of a snapshot's files that the user's own machine did not send."""
    known = read(root)
    return set(names).difference(known.files) if known else set()


def unwanted(root: Path, names: Iterable[str]) -> set[str]:
    """The same, if the command came from there, and so must run on just what was sent."""
    return foreign(root, names) if os.environ.get(SENT_VARIABLE) else set()


def checkout(root: Path, commit: str) -> Path:
    return root / COPY_RECORDS / "commits" / commit
