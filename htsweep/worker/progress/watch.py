"""Follow a run's metric files as they grow, with the readers that analysis uses, and rank their curves."""

from __future__ import annotations

import math
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import IO, TYPE_CHECKING, Any, NamedTuple

from .. import file_patterns, filesystem
from ..metrics import name_heuristics, segments
from ..metrics.curves import Series
from ..metrics.file_formats import STREAMS, choose_format
from ..metrics.name_heuristics import ROW, counter_rank
from ..metrics.readers import open_reader
from ..metrics.readers.base import Reader, ReadOptions
from ..metrics.table import Table

if TYPE_CHECKING:
    from ..spec import MetricSpec

    Source = tuple[str, str, str]  # the arguments of `_WatchedFile`

MAX_CELLS = 200_000  # a larger table is thinned, to bound the worker's memory
BYTES_PER_POLL = 512 * 1024  # bytes that one poll reads from a growing file
SAMPLES = 48  # if a file has grown by more than that, this many evenly spaced pieces are read, and always the end
MAX_WHOLE_FILE = 2 * 1024**2  # bytes that one poll reads from a file of which no part can be skipped
MAX_FILES = 64  # the most recently written files are followed
_START_BYTES = 32768
_FINGERPRINT_BYTES = 256  # bytes compared to tell a file that has grown from one that was rewritten


def downsample(positions: Sequence[float], count: int) -> list[int]:
    """Return the indexes of at most `count` evenly spread positions, including the first and the last."""
    if len(positions) <= count:
        return list(range(len(positions)))
    width = (positions[-1] - positions[0]) / (count - 1) or 1
    bins = {math.ceil((position - positions[0]) / width - 1e-9): index for index, position in enumerate(positions)}
    return list(bins.values())


class FileCurve(NamedTuple):
    """The curve of one column of one file."""

    file: str
    column: str
    curve: Series
    estimated: bool  # whether its steps are estimated, since not all rows were read


class _WatchedFile:
    """One file that is being followed. `name` is its name in the run's results."""

    def __init__(self, path: str, name: str, file_format: str) -> None:
        self.path, self.name, self.file_format = path, name, file_format
        self.reader: Reader | None = None
        self.stamp: tuple[int, int] | None = None
        self.offset = 0  # the end of what was read
        self.fingerprint = b""
        self.has_gaps = False

    def poll(self, options: ReadOptions) -> None:
        status = os.stat(self.path)
        size, previous, self.stamp = status.st_size, self.stamp, (status.st_size, status.st_mtime_ns)
        if self.stamp == previous and not (self.reader and self.offset < size):
            return
        reader, self.reader = self.reader, None  # after an error, the next poll starts again
        with open(self.path, "rb") as file:
            if not (reader and reader.is_incremental and self._read_fingerprint(file) == self.fingerprint):
                file.seek(0)
                start, self.offset, self.has_gaps = file.read(_START_BYTES), 0, False
                reader = open_reader(self.file_format, self.name, start[: start.rfind(b"\n") + 1], options)
            if reader and (reader.is_incremental or size <= MAX_WHOLE_FILE):
                self._read_new(reader, file, size)
                self.reader, self.fingerprint = reader, self._read_fingerprint(file)

    def _read_fingerprint(self, file: IO[bytes]) -> bytes:
        file.seek(max(self.offset - _FINGERPRINT_BYTES, 0))
        return file.read(min(self.offset, _FINGERPRINT_BYTES))

    def _read_new(self, reader: Reader, file: IO[bytes], size: int) -> None:
        for start, length in _plan_reads(self.offset, size) if reader.can_skip else [(self.offset, MAX_WHOLE_FILE)]:
            file.seek(start)
            data = file.read(length)
            if start > self.offset:
                self.has_gaps = True
                reader.skip(start - self.offset, data)
            else:
                reader.feed(data)
            self.offset = start + len(data)
        if not reader.is_incremental:
            reader.finish()
        for table in reader.tables:
            if sum(len(column.rows) for column in (*table.numbers.values(), *table.texts.values())) > MAX_CELLS:
                _thin(table, reader.options)
                self.has_gaps = True


def _plan_reads(start: int, end: int) -> list[tuple[int, int]]:
    """Return the offset and length of each piece to read, with at most BYTES_PER_POLL in all."""
    if end - start <= BYTES_PER_POLL:
        return [(start, max(end - start, 0))]
    edge, sample = BYTES_PER_POLL // 4, BYTES_PER_POLL // 2 // SAMPLES
    stride = (end - start - 2 * edge) // SAMPLES
    return [(start, edge), *((start + edge + n * stride, sample) for n in range(SAMPLES)), (end - edge, edge)]


def _thin(table: Table, options: ReadOptions) -> None:
    """Thin a table. Each metric keeps evenly spread and recent rows, and the steps and labels of those rows."""
    steps = {table.step, *table.own_steps.values(), *filter(counter_rank, table.numbers)}
    steps.update(name for name in table.numbers if name_heuristics.name_matches(name, options.step))
    kept: set[int] = set()
    count = MAX_CELLS // 4 // (len(table.numbers) + len(table.texts)) + 2
    for name in table.numbers.keys() - steps:
        rows = table.numbers[name].rows
        rows = [*map(rows.__getitem__, downsample(rows[:-count], count)), *rows[-count:]]
        table.numbers[name] = table.numbers[name].select(rows)
        kept.update(rows)
    for columns in (table.numbers, table.texts):
        thinned = {name: column.select(sorted(kept.intersection(column.rows))) for name, column in columns.items()}
        columns.clear()
        columns.update((name, column) for name, column in thinned.items() if column.rows)


class MetricWatcher:
    """Follows the metric files of one run.

    Paths are relative to the sandbox. `initial_stamps` describes the files that the run started with, and `logs` are
    the paths of its stdout and stderr.
    """

    def __init__(self, metric: MetricSpec, initial_stamps: filesystem.FileStamps, logs: tuple[str, str]) -> None:
        self.options = ReadOptions(metric["name"], metric["file"], metric["step"], metric["pattern"])
        self.initial_stamps, self.logs = initial_stamps, logs
        self.files: dict[Source, _WatchedFile] = {}

    def poll(self, cwd: str) -> list[FileCurve]:
        """Return every curve, the most likely main metric first."""
        logs = segments.combine_logs(segments.read_logs(self._read_rounds(cwd)))
        sampled = {file.reader.path for file in self.files.values() if file.reader and file.has_gaps}
        ranked = []
        for log in logs:
            for name, curve in log.curves.items():
                is_estimated = (curve.axis == ROW or curve.window > 0) and not sampled.isdisjoint(log.paths)
                metric = FileCurve(log.file, name, curve, is_estimated)
                if not counter_rank(name):
                    ranked.append((self._rank(metric, log.is_wanted), metric))
        return [metric for _, metric in sorted(ranked, key=lambda pair: pair[0])]

    def _read_rounds(self, cwd: str) -> Iterator[segments.Round]:
        files, streams = self._find_files(os.path.relpath(cwd)), list(zip(self.logs, STREAMS))
        texts = [(path, name, "printed") for path, name, file_format in files if file_format == "text"]
        rounds = [files, texts, [(*stream, "printed") for stream in streams]]
        if self.options.pattern:
            rounds[1:] = ([(*stream, "pattern")] for stream in streams if not self.options.file)
        before, self.files = self.files, {}
        for sources in rounds:
            for source in sources:
                self.files[source] = before.get(source) or _WatchedFile(*source)
                with suppress(Exception):  # a file may hold anything, or be half written
                    self.files[source].poll(self.options)
            yield [self.files[source].reader for source in sources]

    def _rank(self, metric: FileCurve, is_wanted: bool) -> tuple[Any, ...]:
        file, name, curve, _ = metric
        is_named = bool(self.options.name) and name_heuristics.either_matches(name, self.options.name)
        is_option = len(curve.steps) == 1 and curve.axis == ROW  # such as a loss weight in a file of options
        is_plain = name_heuristics.guess_meaning(name_heuristics.descriptive_name(file, name)).is_plain
        rank = name_heuristics.rank_metric(file, name, curve.role, curve.is_minor)
        return not is_named, not is_wanted, not is_plain, is_option, rank, len(name)

    def _find_files(self, base: str) -> list[Source]:
        """Return the newest files that the run wrote and that may hold metrics, in the order of their names."""
        results, ages = filesystem.resolve_path(f"{base}/results"), {}
        roots = (results, base.partition("/")[0], "home")  # which may overlap
        for path, status in dict(file for root in roots for file in _walk_files(root)).items():
            name = filesystem.relative_name(path, (results, base, *filesystem.WORK_DIR_AND_PARENTS, "home"))
            file_format = choose_format(name, self.options.file, self.options.pattern)
            if file_format and [status.st_size, status.st_mtime_ns] != self.initial_stamps.get(path, [])[:2]:
                ages[path, name, file_format] = -status.st_mtime_ns
        return sorted(sorted(ages, key=ages.__getitem__)[:MAX_FILES], key=lambda source: source[1])


def _walk_files(folder: str) -> Iterator[tuple[str, os.stat_result]]:
    """Yield the regular files below a folder. Reading a pipe would take data away from the program."""
    with suppress(OSError):
        for name in filesystem.list_folder(folder):
            with suppress(OSError):
                status = os.lstat(f"{folder}/{name}")
                if stat.S_ISREG(status.st_mode):
                    yield f"{folder}/{name}", status
                elif stat.S_ISDIR(status.st_mode) and name[0] != "." and not file_patterns.is_cache(name):
                    yield from _walk_files(f"{folder}/{name}")
