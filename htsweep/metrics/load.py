"""Load all the curves in a run's files, and record where each came from."""

from __future__ import annotations

import csv
import io
import itertools
import json
import os
import re
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import IO, Any

import msgspec

from htsweep.config.analysis_settings import Metric
from htsweep.metrics.curve import CurveSource, RunMetrics
from htsweep.model.units import format_list
from htsweep.store import read_tarball
from htsweep.store.read_tarball import OpenFile
from htsweep.worker.metrics import name_heuristics, paths, segments
from htsweep.worker.metrics.curves import Series
from htsweep.worker.metrics.file_formats import (
    EDGE_BYTES,
    STREAMS,
    guess_format,
    matches_file_setting,
    truncated_row_length,
)
from htsweep.worker.metrics.name_heuristics import HELD_OUT, ROW
from htsweep.worker.metrics.readers import open_reader
from htsweep.worker.metrics.readers.base import MAX_BYTES, Reader, ReadOptions
from htsweep.worker.metrics.segments import MetricLog
from htsweep.worker.outputs.metric_segments import CONTINUATIONS_FILE, RESUMED_FILE
from htsweep.worker.spec import ProgressCurve

READ_ERRORS = (
    ValueError,
    TypeError,
    LookupError,
    EOFError,
    RecursionError,
    ArithmeticError,
    SyntaxError,  # raised for a damaged .npy header
    csv.Error,
    msgspec.DecodeError,
    struct.error,
    zipfile.BadZipFile,
    zlib.error,
)
BLOCK_BYTES = 256 * 1024
SEGMENT_LISTS = (CONTINUATIONS_FILE, RESUMED_FILE)  # the worker's lists of the files that continue each other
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
        return RunMetrics.from_curves(skipped=[str(error)])


def load_files(files: Mapping[str, str], wanted: Metric, logs: Mapping[str, str]) -> RunMetrics:
    """Load a run's metrics from unpacked files. `files` maps each name in the tarball to a path."""
    readable = {name: path for name, path in files.items() if choose_reader(name, wanted)}
    others = [(name, 1, io.BytesIO()) for name in files if name not in readable]  # they are only named
    return load_open_files(lambda: itertools.chain(open_paths(readable), others), wanted, logs)


def open_paths(files: Mapping[str, str]) -> Iterator[OpenFile]:
    for name, path in files.items():
        if os.path.isfile(path):
            with open(path, "rb") as content:
                yield name, os.path.getsize(path), content


def load_open_files(
    open_files: Callable[[], Iterable[OpenFile]], wanted: Metric, logs: Mapping[str, str], killed: bool = False
) -> RunMetrics:
    """Load a run's metrics. What it printed, to a log file or else to `logs`, is read only if it has no metric file."""
    run = _RunLoader(wanted, killed)
    for file in open_files():
        run.read(*file, choose_reader(file[0], wanted))
    if wanted.pattern and not wanted.file:
        for file in open_paths(logs):
            if not any(reader.path in STREAMS and reader.tables for reader in run.readers):
                run.read(*file, "pattern")
    found = run.build()
    if not wanted.pattern and run.unread_texts and not any(log.is_wanted for log in found):
        found = run.read_printed(file for file in open_files() if file[0] in run.unread_texts)
    if not (wanted.pattern or any(log.is_wanted for log in found)):
        found = run.read_printed(open_paths(logs))
    return RunMetrics.from_curves(_attach_sources(found, wanted), run.describe_skipped(found))


def load_progress_report(curves: Iterable[ProgressCurve], wanted: Metric) -> RunMetrics:
    logs: dict[str, MetricLog] = {}
    for curve in curves:
        file, values = curve["file"], [float("nan") if value is None else value for value in curve["values"]]
        is_wanted = _is_named_by_user(file, wanted) if wanted.file else not wanted.pattern or file in STREAMS
        is_monitor = curve["column"].startswith("monitor/")
        series = Series(curve["axis"], curve["steps"], values, is_minor=is_monitor)
        logs.setdefault(file, MetricLog([file], {}, is_wanted)).curves[curve["column"]] = series
    return RunMetrics.from_curves(_attach_sources(segments.add_roles(list(logs.values())), wanted))


def holds_metrics(name: str, size: int, content: IO[bytes], wanted: Metric) -> bool:
    """Return whether a file is a metric file. JSON, arrays and text often hold other data, so they are read."""
    file_format = choose_reader(name, wanted)
    if _is_named_by_user(name, wanted) or file_format not in ("json", "npz", "npy", "text", "csv"):
        return bool(file_format)
    if file_format == "csv":
        with suppress(*READ_ERRORS):
            return open_reader(file_format, name, content.read(BLOCK_BYTES), ReadOptions()) is not None
        return True
    if file_format in ("npz", "npy") and re.search(r"(checkpoint|ckpt|weights)[^/]*$", name):
        return False
    run = _RunLoader(wanted)
    run.read(name, size, content, file_format)
    return bool(run.build() or (run.skipped and file_format == "json"))


def holds_printed_metrics(name: str, size: int, content: IO[bytes], wanted: Metric) -> bool:
    """Return whether a log has lines with metrics. They are read only if its run has no metric file."""
    is_log = name in STREAMS or guess_format(name) == "text"
    return is_log and bool(_RunLoader(wanted).read_printed([(name, size, content)]))


def _is_named_by_user(name: str, wanted: Metric) -> bool:
    return matches_file_setting(paths.original_path(name), wanted.file)


def choose_reader(name: str, wanted: Metric) -> str:
    """Return the format in which a file is read, or "" if it is not read."""
    if name in SEGMENT_LISTS:
        return "list of segments"
    is_named = _is_named_by_user(name, wanted)
    return "pattern" if is_named and wanted.pattern else guess_format(paths.original_path(name), is_named)


class _RunLoader:
    """Reads a run's files one by one."""

    def __init__(self, wanted: Metric, killed: bool = False) -> None:
        self.options = ReadOptions(wanted.name, wanted.file, wanted.step, wanted.pattern, _to_floats, _parse_json)
        self.killed = killed
        self.readers: list[Reader] = []
        self.segment_lists: dict[str, list[list[str]]] = {name: [] for name in SEGMENT_LISTS}
        self.unread: list[str] = []  # the files of no known format
        self.unread_texts: set[str] = set()  # the text files that are no tables
        self.skipped: list[str] = []

    def read(self, name: str, size: int, content: IO[bytes], file_format: str) -> None:
        try:
            if name in self.segment_lists:
                self.segment_lists[name] = msgspec.json.decode(content.read(), type=list[list[str]])
                return
            start = content.read(BLOCK_BYTES) if file_format else b""
            reader = open_reader(file_format, name, start, self.options) if start else None
            if reader and size <= reader.max_bytes:
                self._feed(reader, file_format, start, content)
                self.readers.append(reader)
            elif reader and reader.max_bytes == MAX_BYTES:
                raise ValueError(f"over the limit of {MAX_BYTES >> 20} MB")
            elif file_format == "text":
                self.unread_texts.add(name)
            elif size:
                self.unread.append(name)
        except READ_ERRORS as error:
            self.skipped.append(f"{name}: {error}")

    def _feed(self, reader: Reader, file_format: str, start: bytes, content: IO[bytes]) -> None:
        block, end = start, b""
        while block:
            reader.feed(block)
            end, block = (end + block)[-EDGE_BYTES:] if self.killed else b"", content.read(BLOCK_BYTES)
        if not (self.killed and truncated_row_length(file_format, start[:EDGE_BYTES], end, killed=True)):
            reader.finish()

    def read_printed(self, files: Iterable[OpenFile]) -> list[MetricLog]:
        for file in files:
            self.read(*file, "printed")
        return self.build()

    def build(self) -> list[MetricLog]:
        return segments.build_logs(self.readers, *self.segment_lists.values())

    def describe_skipped(self, found: list[MetricLog]) -> list[str]:
        """Return a message for each file or part that could not be read. If nothing was found, name the other files."""
        used = (reader for reader in self.readers if reader.tables)
        skipped = [*self.skipped, *(f"{reader.path}: {error}" for reader in used for error in reader.errors.values())]
        unread = sorted({name.rpartition("/")[2] for name in self.unread}, key=_unread_rank)
        return skipped if found or not unread else [*skipped, f"files that were not read: {format_list(unread, 5)}"]


def _unread_rank(name: str) -> tuple[bool, str]:
    return not name.endswith((".pkl", ".pickle", ".h5", ".parquet", ".xlsx", ".yaml", ".mat", ".db")), name


def _attach_sources(logs: list[MetricLog], wanted: Metric) -> Iterator[tuple[CurveSource, Series]]:
    has_match = bool(wanted.pattern) and any(log.is_wanted for log in logs)
    for log in logs:
        file = log.file
        for name, series in log.curves.items():
            if has_match and not log.is_wanted and name == wanted.name:
                continue
            source = CurveSource(
                file=file,
                column=name,
                axis=series.axis,
                notes=series.notes,
                location=series.location,
                role=series.role,
                is_minor=series.is_minor,
                window=series.window,
                single=len(series.steps) == 1,
                episodic=not wanted.step and _may_be_episodes(name_heuristics.descriptive_name(file, name), series),
                in_file=log.is_wanted,
                over_step=not wanted.step or name_heuristics.either_matches(series.axis, wanted.step),
            )
            yield source, series


def _may_be_episodes(name: str, series: Series) -> bool:
    """Return whether the steps only count the points, and the points are an evaluation's returns or are all 0 or 1."""
    steps = series.steps
    if len(steps) < 2 or steps[0] > 1 or steps[-1] - steps[0] != len(steps) - 1:
        return False
    is_listed = series.axis == ROW or name_heuristics.counts_episodes(series.axis) or "episodic" in name.lower()
    meaning = name_heuristics.guess_meaning(name)
    is_evaluation = series.role in HELD_OUT and (meaning.kind == "return" or series.axis != ROW)
    return is_listed and (is_evaluation or (meaning.kind == "score" and set(series.values) == {0, 1}))
