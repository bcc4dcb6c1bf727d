"""Finding a run's metric files, following each, and ranking their curves."""

from __future__ import annotations

import functools
import os
import stat
from contextlib import suppress

from .. import folders, patterns
from ..metrics import csv_lines, ranking, vocabulary
from ..metrics.formats import format_of, is_stated
from ..tuples import NamedTuple
from . import rows
from .growing import EVENTS, LINES, Growing
from .tracks import Curve, Tracks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import IO, Any

    from ..spec import MetricSpec

    Reader = Callable[[bytes], Iterator[rows.Row]]

ALLOWANCE = 128 * 1024  # bytes that a look reads of a growing file
LARGEST_WHOLE = 2 * 1024**2  # of a file that can only be read whole
MAX_FILES = 32  # the last written
_GLANCE = 8192


class Found(NamedTuple):
    file: str
    column: str
    curve: Curve
    estimated: bool  # whether its steps are counts of rows that were not all read


class _File:
    def __init__(self, form: str, metric: MetricSpec) -> None:
        self.form, self.metric = form, metric
        self.stamp: tuple[int, int] | None = None
        self.curves: dict[str, Curve] = {}
        self._begin()

    def _begin(self) -> None:
        self.tracks, self.growing = (
            Tracks(self.metric["step"]),
            Growing(EVENTS if self.form == "tensorboard" else LINES),
        )
        self.reader: Reader | None = None

    def look(self, path: str, status: os.stat_result) -> None:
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
                whole = rows.json_document if self.form == "json" else rows.numpy_archive
                for table in whole(file.read()):
                    self.tracks.counted[vocabulary.ROW] = 0
                    self.tracks.add(table, status.st_size)
        self.curves = self.tracks.curves()

    def _reader(self, file: IO[bytes]) -> Reader | None:
        """For a file of records, once enough of it is there to tell."""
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
    """Paths are relative to the sandbox. `pristine` is what the run was given, and `logs` are its streams."""

    def __init__(self, metric: MetricSpec, pristine: folders.Stamps, logs: tuple[str, str]) -> None:
        self.metric, self.pristine, self.logs = metric, pristine, logs
        self.files: dict[str, _File] = {}

    def look(self, cwd: str) -> list[Found]:
        """Every curve, the likeliest to be the main one first. Of those that rank alike, the last written is."""
        made = sorted(self._made(os.path.relpath(cwd)), key=lambda one: (-one[3].st_mtime_ns, one[1]))[:MAX_FILES]
        self.files = {path: self.files.get(path) or _File(form, self.metric) for path, _, form, _ in made}
        ranked = []
        for path, name, _, status in made:
            file = self.files[path]
            with suppress(Exception):  # a file may hold anything, or be half written
                file.look(path, status)
            roles = vocabulary.roles(file.curves, name)
            for column, curve in file.curves.items():
                is_counted = curve.axis == vocabulary.ROW or column.startswith("monitor/")
                found = Found(name, column, curve, is_counted and file.tracks.skipped)
                ranked.append((self._rank(found, roles[column]), found))
        return _with_one_monitor([found for _, found in sorted(ranked, key=lambda pair: pair[0])])

    def _rank(self, found: Found, role: str) -> tuple[Any, ...]:
        file, column, curve, _ = found
        name, is_printed = self.metric["name"], file in ("stdout", "stderr")
        is_named = bool(name) and (vocabulary.is_called(column, name) or vocabulary.is_called(name, column))
        rank = ranking.rank(column, file, column, role, curve.axis, len(curve.steps) == 1)
        is_a_setting = rank.is_single and rank.has_no_steps  # such as a loss weight in a file of options
        return not is_named, not (is_printed or is_stated(file, self.metric["file"])), is_a_setting, rank

    def _made(self, base: str) -> Iterator[tuple[str, str, str, os.stat_result]]:
        """Each file that may hold metrics: its path, the name that it will have at home, its format and its status."""
        if self.metric["pattern"] and not self.metric["file"]:
            yield from ((path, name, "printed", os.stat(path)) for path, name in zip(self.logs, ("stdout", "stderr")))
        results = folders.real(f"{base}/results")
        tops = (results, base.partition("/")[0], "home")
        for path in dict.fromkeys(path for top in tops for path in _files(top)):
            name = folders.name_below(path, (results, base, *folders.WORK_AND_ABOVE, "home"))
            stated = is_stated(name, self.metric["file"])
            form = "printed" if stated and self.metric["pattern"] else format_of(name, stated)
            if form:
                with suppress(OSError):
                    status = os.stat(path)
                    if [status.st_size, status.st_mtime_ns] != self.pristine.get(path, [])[:2]:
                        yield path, name, form, status


def _with_one_monitor(curves: list[Found]) -> list[Found]:
    """Each environment of a vector lists its own episodes. One stands for all, and its steps for its share of them."""
    families: dict[object, list[Found]] = {}
    for found in curves:
        file = patterns.general(found.file) if found.column.startswith("monitor/") else found.file
        families.setdefault((file, found.column), []).append(found)
    return [_for_all(family[0], len(family)) for family in families.values()]


def _for_all(found: Found, count: int) -> Found:
    if count == 1:
        return found
    steps = [step * count for step in found.curve.steps]
    return found._replace(curve=found.curve._replace(steps=steps), estimated=True)


def _files(folder: str) -> Iterator[str]:
    """Plain files alone, since reading a pipe would take from the program."""
    with suppress(OSError):
        for name in folders.entries(folder):
            with suppress(OSError):
                mode = os.lstat(f"{folder}/{name}").st_mode
                if stat.S_ISREG(mode):
                    yield f"{folder}/{name}"
                elif stat.S_ISDIR(mode) and name[0] != "." and not patterns.is_cache(name):
                    yield from _files(f"{folder}/{name}")
