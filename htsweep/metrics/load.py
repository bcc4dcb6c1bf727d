"""Load all the curves in a run's files, and record where each came from."""

from __future__ import annotations

import csv
import io
import itertools
import json
import os
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import IO, Any

import msgspec
import numpy as np

from htsweep.config.analysis_settings import Metric
from htsweep.metrics.curve import Curve, CurveSource, RunMetrics
from htsweep.model.units import format_list
from htsweep.store import read_tarball
from htsweep.store.read_tarball import OpenFile
from htsweep.worker.metrics import name_heuristics, paths, segments
from htsweep.worker.metrics.curves import Series
from htsweep.worker.metrics.file_formats import choose_format, is_wanted
from htsweep.worker.metrics.name_heuristics import HELD_OUT, ROW
from htsweep.worker.metrics.readers import open_reader
from htsweep.worker.metrics.readers.base import MAX_BYTES, Reader, ReadOptions
from htsweep.worker.metrics.segments import MetricLog, Round
from htsweep.worker.outputs.metric_segments import CONTINUATIONS_FILE, RESUMED_FILE
from htsweep.worker.spec import ProgressCurve

# What a file of any content can make a reader raise. SyntaxError is for the header of a .npy file.
READ_ERRORS = (
    *(ValueError, TypeError, AttributeError, LookupError, ArithmeticError, EOFError, RuntimeError, SyntaxError),
    *(csv.Error, msgspec.DecodeError, struct.error, zipfile.BadZipFile, zlib.error),
)
BLOCK_BYTES = 256 * 1024
SEGMENT_LISTS = (CONTINUATIONS_FILE, RESUMED_FILE)  # the worker's lists of the files that continue each other
FileOpener = Callable[[], Iterable[OpenFile]]  # opens a run's files, one after another
_FLOATS = list[float]


def _to_floats(cells: Sequence[str]) -> list[float]:
    try:
        return msgspec.convert(cells, _FLOATS, strict=False)
    except msgspec.ValidationError:  # msgspec is five times faster, but takes only JSON's spelling of a number
        return list(map(float, cells))


def _parse_json(data: bytes) -> Any:
    try:
        return msgspec.json.decode(data)
    except (msgspec.DecodeError, UnicodeDecodeError):  # Python writes NaN, which is not JSON
        return json.loads(data.decode("utf-8-sig", "replace"))


def load_tarball(tarball: str, wanted: Metric, logs: Mapping[str, str], killed: bool = False) -> RunMetrics:
    """Load a run's metrics from its tarball. `logs` maps stdout and stderr to their paths."""

    def open_members() -> Iterator[OpenFile]:
        for name, size, content in opened.enter_context(read_tarball.open_files(tarball)):
            yield name.removeprefix("./").removeprefix("results/"), size, content

    try:
        with ExitStack() as opened:  # around the readers, which is where damage in a large file shows
            return load_open_files(open_members, wanted, logs, killed)
    except read_tarball.UnreadableTarball as error:
        return _to_metrics([], wanted, [str(error)])


def load_files(files: Mapping[str, str], wanted: Metric, logs: Mapping[str, str], killed: bool = False) -> RunMetrics:
    """Load a run's metrics from unpacked files. `files` maps each name in the tarball to a path."""
    readable = {name: path for name, path in files.items() if choose_reader(name, wanted)}
    others = [(name, 1, io.BytesIO()) for name in files if name not in readable]  # they are only named
    return load_open_files(lambda: itertools.chain(_open_paths(readable), others), wanted, logs, killed)


def _open_paths(files: Mapping[str, str]) -> Iterator[OpenFile]:
    for name, path in files.items():
        if os.path.isfile(path):
            with open(path, "rb") as content:
                yield name, os.path.getsize(path), content


def load_open_files(
    open_files: FileOpener, wanted: Metric, logs: Mapping[str, str], killed: bool = False
) -> RunMetrics:
    run = _RunLoader(open_files, wanted, logs, killed)
    return _to_metrics(run.found, wanted, run.describe_skipped())


def find_used_files(open_files: FileOpener, setting: Metric, logs: Mapping[str, str]) -> set[str]:
    """Return the names of the files and streams that a run's metrics come from, or would if they could be read."""
    used = set(SEGMENT_LISTS)
    for wanted in {(item.file, item.pattern): item for item in setting.listed}.values():
        run = _RunLoader(open_files, wanted, logs)
        used.update(run.errors, (name for name, reader in run.readers if any(table.numbers for table in reader.tables)))
    return used


def load_progress_report(curves: Iterable[ProgressCurve], wanted: Metric) -> RunMetrics:
    logs: dict[str, MetricLog] = {}
    for curve in curves:
        file, values = curve["file"], [float("nan") if value is None else value for value in curve["values"]]
        log = logs.setdefault(file, MetricLog([file], {}, is_wanted(file, wanted.file, wanted.pattern)))
        name = curve["column"]
        log.curves[name] = Series(curve["axis"], curve["steps"], values, is_minor=name.startswith("monitor/"))
    return _to_metrics(segments.add_roles(list(logs.values())), wanted, [])


def choose_reader(name: str, wanted: Metric) -> str:
    """Return the format in which a file is read, or "" if it is not read."""
    if name in SEGMENT_LISTS:
        return "list of segments"
    return choose_format(paths.original_path(name), wanted.file, wanted.pattern)


class _RunLoader:
    """Reads a run's metric files. If there are none, it reads what the run printed: to files, or else to `logs`."""

    def __init__(self, open_files: FileOpener, wanted: Metric, logs: Mapping[str, str], killed: bool = False) -> None:
        self.options = ReadOptions(wanted.name, wanted.file, wanted.step, wanted.pattern, _to_floats, _parse_json)
        self.killed = killed
        self.readers: list[tuple[str, Reader]] = []
        self.segment_lists: dict[str, list[list[str]]] = {name: [] for name in SEGMENT_LISTS}
        self.unread: dict[str, str] = {}  # the format, if any, of each file that no reader took
        self.errors: dict[str, Exception] = {}
        found = segments.read_logs(self._read_rounds(open_files, wanted, logs))
        self.found = segments.combine_logs(found, *self.segment_lists.values())

    def _read_rounds(self, open_files: FileOpener, wanted: Metric, logs: Mapping[str, str]) -> Iterator[Round]:
        yield [self._read(*file, choose_reader(file[0], wanted)) for file in open_files()]
        if not wanted.pattern:
            if "text" in self.unread.values():
                yield [self._read(*file, "printed") for file in open_files() if self.unread.get(file[0]) == "text"]
            yield [self._read(*file, "printed") for file in _open_paths(logs)]
        elif not wanted.file:
            yield from ([self._read(*file, "pattern")] for file in _open_paths(logs))

    def _read(self, name: str, size: int, content: IO[bytes], file_format: str) -> Reader | None:
        try:
            if name in self.segment_lists:
                self.segment_lists[name] = msgspec.json.decode(content.read(), type=list[list[str]])
                return None
            start = content.read(BLOCK_BYTES) if file_format else b""
            reader = open_reader(file_format, name, start, self.options) if start else None
            if reader and size <= reader.max_bytes:
                for block in itertools.chain([start], iter(lambda: content.read(BLOCK_BYTES), b"")):
                    reader.feed(block)
                if not (self.killed and reader.is_incremental):  # or its last line may be cut off
                    reader.finish()
                self.readers.append((name, reader))
                return reader
            if reader and reader.max_bytes == MAX_BYTES:
                raise ValueError(f"over the limit of {MAX_BYTES >> 20} MB")
            if size:
                self.unread[name] = file_format
        except READ_ERRORS as error:
            self.errors[name] = error
        return None

    def describe_skipped(self) -> list[str]:
        """Return a message for each file or part that could not be read. If nothing was found, name the other files."""
        parts = [(name, error) for name, reader in self.readers if reader.tables for error in reader.errors.values()]
        skipped = [f"{name}: {error}" for name, error in (*self.errors.items(), *parts)]
        if self.unread and not self.found:
            unread = sorted({name.rpartition("/")[2] for name in self.unread}, key=_unread_rank)
            skipped.append(f"files that were not read: {format_list(unread, 5)}")
        return skipped


def _unread_rank(name: str) -> tuple[bool, str]:
    return not name.endswith((".pkl", ".pickle", ".h5", ".parquet", ".xlsx", ".yaml", ".mat", ".db")), name


def _to_metrics(logs: list[MetricLog], wanted: Metric, skipped: list[str]) -> RunMetrics:
    has_match = bool(wanted.pattern) and any(log.is_wanted for log in logs)
    found: dict[CurveSource, Series] = {}
    for log in logs:
        file = log.file
        scores = (series for name, series in log.curves.items() if name_heuristics.is_score_name(name))
        trained = {(series.axis, series.steps[-1]) for series in scores if series.role not in HELD_OUT}
        for name, series in log.curves.items():
            if has_match and not log.is_wanted and name == wanted.name:
                continue
            is_beside_training = series.role in HELD_OUT and (series.axis, series.steps[-1]) in trained
            is_curve = wanted.step or (is_beside_training and series.axis != ROW)
            episodic = not is_curve and _may_be_episodes(name_heuristics.descriptive_name(file, name), series)
            over_step = not wanted.step or name_heuristics.either_matches(series.axis, wanted.step)
            how = series.axis, series.notes, series.location, series.role, series.is_minor, series.window
            found[CurveSource(file, name, *how, len(series.steps) == 1, episodic, log.is_wanted, over_step)] = series
    curves = list(found.values())

    def curve(index: int) -> Curve:
        return np.asarray(curves[index].steps, float), np.asarray(curves[index].values, float)

    return RunMetrics(list(found), skipped, curve)


def _may_be_episodes(name: str, series: Series) -> bool:
    """Return whether the steps only count the points, and the points are an evaluation's returns or are all 0 or 1."""
    steps = series.steps
    if len(steps) < 2 or steps[0] > 1 or steps[-1] - steps[0] != len(steps) - 1:
        return False
    is_listed = series.axis == ROW or name_heuristics.counts_episodes(series.axis) or "episodic" in name.lower()
    meaning = name_heuristics.guess_meaning(name)
    is_evaluation = series.role in HELD_OUT and (meaning.kind == "return" or series.axis != ROW)
    return is_listed and (is_evaluation or (meaning.kind == "score" and set(series.values) == {0, 1}))
