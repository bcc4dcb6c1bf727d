"""The record of which files in merged/ came from which run. After a tarball is deleted, it is the only record."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Optional

from htsweep.model.errors import HtsweepError
from htsweep.store import migrations, records
from htsweep.store.sweep_folder import Store
from htsweep.util.files import exists, temporary_path
from htsweep.worker import filesystem
from htsweep.worker.file_patterns import may_be_metrics
from htsweep.worker.tarball import pack


class MergedFile(NamedTuple):
    """One file of a run, and its place in merged/."""

    name: str  # in the tarball, below results/
    path: str  # below merged/
    copy: bool  # whether the tarball has a link here, which was replaced by a copy
    time: Optional[float] = None  # when this run wrote it, if known; a shared file has only one run's time on disk


@dataclass
class MergedRun:
    """The files that were merged for one run."""

    batch: int  # the batch of the attempt that was merged
    size: int  # of its tarball
    folder: str  # below merged/
    files: list[MergedFile]


@dataclass
class MergedRecord:
    """The content of merged.json."""

    KIND = "merged"

    runs: dict[int, MergedRun]
    apart: bool = False  # whether runs wrote different files to one path, so that each has its own folder


@dataclass
class PrunedFiles:
    """The files that `prune --files` deleted from one run."""

    batch: int
    files: dict[str, float]  # when the run wrote each, by its name in the tarball


@dataclass
class PrunedRecord:
    """The content of pruned.json.

    Pruned files are not reported as missing, and an older checkpoint is never used in place of a pruned one.
    """

    runs: dict[int, PrunedFiles]


class MergeLedger:
    """Access to a sweep's merged.json and pruned.json."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.path = store.records / "merged.json"

    @classmethod
    @contextmanager
    def locked(cls, store: Store) -> Iterator[MergeLedger]:
        with store.locked():
            yield cls(store)

    @cached_property
    def record(self) -> MergedRecord:
        try:
            return records.read(self.path, MergedRecord) or MergedRecord({})
        except HtsweepError as error:
            error.hint += ". If no tarball has been deleted, you can remove this file and merged/, and collect again"
            raise

    @property
    def entries(self) -> dict[int, MergedRun]:
        return self.record.runs

    @cached_property
    def runs_by_path(self) -> dict[str, set[int]]:
        """The runs that own each path in merged/. Runs that wrote the same bytes share a path."""
        runs_by_path: dict[str, set[int]] = {}
        for run, entry in self.entries.items():
            for file in entry.files:
                runs_by_path.setdefault(file.path, set()).add(run)
        return runs_by_path

    @cached_property
    def _pruned(self) -> PrunedRecord:
        return records.read(self.store.records / "pruned.json", PrunedRecord) or PrunedRecord({})

    def pruned(self, run: int, batch: int) -> dict[str, float]:
        """Return the names and write times of the files that were pruned from one attempt of a run."""
        record = self._pruned.runs.get(run)
        return record.files if record and record.batch == batch else {}

    def mark_pruned(self, runs: Mapping[int, PrunedFiles]) -> None:
        for run, record in runs.items():
            self._pruned.runs[run] = PrunedFiles(record.batch, self.pruned(run, record.batch) | record.files)
        records.write(self.store.records / "pruned.json", self._pruned)

    def unpruned_files(self, run: int) -> list[MergedFile]:
        entry = self.entries[run]
        pruned = self.pruned(run, entry.batch)
        return [file for file in entry.files if file.name not in pruned]

    def full_path(self, file: MergedFile) -> str:
        return f"{self.store.merged}/{file.path}"

    def missing_files(self, run: int) -> list[MergedFile]:
        return [file for file in self.unpruned_files(run) if not exists(self.full_path(file))]

    def entry(self, run: int, batch: int) -> MergedRun | None:
        """Return a run's entry, if it was collected from the attempt in this batch."""
        entry = self.entries.get(run)
        return entry if entry and entry.batch == batch else None

    def can_replace_tarball(self, run: int, batch: int) -> bool:
        """Return whether merged/ can replace a run's tarball. It still can if some files, like models, are gone."""
        if not self.entry(run, batch):
            return False
        files = self.unpruned_files(run)
        unshared = [file for file in files if len(self.runs_by_path[file.path]) == 1] or files
        if not unshared or any(exists(self.full_path(file)) for file in unshared):
            return True
        missing = self.missing_files(run)  # any remaining files are shared with other runs
        return len(missing) < len(files) and not any(may_be_metrics(file.name) for file in missing)

    def existing_files(self, run: int, copies: bool = True) -> dict[str, str]:
        """Return the paths of a run's files that still exist in merged/, by their names in the tarball."""
        selected = [file for file in self.unpruned_files(run) if copies or not file.copy]
        paths = {file.name: self.full_path(file) for file in selected if exists(self.full_path(file))}
        is_format_1 = any(file.time is None for file in selected)
        return migrations.without_copies(paths) if is_format_1 and not copies else paths

    def write_times(self, run: int) -> dict[str, float]:
        """Return when a run wrote each file. A deleted file without a recorded time counts as the newest."""
        files = self.entries[run].files
        times = {file.name: file.time for file in files if file.time is not None}
        for file in files:
            if file.time is None:
                path = self.full_path(file)
                times[file.name] = os.path.getmtime(path) if os.path.exists(path) else math.inf
        return times

    def repack(self, run: int) -> Path:
        """Rebuild a run's tarball from merged/ for jobs that need it as input, and return its path.

        The run's own results are still read from merged/.
        """
        files = [(os.path.realpath(path), f"results/{name}") for name, path in self.existing_files(run).items()]
        times = {f"results/{name}": time for name, time in self.write_times(run).items()}
        target = self.store.repacked_tarball(run)
        with temporary_path(target, filesystem.widest_mode((path for path, _ in files), str(target))) as draft:
            pack([(str(target.parent), "results"), *files], str(draft), exact=True, times=times)
            return draft.replace(target)

    def put(self, run: int, entry: MergedRun) -> None:
        self.drop(run)
        for file in entry.files:
            self.runs_by_path.setdefault(file.path, set()).add(run)
        self.entries[run] = entry

    def drop(self, run: int) -> None:
        if run in self.entries:
            for file in self.entries[run].files:
                self.runs_by_path[file.path].discard(run)
            del self.entries[run]

    def save(self) -> None:
        records.write(self.path, self.record)
