"""The files in a metric cache's folder: which has each run, adding new ones, and deleting what is no longer used.

New runs go into a new file, and the newest file that has a run counts. Any file may vanish at any moment, because
another command has merged it with others. The worst that can follow is that some runs are read again.
"""

from __future__ import annotations

import os
import re
import shutil
import stat
import tempfile
import time
import weakref
from collections.abc import Container, Iterable
from contextlib import suppress
from pathlib import Path

from htsweep.metrics.cache_file import CachedRun, CacheFile, CacheFileDraft, DamagedCacheFile
from htsweep.util.files import temporary_path
from htsweep.worker import filesystem

FULL_BYTES = 8 * 1024**2  # a draft of this size is written
MAX_SMALL_FILES = 8
MAX_OTHER_OPTIONS = 3  # how many sets of reading options are kept, beside the default and those in use
DEFAULT_OPTIONS = "default"
_ABANDONED_SECONDS = 3600
_NAME = re.compile(r"(?P<readers>\w+)-(?P<options>\w+)-(?P<order>[0-9]{8})-\w+\.curves")
_DRAFT_NAME = re.compile(r"\..+\.curves\.\w+")
_RELEASED_NAME = re.compile(r"\d+(\.stated)?\.json")  # earlier releases had a file for each run


class CacheFolder:
    """The cached runs that one version of the readers has read with one set of options."""

    def __init__(self, folders: list[Path], readers: str, options: str) -> None:
        self.readers, self.options = readers, options
        self.folders = folders  # its own and, if that cannot be written, a temporary one; new files go into the last
        self.runs: dict[str, tuple[CacheFile, CachedRun]] = {}
        self._files: list[CacheFile] = []
        self._seen: set[str] = set()
        self._last_order = 0
        self.refresh()

    def __reduce__(self) -> tuple[object, ...]:
        """A helper process reads the indexes itself."""
        return CacheFolder, (self.folders, self.readers, self.options)

    def refresh(self) -> None:
        """Read the indexes of the files that are new."""
        for folder in self.folders:
            for name in sorted(set(_list_names(folder)) - self._seen):
                self._seen.add(name)
                match = _NAME.fullmatch(name)
                if match and (match["readers"], match["options"]) == (self.readers, self.options):
                    self._last_order = max(self._last_order, int(match["order"]))
                    self._open(f"{folder}/{name}")

    def _open(self, path: str) -> None:
        try:
            file = CacheFile(path)
        except DamagedCacheFile:
            _delete(path)
        except OSError:  # it has gone, or is another user's
            pass
        else:
            self._files.append(file)
            for run in file.runs:  # all commands must prefer the same file, or each would delete the other's
                if run.key not in self.runs or self.runs[run.key][0].name < file.name:
                    self.runs[run.key] = file, run

    def forget(self, file: CacheFile, delete: bool) -> None:
        if file in self._files:
            self._files.remove(file)
        for run in file.runs:
            if run.key in self.runs and self.runs[run.key][0] is file:
                del self.runs[run.key]
        if delete:
            _delete(file.path)

    def save(self, draft: CacheFileDraft) -> bool:
        """Write a draft as a new file if possible, and return whether it was. A full or read-only disk is no error."""
        if not draft.runs:
            return True
        self._last_order += 1
        name = f"{self.readers}-{self.options}-{self._last_order:08}-{os.urandom(6).hex()}.curves"
        path = self.folders[-1] / name
        try:
            mode = filesystem.widest_mode(_distinct_permissions(draft.origins), str(self.folders[0] / name))
            # A run that was made private must not stay readable in an older file.
            for older in {self.runs[run.key][0].path for run in draft.runs if run.key in self.runs}:
                with suppress(OSError):
                    filesystem.restrict_mode(older, mode)
            draft.write(path, mode)
        except OSError:
            return self._add_temporary_folder() and self.save(draft)
        self._seen.add(name)
        self._open(str(path))
        return True

    def require_writable(self) -> None:
        """Settle which folder new files go into, before helper processes write there."""
        try:
            with temporary_path(self.folders[-1] / "trial.curves", filesystem.OWNER_MODE):
                pass
        except OSError:
            self._add_temporary_folder()

    def _add_temporary_folder(self) -> bool:
        """Keep new files in a private folder for as long as this object lives, so that runs are still read once."""
        if len(self.folders) == 1:
            with suppress(OSError):
                self.folders.append(Path(tempfile.mkdtemp(prefix="htsweep-metrics-")))
                weakref.finalize(self, shutil.rmtree, self.folders[-1], ignore_errors=True)
                return True
        return False

    def tidy(self, present: Container[str]) -> None:
        """Delete what is outdated, and merge small files. `present` has the keys of runs that are known to exist."""
        self._delete_other_files()
        if len(self.folders) > 1:
            return
        for key in [key for key in self.runs if key not in present and os.path.isabs(key) and not os.path.exists(key)]:
            del self.runs[key]
        used: dict[CacheFile, list[CachedRun]] = {file: [] for file in self._files}
        for file, run in self.runs.values():
            used[file].append(run)
        sparse = [file for file, runs in used.items() if not runs or 2 * _weight(runs) <= _weight(file.runs)]
        small = _choose_small_files([file for file in used if file not in sparse])
        self._merge({file: used[file] for file in self._files if file in sparse or file in small})

    def _merge(self, used: dict[CacheFile, list[CachedRun]]) -> None:
        """Copy these runs into new files, and delete the files that they were in."""
        draft, copied = CacheFileDraft(), []
        for position, (file, runs) in enumerate(used.items(), 1):
            with suppress(OSError):
                draft.origins += [file.path] if runs else []
                for run in runs:
                    sources = file.layouts[run.layout]
                    curves = [file.read_curve(run, index) for index in range(len(sources))]
                    draft.add(run.key, run.stamp, sources, curves, run.skipped)
            copied.append(file)
            if draft.size >= FULL_BYTES or position == len(used):
                if not self.save(draft) or len(self.folders) > 1:
                    return
                for old in copied:
                    self.forget(old, delete=True)
                draft, copied = CacheFileDraft(), []

    def _delete_other_files(self) -> None:
        """Delete the files of other readers, of options that were not used lately, and of commands that were killed."""
        folder = self.folders[0]
        by_options: dict[str, list[Path]] = {}
        for name in _list_names(folder):
            match = _NAME.fullmatch(name)
            is_abandoned = _DRAFT_NAME.fullmatch(name) and _modified(folder / name) < time.time() - _ABANDONED_SECONDS
            if is_abandoned or _RELEASED_NAME.fullmatch(name) or (match and match["readers"] != self.readers):
                _delete(folder / name)
            elif match and match["options"] not in (self.options, DEFAULT_OPTIONS):
                by_options.setdefault(match["options"], []).append(folder / name)
        for paths in sorted(by_options.values(), key=lambda paths: max(map(_modified, paths)))[:-MAX_OTHER_OPTIONS]:
            for path in paths:
                _delete(path)


def _choose_small_files(files: list[CacheFile]) -> list[CacheFile]:
    """Return the files that are worth merging because there are many. A large one is not rewritten for a few runs."""
    small = sorted((file for file in files if file.size < FULL_BYTES / 2), key=lambda file: file.size)
    if len(small) <= MAX_SMALL_FILES:
        return []
    while small and small[-1].size > sum(file.size for file in small[:-1]):
        small.pop()
    return small


def _weight(runs: Iterable[CachedRun]) -> int:
    return sum(run.size + 100 for run in runs)  # with its entry in the index


def _distinct_permissions(paths: Iterable[str]) -> list[str]:
    """Return one of these files for each folder, mode and group, as an absolute path."""
    examples: dict[object, str] = {}
    for path in paths:
        with suppress(FileNotFoundError):
            status = os.lstat(path)
            if stat.S_ISLNK(status.st_mode):  # as a large tarball is, into the site's staging area
                examples[path] = os.path.realpath(path)
            else:
                examples[path.rpartition("/")[0], status.st_mode, status.st_gid] = path
    return list(map(os.path.abspath, examples.values()))


def _list_names(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def _modified(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except OSError:
        return 0


def _delete(path: str | Path) -> None:
    with suppress(OSError):
        os.unlink(path)
