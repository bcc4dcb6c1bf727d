"""Find a run's metric files, keep a downsampled curve of each metric, and rank the curves."""

from __future__ import annotations

import functools
import itertools
import math
import os
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import IO, TYPE_CHECKING, Any, NamedTuple

from .. import file_patterns, filesystem
from ..metrics import name_heuristics, parse_text
from ..metrics.file_formats import guess_format, matches_file_setting
from ..metrics.name_heuristics import ROW, counter_rank
from . import read_new_rows
from .read_new_rows import EVENTS, LINES, FileTail, parse_json_document, parse_npz

if TYPE_CHECKING:
    from ..spec import MetricSpec
    from .read_new_rows import Row

    Reader = Callable[[bytes], Iterator[Row]]


DOWNSAMPLED_POINTS = 100  # a curve is downsampled to this many points
RECENT_POINTS = 100  # recent points that are also kept, so that the last evaluation has all its episodes
MAX_METRICS = 200
_MONITOR_STEP = "timesteps"
BYTES_PER_POLL = 128 * 1024  # bytes that one poll reads from a growing file
MAX_WHOLE_FILE = 2 * 1024**2  # size limit for formats that must be read whole
MAX_FILES = 32  # the most recently written files are followed
_SNIFF_BYTES = 8192


class _LoggedPoint(NamedTuple):
    counters: dict[str, float]  # includes the row number
    value: float


class SampledCurve(NamedTuple):
    axis: str
    steps: list[float]
    values: list[float]


def downsample(positions: Sequence[float], count: int) -> list[int]:
    """Return the indexes of at most `count` evenly spread positions, including the first and the last."""
    if len(positions) <= count:
        return list(range(len(positions)))
    width = (positions[-1] - positions[0]) / (count - 1) or 1
    bins = {math.ceil((position - positions[0]) / width - 1e-9): index for index, position in enumerate(positions)}
    return list(bins.values())


class _CurveCollector:
    """Collects the points of each metric in one file. `step` is the step column that the user named, if any."""

    def __init__(self, step: str) -> None:
        self.step = step
        self.points: dict[str, list[_LoggedPoint]] = {}
        self.counted_steps = {ROW: 0.0, _MONITOR_STEP: 0.0}  # steps that are counted here, since no column holds them
        self.has_skipped_rows = False  # whether rows were skipped, which makes the counted steps estimates
        self._per_byte = dict(self.counted_steps)
        self._is_counter_cache: dict[str, bool] = {}

    def add(self, rows: Iterable[Row], size: int, skipped: int = 0) -> None:
        """Add rows that take `size` bytes of the file, and that follow `skipped` unread bytes."""
        self.has_skipped_rows |= bool(skipped)
        for name in self.counted_steps:
            self.counted_steps[name] += round(skipped * self._per_byte[name])
        before = dict(self.counted_steps)
        for row in rows:
            self._add_row(self._extract_numbers(row))
            self.counted_steps[ROW] += 1
        self._per_byte = {name: (self.counted_steps[name] - before[name]) / size for name in before}

    def _extract_numbers(self, row: Row) -> dict[str, float]:
        """Return a row's numbers, renamed by its text cells: a metric's name, or a role such as `val`."""
        numbers = {name: cell for name, cell in row.items() if isinstance(cell, (int, float))}
        if {"r", "l", "t"} <= numbers.keys():
            self.counted_steps[_MONITOR_STEP] += numbers["l"]
            episode = {f"monitor/{name}": numbers[short] for short, name in parse_text.MONITOR_COLUMNS.items()}
            return {_MONITOR_STEP: self.counted_steps[_MONITOR_STEP], **episode}
        for column, word in row.items():
            if not isinstance(word, str):
                continue
            if name_heuristics.is_metric_name_column(column) and "value" in numbers:
                numbers[word] = numbers.pop("value")
            elif len(name_heuristics.split_words(word)) <= 2 and name_heuristics.guess_role(word):
                numbers = {name if self._is_counter(name) else f"{word}/{name}": numbers[name] for name in numbers}
        return numbers

    def _is_counter(self, name: str) -> bool:
        if name not in self._is_counter_cache:
            self._is_counter_cache[name] = bool(counter_rank(name)) or self._is_user_step(name)
        return self._is_counter_cache[name]

    def _is_user_step(self, name: str) -> bool:
        return bool(self.step) and name_heuristics.name_matches(name, self.step)

    def _add_row(self, numbers: dict[str, float]) -> None:
        counters = {ROW: self.counted_steps[ROW]}
        for name, number in numbers.items():
            if self._is_counter(name):
                counters[name] = number
            elif name in self.points or len(self.points) < MAX_METRICS:
                points = self.points.setdefault(name, [])
                points.append(_LoggedPoint(counters, number))
                if len(points) > 4 * DOWNSAMPLED_POINTS + RECENT_POINTS:
                    kept = downsample([point.counters[ROW] for point in points[:-RECENT_POINTS]], DOWNSAMPLED_POINTS)
                    points[:-RECENT_POINTS] = map(points.__getitem__, kept)

    def build_curves(self) -> dict[str, SampledCurve]:
        return {name: self._build_curve(self.points[name]) for name in self.points if name != parse_text.INDEX_COLUMN}

    def _build_curve(self, points: list[_LoggedPoint]) -> SampledCurve:
        names = points[len(points) // 2].counters
        ranked = sorted(names, key=lambda name: (not self._is_user_step(name), counter_rank(name) or (99,)))
        with_counter = {}
        for name in ranked:
            usable = [point for point in points if math.isfinite(point.counters.get(name, math.nan))]
            if usable:
                with_counter[name] = usable
        axis = _choose_axis({name: [point.counters[name] for point in usable] for name, usable in with_counter.items()})
        steps: list[float] = []
        values: list[float] = []
        for step, at_step in itertools.groupby(with_counter[axis], lambda point: point.counters[axis]):
            while steps and steps[-1] >= step:  # steps are logged again, as after a restart
                del steps[-1], values[-1]
            logged = [point.value for point in at_step]
            steps.append(step)
            values.append(sum(logged) / len(logged))
        return SampledCurve(axis, steps, values)


def _choose_axis(counters: dict[str, list[float]]) -> str:
    """Choose the most likely counter that never falls, or else one that seldom falls, or else the row number."""
    moves = {name: [new - old for old, new in zip(steps, steps[1:]) if new != old] for name, steps in counters.items()}
    falls = {name: sum(move < 0 for move in changes) for name, changes in moves.items()}
    moving = [name for name in counters if moves[name] and name != ROW]
    rising = [name for name in moving if not falls[name]]
    restarting = [name for name in moving if 3 * falls[name] <= len(moves[name])]
    return (rising or restarting or ([ROW] if moving else list(counters)))[0]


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
        self.collector = _CurveCollector(self.metric["step"])
        self.tail = FileTail(EVENTS if self.file_format == "tensorboard" else LINES)
        self.reader: Reader | None = None

    def poll(self, path: str, status: os.stat_result) -> None:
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
                parse_whole = parse_json_document if self.file_format == "json" else parse_npz
                for table in parse_whole(file.read()):
                    self.collector.counted_steps[ROW] = 0
                    self.collector.add(table, status.st_size)
        self.curves = self.collector.build_curves()

    def _choose_parser(self, file: IO[bytes]) -> Reader | None:
        """Return the parser for a file of records, or None if it is not one or is still too short to tell."""
        if self.file_format == "printed":
            return functools.partial(read_new_rows.parse_printed, self.metric["name"], self.metric["pattern"])
        if self.file_format == "tensorboard":
            return read_new_rows.parse_events
        file.seek(0)
        start = file.read(_SNIFF_BYTES)
        has_json_lines = b"}\n{" in start.replace(b"\r", b"")
        if self.file_format == "jsonl" or (self.file_format in ("json", "text") and has_json_lines):
            return read_new_rows.parse_json_lines
        text = start[: LINES.find_end(start)].decode("utf-8-sig", "replace")
        if self.file_format == "csv":
            is_table = len(start) == _SNIFF_BYTES or any(map(parse_text.has_number, parse_text.split_csv(text)))
        else:
            is_table = self.file_format == "text" and parse_text.looks_like_table(text)
        return read_new_rows.CsvParser() if is_table else None


class MetricWatcher:
    """Follows the metric files of one run.

    Paths are relative to the sandbox. `initial_stamps` describes the files that the run started with, and `logs` are
    the paths of its stdout and stderr.
    """

    def __init__(self, metric: MetricSpec, initial_stamps: filesystem.FileStamps, logs: tuple[str, str]) -> None:
        self.metric, self.initial_stamps, self.logs = metric, initial_stamps, logs
        self.files: dict[str, _WatchedFile] = {}

    def poll(self, cwd: str) -> list[FileCurve]:
        """Return every curve, the most likely main metric first. The most recently written wins a tie."""
        candidates = self._find_candidates(os.path.relpath(cwd))
        newest = sorted(candidates, key=lambda candidate: (-candidate.status.st_mtime_ns, candidate.name))[:MAX_FILES]
        formats = {candidate.path: candidate.file_format for candidate in newest}
        self.files = {path: self.files.get(path) or _WatchedFile(formats[path], self.metric) for path in formats}
        ranked = []
        for path, name, _, status in newest:
            file = self.files[path]
            with suppress(Exception):  # a file may hold anything, or be half written
                file.poll(path, status)
            roles = name_heuristics.guess_roles(file.curves, name)
            for column, curve in file.curves.items():
                is_counted = curve.axis == ROW or column.startswith("monitor/")
                metric = FileCurve(name, column, curve, is_counted and file.collector.has_skipped_rows)
                ranked.append((self._rank(metric, roles[column]), metric))
        return _merge_monitors([metric for _, metric in sorted(ranked, key=lambda pair: pair[0])])

    def _rank(self, metric: FileCurve, role: str) -> tuple[Any, ...]:
        file, column, curve, _ = metric
        name, is_printed = self.metric["name"], file in ("stdout", "stderr")
        is_named = bool(name) and name_heuristics.either_matches(column, name)
        rank = name_heuristics.rank_metric(column, file, column, role, curve.axis, len(curve.steps) == 1)
        is_option = rank.is_single and rank.has_no_steps  # such as a loss weight in a file of options
        return not is_named, not (is_printed or matches_file_setting(file, self.metric["file"])), is_option, rank

    def _find_candidates(self, base: str) -> Iterator[_Candidate]:
        """Yield each file that the run wrote and that may hold metrics."""
        if self.metric["pattern"] and not self.metric["file"]:
            for path, name in zip(self.logs, ("stdout", "stderr")):
                yield _Candidate(path, name, "printed", os.stat(path))
        results = filesystem.resolve_path(f"{base}/results")
        roots = (results, base.partition("/")[0], "home")
        for path in dict.fromkeys(path for root in roots for path in _walk_files(root)):
            name = filesystem.relative_name(path, (results, base, *filesystem.WORK_DIR_AND_PARENTS, "home"))
            is_named = matches_file_setting(name, self.metric["file"])
            file_format = "printed" if is_named and self.metric["pattern"] else guess_format(name, is_named)
            if file_format:
                with suppress(OSError):
                    status = os.stat(path)
                    if [status.st_size, status.st_mtime_ns] != self.initial_stamps.get(path, [])[:2]:
                        yield _Candidate(path, name, file_format, status)


def _merge_monitors(curves: list[FileCurve]) -> list[FileCurve]:
    """Keep one curve of the monitors of a vectorised environment, with its steps multiplied by their number."""
    groups: dict[object, list[FileCurve]] = {}
    for metric in curves:
        file = file_patterns.generalize(metric.file) if metric.column.startswith("monitor/") else metric.file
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
        for name in filesystem.list_folder(folder):
            with suppress(OSError):
                mode = os.lstat(f"{folder}/{name}").st_mode
                if stat.S_ISREG(mode):
                    yield f"{folder}/{name}"
                elif stat.S_ISDIR(mode) and name[0] != "." and not file_patterns.is_cache(name):
                    yield from _walk_files(f"{folder}/{name}")
