"""Find a run's metric files, follow each of them, and rank their curves."""

from __future__ import annotations

import functools
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import IO, TYPE_CHECKING, Any, NamedTuple

from .. import folders, patterns
from ..metrics import csv_lines, ranking, vocabulary
from ..metrics.formats import guess_format, matches_file_setting
from . import rows
from .growing import EVENTS, LINES, FileTail
from .tracks import CurveCollector, SampledCurve

if TYPE_CHECKING:
    from ..spec import MetricSpec

    Reader = Callable[[bytes], Iterator[rows.Row]]

BYTES_PER_POLL = 128 * 1024  # bytes that one poll reads from a growing file
MAX_WHOLE_FILE = 2 * 1024**2  # size limit for formats that must be read whole
MAX_FILES = 32  # the most recently written files are followed
_SNIFF_BYTES = 8192


class FileCurve(NamedTuple):
    """The curve of one column of one file."""

    file: str
    column: str
    curve: SampledCurve
    estimated: bool  # whether its steps are estimated, since not all rows were read


class _Candidate(NamedTuple):
    """A file that may hold metrics."""

    path: str
    name: str  # in the run's results
    file_format: str
    status: os.stat_result


class _WatchedFile:
    """One metric file that is being followed, and its curves so far."""

    def __init__(self, file_format: str, metric: MetricSpec) -> None:
        self.file_format, self.metric = file_format, metric
        self.stamp: tuple[int, int] | None = None
        self.curves: dict[str, SampledCurve] = {}
        self._reset()

    def _reset(self) -> None:
        self.collector = CurveCollector(self.metric["step"])
        self.tail = FileTail(EVENTS if self.file_format == "tensorboard" else LINES)
        self.reader: Reader | None = None

    def poll(self, path: str, status: os.stat_result) -> None:
        """Read what is new in the file, and update the curves."""
        stamp = status.st_size, status.st_mtime_ns
        if stamp == self.stamp:
            return
        self.stamp = stamp
        with open(path, "rb") as file:
            if not self.tail.is_same_file(file):
                self._reset()
            self.reader = self.reader or self._choose_parser(file)
            if self.reader:
                for skipped, records in self.tail.read_new(file, status.st_size, BYTES_PER_POLL):
                    self.collector.add(self.reader(records), len(records), skipped)
            elif self.file_format in ("json", "npz") and 0 < status.st_size <= MAX_WHOLE_FILE:
                file.seek(0)
                self._reset()
                parse_whole = rows.parse_json_document if self.file_format == "json" else rows.parse_npz
                for table in parse_whole(file.read()):
                    self.collector.counted_steps[vocabulary.ROW] = 0
                    self.collector.add(table, status.st_size)
        self.curves = self.collector.build_curves()

    def _choose_parser(self, file: IO[bytes]) -> Reader | None:
        """Return the parser for a file of records, or None if it is not one or is still too short to tell."""
        if self.file_format == "printed":
            return functools.partial(rows.parse_printed, self.metric["name"], self.metric["pattern"])
        if self.file_format == "tensorboard":
            return rows.parse_events
        file.seek(0)
        start = file.read(_SNIFF_BYTES)
        if self.file_format == "jsonl" or (
            self.file_format in ("json", "text") and b"}\n{" in start.replace(b"\r", b"")
        ):
            return rows.parse_json_lines
        text = start[: LINES.find_end(start)].decode("utf-8-sig", "replace")
        if self.file_format == "csv" and (
            len(start) == _SNIFF_BYTES or any(map(csv_lines.has_number, csv_lines.split_csv(text)))
        ):
            return rows.CsvParser()
        return rows.CsvParser() if self.file_format == "text" and csv_lines.looks_like_table(text) else None


class MetricWatcher:
    """Follows the metric files of one run.

    Paths are relative to the sandbox. `pristine` describes the files that the run started with, and `logs` are the
    paths of its stdout and stderr.
    """

    def __init__(self, metric: MetricSpec, pristine: folders.FileStamps, logs: tuple[str, str]) -> None:
        self.metric, self.pristine, self.logs = metric, pristine, logs
        self.files: dict[str, _WatchedFile] = {}

    def poll(self, cwd: str) -> list[FileCurve]:
        """Return every curve, the most likely main metric first. The most recently written wins a tie."""
        candidates = self._find_candidates(os.path.relpath(cwd))
        newest = sorted(candidates, key=lambda candidate: (-candidate.status.st_mtime_ns, candidate.name))[:MAX_FILES]
        self.files = {
            path: self.files.get(path) or _WatchedFile(file_format, self.metric) for path, _, file_format, _ in newest
        }
        ranked = []
        for path, name, _, status in newest:
            file = self.files[path]
            with suppress(Exception):  # a file may hold anything, or be half written
                file.poll(path, status)
            roles = vocabulary.guess_roles(file.curves, name)
            for column, curve in file.curves.items():
                is_counted = curve.axis == vocabulary.ROW or column.startswith("monitor/")
                metric = FileCurve(name, column, curve, is_counted and file.collector.has_skipped_rows)
                ranked.append((self._rank(metric, roles[column]), metric))
        return _merge_monitors([metric for _, metric in sorted(ranked, key=lambda pair: pair[0])])

    def _rank(self, metric: FileCurve, role: str) -> tuple[Any, ...]:
        file, column, curve, _ = metric
        name, is_printed = self.metric["name"], file in ("stdout", "stderr")
        is_named = bool(name) and (vocabulary.name_matches(column, name) or vocabulary.name_matches(name, column))
        rank = ranking.rank_metric(column, file, column, role, curve.axis, len(curve.steps) == 1)
        is_option = rank.is_single and rank.has_no_steps  # such as a loss weight in a file of options
        return not is_named, not (is_printed or matches_file_setting(file, self.metric["file"])), is_option, rank

    def _find_candidates(self, base: str) -> Iterator[_Candidate]:
        """Yield each file that the run wrote and that may hold metrics."""
        if self.metric["pattern"] and not self.metric["file"]:
            for path, name in zip(self.logs, ("stdout", "stderr")):
                yield _Candidate(path, name, "printed", os.stat(path))
        results = folders.resolve_path(f"{base}/results")
        roots = (results, base.partition("/")[0], "home")
        for path in dict.fromkeys(path for root in roots for path in _walk_files(root)):
            name = folders.relative_name(path, (results, base, *folders.WORK_DIR_AND_PARENTS, "home"))
            stated = matches_file_setting(name, self.metric["file"])
            file_format = "printed" if stated and self.metric["pattern"] else guess_format(name, stated)
            if file_format:
                with suppress(OSError):
                    status = os.stat(path)
                    if [status.st_size, status.st_mtime_ns] != self.pristine.get(path, [])[:2]:
                        yield _Candidate(path, name, file_format, status)


def _merge_monitors(curves: list[FileCurve]) -> list[FileCurve]:
    """Keep one curve of the monitors of a vectorised environment, with its steps multiplied by their number."""
    groups: dict[object, list[FileCurve]] = {}
    for metric in curves:
        file = patterns.generalize(metric.file) if metric.column.startswith("monitor/") else metric.file
        groups.setdefault((file, metric.column), []).append(metric)
    return [_scale_steps(group[0], len(group)) for group in groups.values()]


def _scale_steps(metric: FileCurve, count: int) -> FileCurve:
    if count == 1:
        return metric
    steps = [step * count for step in metric.curve.steps]
    return metric._replace(curve=metric.curve._replace(steps=steps), estimated=True)


def _walk_files(folder: str) -> Iterator[str]:
    """Yield the regular files below a folder. Reading a pipe would take data away from the program."""
    with suppress(OSError):
        for name in folders.list_folder(folder):
            with suppress(OSError):
                mode = os.lstat(f"{folder}/{name}").st_mode
                if stat.S_ISREG(mode):
                    yield f"{folder}/{name}"
                elif stat.S_ISDIR(mode) and name[0] != "." and not patterns.is_cache(name):
                    yield from _walk_files(f"{folder}/{name}")
