"""What git said of a project on the user's own machine, kept in its copy on a host, where there is no repository."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Optional

from htsweep.names import COPY_RECORDS
from htsweep.store import records

FILE = f"{COPY_RECORDS}/git.json"


@dataclass
class Carried:
    commit: Optional[str]
    dirty: bool
    files: dict[str, tuple[int, int]]  # of the snapshot, each with its size and time as it landed
    revisions: dict[str, str]  # the commit behind each name whose files came along
    prefix: str  # of the project in its repository

    def is_edited(self, root: Path) -> bool:
        """Here, since it came."""
        try:
            found = {name: os.stat(root / name) for name in self.files}
        except OSError:
            return True
        return any((one.st_size, one.st_mtime_ns) != self.files[name] for name, one in found.items())


def read(root: Path) -> Carried | None:
    return records.read_if_whole(root / FILE, Carried)


def write(root: Path, carried: Carried) -> None:
    records.write(root / FILE, carried)


def checkout(root: Path, commit: str) -> Path:
    return root / COPY_RECORDS / "commits" / commit
