"""Changing merged/, so that no run's file replaces another's and the only copy of a file is never removed."""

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

from htsweep.store.merged import Entry, Ledger, Placed
from htsweep.store.unpacking import unpack
from htsweep.worker.outbox import tarball_name
from htsweep.worker.outputs import LARGE

_NO_SUCH_PLACE = (errno.EEXIST, errno.ENOTDIR, errno.ENAMETOOLONG)


@dataclass
class Merger:
    ledger: Ledger
    clashes: list[tuple[str, str, int]] = field(default_factory=list)  # the path, where this run's went, the run
    omissions: list[tuple[int, str]] = field(default_factory=list)  # a run, and what of its tarball is not merged

    def add(self, run: int, batch: int, folder: str, scratch: str) -> None:
        """Nothing of a tarball is merged until all of it has been read."""
        tarball = self.ledger.store.tarball(run)
        files, copies, dangling = unpack(tarball, scratch)
        self.omissions += [(run, f"the link {name} leads to none of its files") for name in dangling]
        placed, twins = [], None
        for name, source in files.items():
            status = os.stat(source)
            written = status.st_mtime
            if status.st_size >= LARGE:
                twins = self._last_runs_files() if twins is None else twins
                _share(source, twins.get((posixpath.basename(name), status.st_size, status.st_mode), ()))
            if path := self._place(run, posixpath.join(folder, name), source, os.rename):
                placed.append(Placed(name, path, name in copies, written))
        self.ledger.put(run, Entry(batch, os.path.getsize(tarball), folder, placed))

    def _last_runs_files(self) -> dict[tuple[str, int, int], list[str]]:
        """Return the paths of the files of the run that was merged last, by their base name, size and mode."""
        found: dict[tuple[str, int, int], list[str]] = {}
        for run in itertools.islice(reversed(self.ledger.entries), 1):
            for name, path in self.ledger.files(run).items():
                status = os.stat(path)
                found.setdefault((posixpath.basename(name), status.st_size, status.st_mode), []).append(path)
        return found

    def put_back(self, run: int, missing: Iterable[Placed], scratch: str) -> int:
        files, count = unpack(self.ledger.store.tarball(run), scratch).files, 0
        for file in missing:
            if file.name in files and _bring(files[file.name], self.ledger.where(file), os.rename):
                count += 1
            else:
                self.omissions.append((run, f"{file.path} cannot be put back"))
        return count

    def move(self, folders: Mapping[int, str]) -> None:
        """Give collected runs other folders. Their old names go only once the ledger has the new ones."""
        former: list[Placed] = []
        for run, folder in folders.items():
            entry, files = self.ledger.entries[run], []
            for file in entry.files:
                source, path = self.ledger.where(file), posixpath.join(folder, file.name)
                if os.path.exists(source):
                    files.append(file._replace(path=self._place(run, path, source, _duplicate) or file.path))
                else:
                    files.append(file._replace(path=next(filter(self._unclaimed, _choices(run, path)))))
            former += entry.files
            self.ledger.put(run, replace(entry, folder=folder, files=files))
        self.ledger.save()
        self._remove(former)

    def retire(self, runs: Iterable[int]) -> None:
        """Take out what earlier attempts gave. Unless attempts/ has the tarball, the files themselves go there."""
        store, batches = self.ledger.store, {batch.number: batch for batch in self.ledger.store.batches()}
        for run in runs:
            entry = self.ledger.entries[run]
            kept = store.folder / store.attempt(batches.get(entry.batch), run)
            tarball = kept / tarball_name(run)
            if not (tarball.is_file() and tarball.stat().st_size == entry.size):
                for name, source in self.ledger.files(run).items():
                    targets = (f"{kept}/results/{path}" for path in _choices(run, name))
                    target = next(one for one in targets if not os.path.lexists(one) or _same(source, one))
                    if not os.path.lexists(target):
                        os.makedirs(os.path.dirname(target), exist_ok=True)
                        _duplicate(source, target)
            self.ledger.drop(run)
            self._remove(entry.files)
        self.ledger.save()

    def delete(self, runs: Iterable[int]) -> None:
        if entries := {run: self.ledger.entries[run] for run in runs if run in self.ledger.entries}:
            for run, entry in entries.items():
                self.ledger.drop(run)
                self._remove(entry.files)
            self.ledger.save()

    def _unclaimed(self, path: str) -> bool:
        return not self.ledger.givers.get(path)

    def _place(self, run: int, wanted: str, source: str, bring: Callable[[str, str], None]) -> str | None:
        """A path whose file was deleted stays its run's, or that run would be scored by another's numbers."""
        for path in _choices(run, wanted):
            target = f"{self.ledger.store.merged}/{path}"
            if os.path.lexists(target):
                taken = _same(source, target)
            else:
                taken = self._unclaimed(path) and _bring(source, target, bring)
            if taken:
                if path != wanted:
                    self.clashes.append((wanted, path, run))
                return path
        self.omissions.append((run, f"there is no place for {wanted}"))
        return None

    def _remove(self, files: Iterable[Placed]) -> None:
        """Remove those that no run gives any more, and the folders that this empties."""
        for file in files:
            if self._unclaimed(file.path):
                with suppress(OSError):
                    os.unlink(self.ledger.where(file))
                    folder = file.path
                    while folder := posixpath.dirname(folder):
                        os.rmdir(self.ledger.store.merged / folder)


def _choices(run: int, path: str) -> Iterator[str]:
    stem, suffix = posixpath.splitext(path)
    yield path
    yield f"{stem}.run_{run}{suffix}"
    for number in range(1, 100):  # for a name that cannot grow, or a file where a folder must be
        yield f"clashes-{number}/run_{run}/{path}"


def _bring(source: str, target: str, how: Callable[[str, str], None]) -> bool:
    try:
        try:
            how(source, target)
        except FileNotFoundError:
            os.makedirs(os.path.dirname(target), exist_ok=True)
            how(source, target)
    except OSError as problem:
        if problem.errno not in _NO_SUCH_PLACE:
            raise
        return False
    return True


def _share(source: str, candidates: Iterable[str]) -> None:
    """Replace a file by a hard link to one with the same bytes, so that a data set takes its space only once."""
    if twin := next((path for path in candidates if _same(source, path)), None):
        with suppress(OSError):  # not every file system has hard links
            os.link(twin, f"{source}.shared")
            os.replace(f"{source}.shared", source)


def _duplicate(source: str, target: str) -> None:
    """A hard link takes nothing of a quota, where the file system has them. Runs share only a large file that way."""
    status = os.stat(source)
    with suppress(OSError):
        if status.st_nlink == 1 or status.st_size >= LARGE:
            return os.link(source, target)
    shutil.copy2(source, target)


def _same(source: str, target: str) -> bool:
    filecmp.clear_cache()  # it goes by name, size and time, and scratch names repeat
    return filecmp.cmp(source, target, shallow=False)
