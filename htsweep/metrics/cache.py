"""The cache through which the curves of runs are read, so that each run's files are opened only once."""

from __future__ import annotations

import functools
import hashlib
import itertools
import json
import math
import os
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from htsweep import __version__
from htsweep.config.analysis_settings import Metric
from htsweep.metrics.curve import Curve, CurveSource, RunMetrics
from htsweep.model.errors import HtsweepError
from htsweep.store.array_cache import DEFAULT_NAME, ArrayCache, Record
from htsweep.util import parallel
from htsweep.util.console import progress_bar

MAX_SHARED_BYTES = 32 * 1024**2  # larger runs are read one at a time, so that their memory does not add up
_MANY_RUNS = 5000  # on NFS, even checking so many takes a while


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

        return [*(path for name, path in self.files.items() if load.choose_reader(name, setting)), *self.logs.values()]

    def take_stamp(self, setting: Metric) -> Stamp:
        stamps = list(map(file_stamp, self.paths(setting)))
        return Stamp(_digest((self.killed, *(self.files or ()), *stamps)), sum(stamp[0] for stamp in stamps if stamp))

    def read(self, setting: Metric) -> RunMetrics:
        from htsweep.metrics import load  # only now, since a command that finds all runs cached needs no reader

        if self.files is None:
            return load.load_tarball(self.tarball or "", setting, self.logs, self.killed)
        return load.load_files(self.files, setting, self.logs, self.killed)


class Stamp(NamedTuple):
    digest: str  # changes whenever one of a run's files does
    size: int


class MetricCache:
    """The cache of one source of runs, such as a sweep. All its runs share one of these, for one command."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._readers: dict[tuple[str, ...], _CachedReader] = {}

    def reader(self, setting: Metric) -> _CachedReader:
        """Return the reader for a setting. Settings that differ only in which metric they choose share one."""
        options = (setting.file, setting.step, setting.pattern, setting.pattern and setting.name)
        if options not in self._readers:
            name = _digest(options) if any(options) else DEFAULT_NAME
            self._readers[options] = _CachedReader([self.folder], name, setting)
        return self._readers[options]


class _CachedReader:
    """Reads the runs of one cache with one setting. A run's files are checked for changes only once."""

    def __init__(self, folders: list[Path], name: str, setting: Metric) -> None:
        self.store, self.name, self.setting = ArrayCache(folders, _readers_version(), name), name, setting
        self.stamps: dict[str, Stamp] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        self.store.save(even_empty=True)  # finds a folder that the helper process can write to
        return _CachedReader, (self.store.folders, self.name, self.setting), {"stamps": self.stamps}

    def find(self, run: RunFiles) -> Record | None:
        """Return a run's record, unless its files have changed since."""
        stamp = self.stamps.get(run.key) or self.stamps.setdefault(run.key, run.take_stamp(self.setting))
        record = self.store.records.get(run.key)
        return record if record and record.stamp == stamp.digest else None

    def read(self, run: RunFiles) -> RunMetrics:
        """Return a run's curves. If they are cached, each is read from the disk when it is asked for."""
        if not (record := self.find(run)):
            metrics = self.add(run)
            self.tidy()
            return metrics
        sources, skipped = _parse_description(record.description)

        def curve(index: int) -> Curve:
            try:
                return np.frombuffer(record.read(2 * index)), np.frombuffer(record.read(2 * index + 1))
            except OSError:
                self.store.discard(record.path)
            if (again := self.read(run)).sources != sources:
                problem = f"{run.tarball or run.key} changed while it was being read"
                raise HtsweepError(problem, "run your command again")
            return again.curve(index)

        return RunMetrics(sources, skipped, curve)

    def add(self, run: RunFiles) -> RunMetrics:
        metrics = run.read(self.setting)
        arrays = (array.tobytes() for index in range(len(metrics.sources)) for array in metrics.curve(index))
        description = json.dumps([metrics.sources, metrics.skipped], separators=(",", ":"))
        self.store.add(run.key, self.stamps[run.key].digest, description, arrays, run.paths(self.setting))
        return metrics

    def tidy(self) -> None:
        self.store.save()
        unseen = self.store.records.keys() - self.stamps.keys()
        self.store.tidy(gone={key for key in unseen if os.path.isabs(key) and not os.path.exists(key)})


@functools.lru_cache(maxsize=64)
def _parse_description(text: str) -> tuple[list[CurveSource], list[str]]:
    """Parse with `json`, because msgspec's own codec cannot keep file names that are not UTF-8."""
    return msgspec.convert(json.loads(text), tuple[list[CurveSource], list[str]])


def fill_caches(runs: Sequence[tuple[MetricCache, RunFiles, Metric]], seconds: float = math.inf) -> None:
    """Read the runs that are not cached yet, on several cores. With `seconds`, use one core for about that long."""
    checked = progress_bar(runs, description="checking results") if len(runs) > _MANY_RUNS else runs
    unread = [(reader, run) for cache, run, setting in checked if not (reader := cache.reader(setting)).find(run)]
    unread.sort(key=lambda item: id(item[0]))
    readers = {reader for reader, _ in unread}
    shared = [(reader, run) for reader, run in unread if reader.stamps[run.key].size <= MAX_SHARED_BYTES]
    if shared and seconds == math.inf:
        with closing(parallel.share_work(len(shared), functools.partial(_add, shared))) as positions:
            _add(shared, positions)
        for reader in readers:
            reader.store.refresh()
    if left := [(reader, run) for reader, run in unread if not reader.find(run)]:
        deadline = time.monotonic() + seconds
        _add(left, itertools.takewhile(lambda _: time.monotonic() <= deadline, range(len(left))))
    for reader in readers:
        reader.tidy()


def _add(runs: list[tuple[_CachedReader, RunFiles]], positions: Iterable[int]) -> None:
    """Read the runs at these positions into their caches. What was read is kept even after an error or Ctrl-C."""
    with progress_bar(runs, description="reading results") as bar:
        for reader, its_positions in itertools.groupby(positions, key=lambda position: runs[position][0]):
            try:
                for position in its_positions:
                    reader.add(runs[position][1])
                    bar.update(position + 1 - bar.n)
            finally:
                reader.store.save()


def file_stamp(path: str | Path) -> tuple[int, ...] | None:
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
    patterns = ("metrics/**/*.py", "worker/metrics/**/*.py", "store/read_tarball.py", "store/array_cache.py")
    sources = b"".join(path.read_bytes() for pattern in patterns for path in sorted(package.glob(pattern)))
    return hashlib.sha256(sources + f"{__version__} {sys.byteorder}".encode()).hexdigest()[:16]
