"""The curves of runs, and the cache through which they are read, so that each run's files are opened only once."""

from __future__ import annotations

import functools
import hashlib
import itertools
import math
import os
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from htsweep.config.analysis_settings import Metric
from htsweep.metrics.cache_file import CachedRun, CacheFile, CacheFileDraft, DamagedCacheFile
from htsweep.metrics.cache_folder import DEFAULT_OPTIONS, FULL_BYTES, CacheFolder
from htsweep.metrics.curve import Floats, RunMetrics
from htsweep.model.errors import HtsweepError
from htsweep.util.console import progress_bar

SAVE_SECONDS = 2  # the most work that a killed command loses
MAX_SHARED_BYTES = 32 * 1024**2  # larger runs are read one at a time, so that their memory does not add up
_MANY_RUNS = 5000  # on NFS, even checking so many takes a while
_READING = "reading results"


class RunFiles(NamedTuple):
    """Where one run's metrics are."""

    key: str  # names the run in its cache: its number, or the absolute path of a run that may be deleted
    tarball: str | None
    files: Mapping[str, str] | None  # by relative name, the paths of the files to read in place of a tarball
    logs: Mapping[str, str]  # the paths of stdout and stderr, which need not exist
    killed: bool

    def paths(self, setting: Metric) -> list[str]:
        """Return the paths of the files that may be read."""
        if self.files is None:
            return [self.tarball or "", *self.logs.values()]
        from htsweep.metrics import load

        readable = (path for name, path in self.files.items() if load.choose_reader(name, setting))
        return [*readable, *self.logs.values()]

    def take_stamp(self, setting: Metric) -> Stamp:
        stamps = list(map(_file_stamp, self.paths(setting)))
        return Stamp(_digest((self.killed, *(self.files or ()), *stamps)), sum(stamp[0] for stamp in stamps if stamp))

    def read(self, setting: Metric) -> RunMetrics:
        from htsweep.metrics import load  # only now, since a command that finds all runs cached needs no reader

        if self.files is None:
            return load.load_tarball(self.tarball or "", setting, self.logs, self.killed)
        return load.load_files(self.files, setting, self.logs)


class Stamp(NamedTuple):
    digest: str  # changes whenever one of a run's files does
    size: int


class MetricCache:
    """The cache of one source of runs, such as a sweep. All its runs share one of these, for one command.

    Its folder is created when needed, can be deleted at any time, and need not be writable.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._readers: dict[tuple[str, ...], _CachedReader] = {}

    def read(self, run: RunFiles, setting: Metric) -> RunMetrics:
        return self.reader(setting).read(run)

    def has(self, run: RunFiles, setting: Metric) -> bool:
        return bool(self.reader(setting).find(run))

    def reader(self, setting: Metric) -> _CachedReader:
        """Return the reader for a setting. Settings that differ only in which metric they choose share one."""
        options = (setting.file, setting.step, setting.pattern, setting.pattern and setting.name)
        if options not in self._readers:
            name = _digest(options) if any(options) else DEFAULT_OPTIONS
            self._readers[options] = _CachedReader(CacheFolder([self.folder], _readers_version(), name), setting)
        return self._readers[options]


class _CachedReader:
    """Reads the runs of one cache with one setting. A run's files are checked for changes only once."""

    def __init__(self, folder: CacheFolder, setting: Metric) -> None:
        self.folder, self.setting = folder, setting
        self.stamps: dict[str, Stamp] = {}
        self._draft, self._draft_started = CacheFileDraft(), 0.0

    def __reduce__(self) -> tuple[Any, ...]:
        """A helper process gets the stamps, but not the runs that are yet to be saved."""
        return _CachedReader, (self.folder, self.setting), {"stamps": self.stamps}

    def find(self, run: RunFiles) -> tuple[CacheFile, CachedRun] | None:
        """Return where a run is cached, unless its files have changed since."""
        stamp = self.stamps.get(run.key) or self.stamps.setdefault(run.key, run.take_stamp(self.setting))
        found = self.folder.runs.get(run.key)
        return found if found and found[1].stamp == stamp.digest else None

    def read(self, run: RunFiles) -> RunMetrics:
        if found := self.find(run):
            return _CachedMetrics(self, run, *found)
        metrics = self.add(run)
        self.save()
        self.tidy()
        return metrics

    def add(self, run: RunFiles) -> RunMetrics:
        """Read a run's files, and add its curves to the next cache file."""
        draft = self._draft
        if not draft.runs:
            self._draft_started = time.monotonic()
        metrics = run.read(self.setting)
        draft.origins += run.paths(self.setting)
        draft.add(run.key, self.stamps[run.key].digest, metrics.sources, metrics.arrays, metrics.skipped)
        if draft.size >= FULL_BYTES or time.monotonic() > self._draft_started + SAVE_SECONDS:
            self.save()
        return metrics

    def save(self) -> None:
        draft, self._draft = self._draft, CacheFileDraft()
        self.folder.save(draft)

    def tidy(self) -> None:
        self.folder.refresh()
        self.folder.tidy(self.stamps)


class _CachedMetrics(RunMetrics):
    """The curves of a cached run. Each is read from the disk when it is asked for."""

    def __init__(self, reader: _CachedReader, run: RunFiles, file: CacheFile, cached: CachedRun) -> None:
        self.sources, self.skipped = file.layouts[cached.layout], cached.skipped
        self._reader, self._run, self._file, self._cached = reader, run, file, cached

    def _read_arrays(self, index: int) -> tuple[Floats, Floats]:
        try:
            return self._file.read_curve(self._cached, index)
        except OSError as error:
            self._reader.folder.forget(self._file, delete=isinstance(error, DamagedCacheFile))
        self._reader.folder.refresh()
        again = self._reader.read(self._run)
        if again.sources != self.sources:
            place = self._run.tarball or self._run.key
            raise HtsweepError(f"{place} changed while it was being read", "run your command again")
        return again._read_arrays(index)


def fill_caches(runs: Sequence[tuple[MetricCache, RunFiles, Metric]], seconds: float = math.inf) -> None:
    """Read the runs that are not cached yet, on several cores if that is faster.

    With `seconds`, use one core, and stop after about that long.
    """
    by_reader: dict[_CachedReader, list[RunFiles]] = {}
    for cache, run, setting in progress_bar(runs, description="checking results") if len(runs) > _MANY_RUNS else runs:
        if not (reader := cache.reader(setting)).find(run):
            by_reader.setdefault(reader, []).append(run)
    unread = [(reader, run) for reader, its_runs in by_reader.items() for run in its_runs]
    if unread and seconds == math.inf:
        _add_on_all_cores(unread)
    elif unread:
        deadline = time.monotonic() + seconds
        _add(itertools.takewhile(lambda _: time.monotonic() <= deadline, progress_bar(unread, description=_READING)))
    for reader in by_reader:
        reader.tidy()


def _add(runs: Iterable[tuple[_CachedReader, RunFiles]]) -> None:
    """Read runs into their caches. What was read is kept even after an error or Ctrl-C."""
    for reader, its_runs in itertools.groupby(runs, key=lambda item: item[0]):
        try:
            for _, run in its_runs:
                reader.add(run)
        finally:
            reader.save()


def _add_on_all_cores(unread: list[tuple[_CachedReader, RunFiles]]) -> None:
    from htsweep.util import parallel

    large = [(reader, run) for reader, run in unread if reader.stamps[run.key].size > MAX_SHARED_BYTES]
    shared = [(reader, run) for reader, run in unread if reader.stamps[run.key].size <= MAX_SHARED_BYTES]
    readers, left = dict.fromkeys(reader for reader, _ in shared), dict(enumerate(shared))

    def make_job() -> parallel.HelperJob:
        for reader in readers:
            reader.folder.require_writable()
        return functools.partial(_help, shared)

    def own_runs() -> Iterator[tuple[_CachedReader, RunFiles]]:
        for position in positions:
            yield left.pop(position)
            bar.update(position + 1 - bar.n)
        for reader in readers if left else ():
            reader.folder.refresh()
        for reader, run in (*left.values(), *large):
            if not reader.find(run):  # a helper has failed, or the run is large
                yield reader, run
                bar.update(min(1, len(unread) - bar.n))

    positions = parallel.share_work(len(shared), make_job)
    with closing(positions), progress_bar(unread, description=_READING) as bar:
        _add(own_runs())


def _help(runs: list[tuple[_CachedReader, RunFiles]], positions: Iterator[int]) -> None:
    """In a helper process, read a share of the runs into their caches."""
    if all(reader.folder.readers == _readers_version() for reader, _ in runs):  # unless htsweep was upgraded since
        _add(runs[position] for position in positions)


def _file_stamp(path: str | Path) -> tuple[int, ...] | None:
    """Return numbers that change whenever a file does, the first being its size, or None if there is no such file.

    A program can set a file's time, as `cp -p` and `rsync` do, but not the time of its last change of status.
    """
    try:
        status = os.stat(path)
    except OSError:
        return None
    now, changed = time.time_ns(), status.st_ctime_ns
    tick = 20_000_000 if changed % 10**9 else 2 * 10**9  # some file systems keep only whole seconds
    unsettled = now if abs(now - changed) < tick else 0  # another change within this tick would not show
    return status.st_size, status.st_mtime_ns, changed, status.st_ino, unsettled


def _digest(values: object) -> str:
    return hashlib.blake2b(ascii(values).encode(), digest_size=10).hexdigest()


@functools.cache
def _readers_version() -> str:
    """Hash the source of all the readers, so that any change to them makes cached metrics invalid."""
    package = Path(__file__).parents[1]
    folders = (package / "metrics", package / "worker/metrics")
    paths = [path for folder in folders for path in sorted(folder.rglob("*.py"))]
    sources = b"".join(path.read_bytes() for path in (*paths, package / "store/read_tarball.py"))
    return hashlib.sha256(sources + sys.byteorder.encode()).hexdigest()[:16]
