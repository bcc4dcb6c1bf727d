"""Which files in merged/ each run gave. Once a tarball has been deleted, this is all that says so."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Optional

from htsweep.errors import HtsweepError
from htsweep.files import drafting, exists
from htsweep.store import migrations, records
from htsweep.store.folder import Store
from htsweep.worker import permissions
from htsweep.worker.pack import pack
from htsweep.worker.patterns import may_be_metrics


class Placed(NamedTuple):
    name: str  # in the tarball, below results/
    path: str  # below merged/
    copy: bool  # whether it stands for a link
    time: Optional[float] = None  # when this run wrote it, if known; a file that runs share has only one run's


@dataclass
class Entry:
    batch: int  # whose attempt at the run this is
    size: int  # of its tarball
    folder: str  # below merged/
    files: list[Placed]


@dataclass
class Merged:
    runs: dict[int, Entry]
    apart: bool = False  # whether runs have clashed, so that each has a folder of its own


@dataclass
class Gone:
    batch: int
    files: dict[str, float]  # when the run wrote each, by its name in the tarball


@dataclass
class Pruned:
    """What `prune --files` has taken from runs. It is not missed, and no older checkpoint may pass for one of these."""

    runs: dict[int, Gone]


class Ledger:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.path = store.records / "merged.json"

    @classmethod
    @contextmanager
    def changing(cls, store: Store) -> Iterator[Ledger]:
        """The ledger as it is now, with the sweep's lock held."""
        with store.locked():
            yield cls(store)

    @cached_property
    def record(self) -> Merged:
        try:
            return records.read(self.path, Merged) or Merged({})
        except HtsweepError as problem:
            problem.hint += ". If no tarball has been deleted, you can remove this file and merged/, and collect again"
            raise

    @property
    def entries(self) -> dict[int, Entry]:
        return self.record.runs

    @cached_property
    def givers(self) -> dict[str, set[int]]:
        """The runs that gave each path. Several may, if their bytes were the same."""
        found: dict[str, set[int]] = {}
        for run, entry in self.entries.items():
            for file in entry.files:
                found.setdefault(file.path, set()).add(run)
        return found

    @cached_property
    def _pruned(self) -> Pruned:
        return records.read(self.store.records / "pruned.json", Pruned) or Pruned({})

    def pruned(self, run: int, batch: int) -> dict[str, float]:
        gone = self._pruned.runs.get(run)
        return gone.files if gone and gone.batch == batch else {}

    def mark_pruned(self, runs: Mapping[int, Gone]) -> None:
        for run, gone in runs.items():
            self._pruned.runs[run] = Gone(gone.batch, self.pruned(run, gone.batch) | gone.files)
        records.write(self.store.records / "pruned.json", self._pruned)

    def kept(self, run: int) -> list[Placed]:
        """Those of a run's files that ought to be there."""
        entry = self.entries[run]
        pruned = self.pruned(run, entry.batch)
        return [file for file in entry.files if file.name not in pruned]

    def where(self, file: Placed) -> str:
        return f"{self.store.merged}/{file.path}"

    def missing(self, run: int) -> list[Placed]:
        return [file for file in self.kept(run) if not exists(self.where(file))]

    def entry(self, run: int, batch: int) -> Entry | None:
        """What was collected of that batch's attempt at the run."""
        entry = self.entries.get(run)
        return entry if entry and entry.batch == batch else None

    def holds(self, run: int, batch: int) -> bool:
        """Whether merged/ can stand in for the tarball. Deleting some files, such as models, undoes no run."""
        if not self.entry(run, batch):
            return False
        files = self.kept(run)
        own = [file for file in files if len(self.givers[file.path]) == 1] or files
        if not own or any(exists(self.where(file)) for file in own):
            return True
        gone = self.missing(run)  # what is left, if anything, is the same as another run's
        return len(gone) < len(files) and not any(may_be_metrics(file.name) for file in gone)

    def files(self, run: int, copies: bool = True) -> dict[str, str]:
        """Where those of a run's files lie that are still there, by their names in its tarball."""
        wanted = [file for file in self.kept(run) if copies or not file.copy]
        found = {file.name: self.where(file) for file in wanted if exists(self.where(file))}
        of_format_1 = any(file.time is None for file in wanted)
        return migrations.without_copies(found) if of_format_1 and not copies else found

    def times(self, run: int) -> dict[str, float]:
        """When the run wrote each file. A deleted one of which that is not known may have been its last."""
        known = {file.name: file.time for file in self.entries[run].files if file.time is not None}
        unknown = {file.name: self.where(file) for file in self.entries[run].files if file.time is None}
        return known | {name: os.path.getmtime(at) if os.path.exists(at) else math.inf for name, at in unknown.items()}

    def repack(self, run: int) -> Path:
        """A tarball of the run's files, for jobs that need one. The run itself is still read from merged/."""
        files = [(os.path.realpath(path), f"results/{name}") for name, path in self.files(run).items()]
        times = {f"results/{name}": time for name, time in self.times(run).items()}
        target = self.store.repacked(run)
        with drafting(target, permissions.allowed((path for path, _ in files), str(target))) as draft:
            pack([(str(target.parent), "results"), *files], str(draft), exact=True, times=times)
            return draft.replace(target)

    def put(self, run: int, entry: Entry) -> None:
        self.drop(run)
        for file in entry.files:
            self.givers.setdefault(file.path, set()).add(run)
        self.entries[run] = entry

    def drop(self, run: int) -> None:
        if run in self.entries:
            for file in self.entries[run].files:
                self.givers[file.path].discard(run)
            del self.entries[run]

    def save(self) -> None:
        records.write(self.path, self.record)
