"""Load all the curves in a run's files, and record where each came from."""

from __future__ import annotations

import csv
import functools
import io
import os
import re
import tarfile
import tokenize
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import IO

import msgspec
import numpy as np

from htsweep.config.analysis_settings import Metric
from htsweep.metrics import naming, readers, segments, table_to_curves
from htsweep.metrics.cache import RunMetrics
from htsweep.metrics.curve import CurveSource, Series
from htsweep.metrics.raw_table import MAX_BYTES, RawTable
from htsweep.metrics.readers import text_file
from htsweep.metrics.segments import MetricLog
from htsweep.store.read_tarball import UnreadableTarball, open_tarball
from htsweep.worker.metrics import name_heuristics
from htsweep.worker.metrics.file_formats import guess_format, matches_file_setting
from htsweep.worker.metrics.parse_text import EDGE_BYTES, truncated_row_length
from htsweep.worker.outputs.metric_segments import CONTINUATIONS_FILE, RESUMED_FILE
from htsweep.worker.spec import ProgressCurve

READ_ERRORS = (
    ValueError,
    TypeError,
    KeyError,
    EOFError,
    RecursionError,
    OverflowError,
    csv.Error,
    zipfile.BadZipFile,
    zlib.error,
    SyntaxError,
    tokenize.TokenError,  # raised for a damaged .npy header
)
STREAMS = ("stdout", "stderr")
OpenFile = tuple[str, int, IO[bytes]]  # a file's name, size and content


def load_tarball(tarball: str, wanted: Metric, logs: Mapping[str, str], killed: bool = False) -> RunMetrics:
    """Load a run's metrics from its tarball. `logs` maps stdout and stderr to their paths."""
    try:
        with open_tarball(tarball) as archive:
            members = _open_members(archive)
            return load_open_files(map(_drop_truncated_row, members) if killed else members, wanted, logs)
    except UnreadableTarball as error:
        return RunMetrics.from_curves(skipped=[str(error)])


def load_files(files: Mapping[str, str], wanted: Metric, logs: Mapping[str, str]) -> RunMetrics:
    """Load a run's metrics from unpacked files. `files` maps each name in the tarball to a path."""
    return load_open_files(_open_paths(files), wanted, logs)


def load_progress_report(curves: Iterable[ProgressCurve], wanted: Metric) -> RunMetrics:
    run = _RunLoader(wanted)
    by_file: dict[str, dict[str, Series]] = {}
    for curve in curves:
        steps, values = np.array(curve["steps"], float), np.array(curve["values"], float)
        by_file.setdefault(curve["file"], {})[curve["column"]] = Series(steps, values, curve["axis"])
    run.logs = [MetricLog([file], series) for file, series in by_file.items()]
    run.printed = {file for file in by_file if wanted.pattern and (file in STREAMS or _is_named_by_user(file, wanted))}
    return RunMetrics.from_curves(run.build_curves())


def holds_metrics(name: str, size: int, content: IO[bytes], wanted: Metric) -> bool:
    """Return whether analysis needs a file. JSON, arrays and text often hold other data, so they are read."""
    file_format, is_segment_list = guess_format(name), name in (CONTINUATIONS_FILE, RESUMED_FILE)
    if is_segment_list or _is_named_by_user(name, wanted) or file_format not in ("json", "npz", "npy", "text"):
        return bool(choose_reader(name, wanted))
    if file_format in ("npz", "npy") and re.search(r"(checkpoint|ckpt|weights)[^/]*$", name):
        return False
    loaded = load_open_files([(name, size, content)], wanted, {})
    return bool(loaded.sources or (loaded.skipped and file_format == "json"))


def _open_members(archive: tarfile.TarFile) -> Iterator[OpenFile]:
    for member in archive:
        if member.isfile() and (content := archive.extractfile(member)):
            yield member.name.removeprefix("./").removeprefix("results/"), member.size, content


def _drop_truncated_row(member: OpenFile) -> OpenFile:
    name, size, content = member
    if guess_format(name) != "csv" or size > MAX_BYTES:
        return member
    data = content.read()
    excess = truncated_row_length("csv", data[:EDGE_BYTES], data[-EDGE_BYTES:], killed=True)
    return name, size, io.BytesIO(data[: size - excess])


def _open_paths(files: Mapping[str, str]) -> Iterator[OpenFile]:
    for name, path in files.items():
        if os.path.isfile(path):
            with open(path, "rb") as content:
                yield name, os.path.getsize(path), content


def load_open_files(members: Iterable[OpenFile], wanted: Metric, logs: Mapping[str, str]) -> RunMetrics:
    run = _RunLoader(wanted)
    with np.errstate(all="ignore"):  # infinite values are data
        for member in members:
            run.read(*member, choose_reader(member[0], wanted))
        for member in _open_paths(logs) if wanted.pattern and not wanted.file else ():
            if not run.printed:
                run.read(*member, _pattern_reader(wanted))
        return RunMetrics.from_curves(run.build_curves(), run.skipped)


def _is_named_by_user(name: str, wanted: Metric) -> bool:
    return matches_file_setting(naming.original_path(name), wanted.file)


def _pattern_reader(wanted: Metric) -> readers.MetricReader:
    return functools.partial(text_file.read_printed, name=wanted.name, pattern=wanted.pattern)


def choose_reader(name: str, wanted: Metric) -> readers.MetricReader | None:
    named = _is_named_by_user(name, wanted)
    return _pattern_reader(wanted) if named and wanted.pattern else readers.find_reader(name, named)


class _RunLoader:
    """Reads a run's files one by one, and then joins their curves."""

    def __init__(self, wanted: Metric) -> None:
        self.wanted = wanted
        self.logs: list[MetricLog] = []
        self.monitors: dict[str, RawTable] = {}
        # The worker's lists of the files that continue each other.
        self.segment_lists: dict[str, list[list[str]]] = {CONTINUATIONS_FILE: [], RESUMED_FILE: []}
        self.printed: set[str] = set()  # the files in which the user's pattern matched
        self.skipped: list[str] = []

    def read(self, name: str, size: int, content: IO[bytes], reader: readers.MetricReader | None) -> None:
        if reader is None:
            return
        try:
            if size > MAX_BYTES and reader not in readers.BOUNDED_READERS:
                raise ValueError(f"over the limit of {MAX_BYTES >> 20} MB")
            if name in self.segment_lists:
                self.segment_lists[name] = msgspec.json.decode(content.read(), type=list[list[str]])
                return
            tables = reader(content)
        except (*READ_ERRORS, msgspec.DecodeError) as error:
            self.skipped.append(f"{name}: {error}")
            return
        self.skipped += [f"{name}: {reason}" for table in tables for reason in table.errors]
        if tables and self.wanted.pattern and (name in STREAMS or _is_named_by_user(name, self.wanted)):
            self.printed.add(name)
        if tables and tables[0].episodes:
            self.monitors[name] = tables[0]
        else:
            self.logs.append(self._build_log([name], tables))

    def _is_wanted(self, name: str) -> bool:
        if self.wanted.pattern:
            return name in self.printed
        return not self.wanted.file or _is_named_by_user(name, self.wanted)

    def _build_log(self, files: list[str], tables: list[RawTable]) -> MetricLog:
        step = self.wanted.step if self._is_wanted(files[-1]) else ""
        curves: dict[str, Series] = {}
        for table in tables:
            curves |= table_to_curves.extract_curves(table, files[-1], step)
        return MetricLog(files, curves)

    def build_curves(self) -> Iterator[tuple[CurveSource, Series]]:
        joined = []
        for in_file in (True, False):  # files that the user named are not joined to other files
            monitors = {name: table for name, table in self.monitors.items() if self._is_wanted(name) == in_file}
            logs = [log for log in self.logs if self._is_wanted(log.paths[-1]) == in_file]
            logs += [self._build_log(files, [table]) for files, table in segments.merge_monitors(monitors)]
            joined += segments.join_logs(logs, self.segment_lists[CONTINUATIONS_FILE], self.segment_lists[RESUMED_FILE])
        # A folder that holds all the logs gives none of them a role, even if it is called `test`.
        folders = [log.paths[-1].split("/")[:-1] for log in joined]
        shared_depth = len(naming.common_prefix(folders)) if len(joined) > 1 else 0
        for log in segments.drop_duplicate_formats(joined):
            yield from self._attach_sources(log, "/".join(log.paths[-1].split("/")[shared_depth:]))

    def _attach_sources(self, log: MetricLog, role_path: str) -> Iterator[tuple[CurveSource, Series]]:
        in_file = self._is_wanted(log.paths[-1])
        file, step = naming.common_pattern(map(naming.display_path, log.paths)), self.wanted.step
        roles = name_heuristics.guess_roles(log.curves, role_path)
        for name, series in log.curves.items():
            if self.printed and not in_file and name == self.wanted.name:
                continue
            source = CurveSource(
                file=file,
                column=name,
                axis=series.axis,
                notes=series.notes,
                role=roles[name],
                single=series.episodic or len(series.steps) == 1,
                episodic=series.episodic,
                in_file=in_file,
                over_step=not step or name_heuristics.either_matches(series.axis, step),
            )
            yield source, series
