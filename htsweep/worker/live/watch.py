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
from ..metrics.formats import format_of, is_stated
from . import rows
from .growing import EVENTS, LINES, Growing
from .tracks import Curve, Tracks

if TYPE_CHECKING:
    from ..spec import MetricSpec

    Reader = Callable[[bytes], Iterator[rows.Row]]

ALLOWANCE = 128 * 1024  # bytes that one poll reads from a growing file
LARGEST_WHOLE = 2 * 1024**2  # size limit for formats that must be read whole
MAX_FILES = 32  # the most recently written files are followed
_GLANCE = 8192


class Found(NamedTuple):
    """The curve of one column of one file."""

    file: str
    column: str
    curve: Curve
    estimated: bool  # whether its steps are estimated, since not all rows were read


class _Candidate(NamedTuple):
    """A file that may hold metrics."""

    path: str
    name: str  # in the run's results
    file_format: str
    status: os.stat_result


class _File:
    """One metric file that is being followed, and its curves so far."""

    def __init__(self, file_format: str, metric: MetricSpec) -> None:
        self.form, self.metric = file_format, metric
        self.stamp: tuple[int, int] | None = None
        self.curves: dict[str, Curve] = {}
        self._begin()

    def _begin(self) -> None:
        self.tracks = Tracks(self.metric["step"])
        self.growing = Growing(EVENTS if self.form == "tensorboard" else LINES)
        self.reader: Reader | None = None

    def look(self, path: str, status: os.stat_result) -> None:
        """Read what is new in the file, and update the curves."""
        stamp = status.st_size, status.st_mtime_ns
        if stamp == self.stamp:
            return
        self.stamp = stamp
        with open(path, "rb") as file:
            if not self.growing.goes_on(file):
                self._begin()
            self.reader = self.reader or self._reader(file)
            if self.reader:
                for skipped, records in self.growing.news(file, status.st_size, ALLOWANCE):
                    self.tracks.add(self.reader(records), len(records), skipped)
            elif self.form in ("json", "npz") and 0 < status.st_size <= LARGEST_WHOLE:
                file.seek(0)
                self._begin()
                parse_whole = rows.json_document if self.form == "json" else rows.numpy_archive
                for table in parse_whole(file.read()):
                    self.tracks.counted[vocabulary.ROW] = 0
                    self.tracks.add(table, status.st_size)
        self.curves = self.tracks.curves()

    def _reader(self, file: IO[bytes]) -> Reader | None:
        """Return the parser for a file of records, or None if it is not one or is still too short to tell."""
        if self.form == "printed":
            return functools.partial(rows.printed, self.metric["name"], self.metric["pattern"])
        if self.form == "tensorboard":
            return rows.events
        file.seek(0)
        start = file.read(_GLANCE)
        if self.form == "jsonl" or (self.form in ("json", "text") and b"}\n{" in start.replace(b"\r", b"")):
            return rows.json_lines
        text = start[: LINES.end(start)].decode("utf-8-sig", "replace")
        if self.form == "csv" and (len(start) == _GLANCE or any(map(csv_lines.has_a_number, csv_lines.split(text)))):
            return rows.Table()
        return rows.Table() if self.form == "text" and csv_lines.is_table(text) else None


class Watch:
    """Follows the metric files of one run.

    Paths are relative to the sandbox. `pristine` describes the files that the run started with, and `logs` are the
    paths of its stdout and stderr.
    """

    def __init__(self, metric: MetricSpec, pristine: folders.Stamps, logs: tuple[str, str]) -> None:
        self.metric, self.pristine, self.logs = metric, pristine, logs
        self.files: dict[str, _File] = {}

    def look(self, cwd: str) -> list[Found]:
        """Return every curve, the most likely main metric first. The most recently written wins a tie."""
        candidates = self._made(os.path.relpath(cwd))
        newest = sorted(candidates, key=lambda candidate: (-candidate.status.st_mtime_ns, candidate.name))[:MAX_FILES]
        self.files = {
            path: self.files.get(path) or _File(file_format, self.metric) for path, _, file_format, _ in newest
        }
        ranked = []
        for path, name, _, status in newest:
            file = self.files[path]
            with suppress(Exception):  # a file may hold anything, or be half written
                file.look(path, status)
            roles = vocabulary.roles(file.curves, name)
            for column, curve in file.curves.items():
                is_counted = curve.axis == vocabulary.ROW or column.startswith("monitor/")
                metric = Found(name, column, curve, is_counted and file.tracks.skipped)
                ranked.append((self._rank(metric, roles[column]), metric))
        return _with_one_monitor([metric for _, metric in sorted(ranked, key=lambda pair: pair[0])])

    def _rank(self, metric: Found, role: str) -> tuple[Any, ...]:
        file, column, curve, _ = metric
        name, is_printed = self.metric["name"], file in ("stdout", "stderr")
        is_named = bool(name) and (vocabulary.is_called(column, name) or vocabulary.is_called(name, column))
        rank = ranking.rank(column, file, column, role, curve.axis, len(curve.steps) == 1)
        is_option = rank.is_single and rank.has_no_steps  # such as a loss weight in a file of options
        return not is_named, not (is_printed or is_stated(file, self.metric["file"])), is_option, rank

    def _made(self, base: str) -> Iterator[_Candidate]:
        """Yield each file that the run wrote and that may hold metrics."""
        if self.metric["pattern"] and not self.metric["file"]:
            for path, name in zip(self.logs, ("stdout", "stderr")):
                yield _Candidate(path, name, "printed", os.stat(path))
        results = folders.real(f"{base}/results")
        roots = (results, base.partition("/")[0], "home")
        for path in dict.fromkeys(path for root in roots for path in _files(root)):
            name = folders.name_below(path, (results, base, *folders.WORK_AND_ABOVE, "home"))
            stated = is_stated(name, self.metric["file"])
            file_format = "printed" if stated and self.metric["pattern"] else format_of(name, stated)
            if file_format:
                with suppress(OSError):
                    status = os.stat(path)
                    if [status.st_size, status.st_mtime_ns] != self.pristine.get(path, [])[:2]:
                        yield _Candidate(path, name, file_format, status)


def _with_one_monitor(curves: list[Found]) -> list[Found]:
    """Keep one curve of the monitors of a vectorised environment, with its steps multiplied by their number."""
    groups: dict[object, list[Found]] = {}
    for metric in curves:
        file = patterns.general(metric.file) if metric.column.startswith("monitor/") else metric.file
        groups.setdefault((file, metric.column), []).append(metric)
    return [_for_all(group[0], len(group)) for group in groups.values()]


def _for_all(metric: Found, count: int) -> Found:
    if count == 1:
        return metric
    steps = [step * count for step in metric.curve.steps]
    return metric._replace(curve=metric.curve._replace(steps=steps), estimated=True)


def _files(folder: str) -> Iterator[str]:
    """Yield the regular files below a folder. Reading a pipe would take data away from the program."""
    with suppress(OSError):
        for name in folders.entries(folder):
            with suppress(OSError):
                mode = os.lstat(f"{folder}/{name}").st_mode
                if stat.S_ISREG(mode):
                    yield f"{folder}/{name}"
                elif stat.S_ISDIR(mode) and name[0] != "." and not patterns.is_cache(name):
                    yield from _files(f"{folder}/{name}")
