"""Changing merged/ safely: no run overwrites another run's file, and the only copy of a file is never removed."""

from __future__ import annotations

import errno
import filecmp
import itertools
import os
import posixpath
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

from htsweep.store.merge_ledger import MergedFile, MergedRun, MergeLedger
from htsweep.store.read_tarball import unpack
from htsweep.worker.outbox import tarball_name
from htsweep.worker.outputs.select_files import LARGE_OUTPUT_BYTES

_IMPOSSIBLE_PATH_ERRORS = (errno.EEXIST, errno.ENOTDIR, errno.ENAMETOOLONG)


@dataclass
class Merger:
    """Adds, moves and removes the files of runs in merged/, and keeps the ledger in step."""

    ledger: MergeLedger
    clashes: list[tuple[str, str, int]] = field(default_factory=list)  # wanted path, actual path, run
    omissions: list[tuple[int, str]] = field(default_factory=list)  # run, and what was not merged

    def add(self, run: int, batch: int, folder: str, scratch: str) -> None:
        """Merge a run's tarball into `folder`. Nothing is merged until the whole tarball has been read."""
        tarball = self.ledger.store.tarball(run)
        files, copies, dangling = unpack(tarball, scratch)
        self.omissions += [(run, f"the link {name} points to no file in the tarball") for name in dangling]
        placed, last_run = [], None
        for name, source in files.items():
            stat = os.stat(source)
            if stat.st_size >= LARGE_OUTPUT_BYTES:
                if last_run is None:
                    last_run = self._index_last_run()
                _link_if_identical(source, last_run.get((posixpath.basename(name), stat.st_size, stat.st_mode), ()))
            if path := self._place(run, posixpath.join(folder, name), source, os.rename):
                placed.append(MergedFile(name, path, name in copies, stat.st_mtime))
        self.ledger.put(run, MergedRun(batch, os.path.getsize(tarball), folder, placed))

    def _index_last_run(self) -> dict[tuple[str, int, int], list[str]]:
        """Return the paths of the files of the run that was merged last, by their base name, size and mode."""
        paths: dict[tuple[str, int, int], list[str]] = {}
        for run in itertools.islice(reversed(self.ledger.entries), 1):
            for name, path in self.ledger.existing_files(run).items():
                stat = os.stat(path)
                paths.setdefault((posixpath.basename(name), stat.st_size, stat.st_mode), []).append(path)
        return paths

    def restore_missing(self, run: int, missing: Iterable[MergedFile], scratch: str) -> int:
        """Restore a run's missing files from its tarball, and return how many were restored."""
        files, count = unpack(self.ledger.store.tarball(run), scratch).files, 0
        for file in missing:
            if file.name in files and _try_transfer(files[file.name], self.ledger.full_path(file), os.rename):
                count += 1
            else:
                self.omissions.append((run, f"{file.path} cannot be restored"))
        return count

    def move(self, folders: Mapping[int, str]) -> None:
        """Move merged runs to other folders. The old paths are removed only after the ledger has the new ones."""
        former: list[MergedFile] = []
        for run, folder in folders.items():
            entry, files = self.ledger.entries[run], []
            for file in entry.files:
                source, path = self.ledger.full_path(file), posixpath.join(folder, file.name)
                if os.path.exists(source):
                    files.append(file._replace(path=self._place(run, path, source, _link_or_copy) or file.path))
                else:
                    files.append(file._replace(path=next(filter(self._is_unclaimed, _candidate_paths(run, path)))))
            former += entry.files
            self.ledger.put(run, replace(entry, folder=folder, files=files))
        self.ledger.save()
        self._remove(former)

    def remove_old_attempts(self, runs: Iterable[int]) -> None:
        """Remove earlier attempts from merged/. Their files move to attempts/, unless the tarball is there."""
        store = self.ledger.store
        batches = {batch.number: batch for batch in store.batches()}
        for run in runs:
            entry = self.ledger.entries[run]
            attempt_folder = store.folder / store.attempt_folder(batches.get(entry.batch), run)
            tarball = attempt_folder / tarball_name(run)
            if not (tarball.is_file() and tarball.stat().st_size == entry.size):
                for name, source in self.ledger.existing_files(run).items():
                    _keep_copy(source, (f"{attempt_folder}/results/{path}" for path in _candidate_paths(run, name)))
            self.ledger.drop(run)
            self._remove(entry.files)
        self.ledger.save()

    def delete(self, runs: Iterable[int]) -> None:
        if entries := {run: self.ledger.entries[run] for run in runs if run in self.ledger.entries}:
            for run, entry in entries.items():
                self.ledger.drop(run)
                self._remove(entry.files)
            self.ledger.save()

    def _is_unclaimed(self, path: str) -> bool:
        return not self.ledger.runs_by_path.get(path)

    def _place(self, run: int, preferred: str, source: str, transfer: Callable[[str, str], None]) -> str | None:
        """Put a file at the first free or identical path among its candidates, and return that path.

        A path stays reserved for its run even after the file is deleted. Otherwise that run would get another run's
        scores.
        """
        for path in _candidate_paths(run, preferred):
            target = f"{self.ledger.store.merged}/{path}"
            if os.path.lexists(target):
                is_placed = _have_same_bytes(source, target)
            else:
                is_placed = self._is_unclaimed(path) and _try_transfer(source, target, transfer)
            if is_placed:
                if path != preferred:
                    self.clashes.append((preferred, path, run))
                return path
        self.omissions.append((run, f"no usable path in merged/ for {preferred}"))
        return None

    def _remove(self, files: Iterable[MergedFile]) -> None:
        """Remove the files that no run owns any more, and the folders that become empty."""
        for file in files:
            if self._is_unclaimed(file.path):
                with suppress(OSError):
                    os.unlink(self.ledger.full_path(file))
                    folder = file.path
                    while folder := posixpath.dirname(folder):
                        os.rmdir(self.ledger.store.merged / folder)


def _candidate_paths(run: int, path: str) -> Iterator[str]:
    """Yield the paths at which a run's file may be placed, the preferred one first."""
    stem, suffix = posixpath.splitext(path)
    yield path
    yield f"{stem}.run_{run}{suffix}"
    for number in range(1, 100):  # in case the name is too long, or a file is in the way of a folder
        yield f"clashes-{number}/run_{run}/{path}"


def _try_transfer(source: str, target: str, transfer: Callable[[str, str], None]) -> bool:
    """Move or copy a file, creating its folder. Return False if the target path is impossible."""
    try:
        try:
            transfer(source, target)
        except FileNotFoundError:
            os.makedirs(os.path.dirname(target), exist_ok=True)
            transfer(source, target)
    except OSError as error:
        if error.errno not in _IMPOSSIBLE_PATH_ERRORS:
            raise
        return False
    return True


def _keep_copy(source: str, targets: Iterable[str]) -> None:
    """Copy a file to the first free path among `targets`, unless a path before that has the same bytes."""
    target = next(path for path in targets if not os.path.lexists(path) or _have_same_bytes(source, path))
    if not os.path.lexists(target):
        os.makedirs(os.path.dirname(target), exist_ok=True)
        _link_or_copy(source, target)


def _link_if_identical(source: str, candidates: Iterable[str]) -> None:
    """Replace a file by a hard link to one with the same bytes, so that a data set takes its space only once."""
    if identical := next((path for path in candidates if _have_same_bytes(source, path)), None):
        with suppress(OSError):  # not every file system has hard links
            os.link(identical, f"{source}.shared")
            os.replace(f"{source}.shared", source)


def _link_or_copy(source: str, target: str) -> None:
    """Copy a file, as a hard link if possible, which uses no quota. Only large files get linked between runs."""
    stat = os.stat(source)
    with suppress(OSError):
        if stat.st_nlink == 1 or stat.st_size >= LARGE_OUTPUT_BYTES:
            return os.link(source, target)
    shutil.copy2(source, target)


def _have_same_bytes(source: str, target: str) -> bool:
    filecmp.clear_cache()  # its cache is keyed by name, size and time, and scratch names repeat
    return filecmp.cmp(source, target, shallow=False)
