"""Load all the curves in a run's files, and record where each came from."""

from __future__ import annotations

import base64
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
from dataclasses import dataclass
from typing import IO, NamedTuple

import msgspec
import numpy as np

from htsweep.config.metric import Metric
from htsweep.results import columns, paths, readers, stretches
from htsweep.results.curves import Array, Curve, Series
from htsweep.results.metric_files import printed
from htsweep.results.sheets import MAX_BYTES, Sheet
from htsweep.results.stretches import Log
from htsweep.store.unpacking import Unreadable, reading
from htsweep.worker.metrics import vocabulary
from htsweep.worker.metrics.endings import GLANCE, half_a_row
from htsweep.worker.metrics.formats import format_of, is_stated
from htsweep.worker.spec import LiveCurve
from htsweep.worker.stretches import RESUMED, SEQUELS

FAULTS = (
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
Member = tuple[str, int, IO[bytes]]  # a file's name, size and content


class Source(NamedTuple):
    """Where one curve came from, and how it was read."""

    file: str  # with a star where the names of joined files differ
    column: str
    axis: str
    notes: tuple[str, ...]
    role: str  # "evaluation", "training", "other" (unmarked, in a file with both of those) or ""
    single: bool  # whether it has one value, or may be the episodes of one evaluation
    episodic: bool  # whether it may be the episodes of one evaluation
    in_file: bool  # whether it is from the file that the user named; true if none was named
    over_step: bool  # whether its axis is the step that the user named; true if none was named


@dataclass
class Metrics:
    """All the curves of one run, in the form in which they are cached."""

    sources: list[Source]
    places: list[tuple[int, int]]  # the indexes in `arrays` of each source's steps and values
    arrays: list[str]  # as base64, so that only the wanted ones are decoded
    skipped: list[str]  # a message for each file, or part of one, that could not be read

    @classmethod
    def of(cls, curves: Iterable[tuple[Source, Series]] = (), skipped: Iterable[str] = ()) -> Metrics:
        arrays: dict[str, int] = {}

        def store(array: Array) -> int:
            return arrays.setdefault(base64.b64encode(np.asarray(array, "<f8").tobytes()).decode(), len(arrays))

        places = {source: (store(series.steps), store(series.values)) for source, series in curves}
        return cls(list(places), list(places.values()), list(arrays), list(skipped))

    def curve(self, index: int) -> Curve:
        steps, values = self.places[index]
        return _shared(self.arrays[steps]), _decoded(self.arrays[values])


def _decoded(text: str) -> Array:
    return np.frombuffer(base64.b64decode(text), "<f8")


_shared = functools.lru_cache(maxsize=8)(_decoded)  # most runs have the same steps, so keep one copy


def of_tarball(tarball: str, wanted: Metric, logs: Mapping[str, str], killed: bool = False) -> Metrics:
    """Load a run's metrics from its tarball. `logs` maps stdout and stderr to their paths."""
    try:
        with reading(tarball) as archive:
            members = _of_archive(archive)
            return of_members(map(_with_whole_rows, members) if killed else members, wanted, logs)
    except Unreadable as error:
        return Metrics.of(skipped=[str(error)])


def of_files(files: Mapping[str, str], wanted: Metric, logs: Mapping[str, str]) -> Metrics:
    """Load a run's metrics from unpacked files. `files` maps each name in the tarball to a path."""
    return of_members(_of_paths(files), wanted, logs)


def of_reported(curves: Iterable[LiveCurve], wanted: Metric) -> Metrics:
    """Load a run's metrics from the curves in its progress report."""
    run = _Run(wanted)
    by_file: dict[str, dict[str, Series]] = {}
    for curve in curves:
        steps, values = np.array(curve["steps"], float), np.array(curve["values"], float)
        by_file.setdefault(curve["file"], {})[curve["column"]] = Series(steps, values, curve["axis"])
    run.logs = [Log([file], series) for file, series in by_file.items()]
    run.printed = {file for file in by_file if wanted.pattern and (file in STREAMS or _is_named(file, wanted))}
    return Metrics.of(run.curves())


def holds_metrics(name: str, size: int, content: IO[bytes], wanted: Metric) -> bool:
    """Return whether analysis needs a file. JSON, arrays and text often hold other data, so they are read."""
    if _is_named(name, wanted) or name in (SEQUELS, RESUMED) or format_of(name) not in ("json", "npz", "npy", "text"):
        return bool(reader_for(name, wanted))
    if format_of(name).startswith("np") and re.search(r"(checkpoint|ckpt|weights)[^/]*$", name):
        return False
    loaded = of_members([(name, size, content)], wanted, {})
    return bool(loaded.sources or (loaded.skipped and format_of(name) == "json"))


def _of_archive(archive: tarfile.TarFile) -> Iterator[Member]:
    for member in archive:
        if member.isfile() and (content := archive.extractfile(member)):
            yield member.name.removeprefix("./").removeprefix("results/"), member.size, content


def _with_whole_rows(member: Member) -> Member:
    name, size, content = member
    if format_of(name) != "csv" or size > MAX_BYTES:
        return member
    data = content.read()
    return name, size, io.BytesIO(data[: size - half_a_row("csv", data[:GLANCE], data[-GLANCE:], killed=True)])


def _of_paths(files: Mapping[str, str]) -> Iterator[Member]:
    for name, path in files.items():
        if os.path.isfile(path):
            with open(path, "rb") as content:
                yield name, os.path.getsize(path), content


def of_members(members: Iterable[Member], wanted: Metric, logs: Mapping[str, str]) -> Metrics:
    """Load a run's metrics from open files."""
    run = _Run(wanted)
    with np.errstate(all="ignore"):  # infinite values are data
        for member in members:
            run.read(*member, reader_for(member[0], wanted))
        for member in _of_paths(logs) if wanted.pattern and not wanted.file else ():
            if not run.printed:
                run.read(*member, _by_pattern(wanted))
        return Metrics.of(run.curves(), run.skipped)


def _is_named(name: str, wanted: Metric) -> bool:
    return is_stated(paths.original(name), wanted.file)


def _by_pattern(wanted: Metric) -> readers.Reader:
    return functools.partial(printed.read, name=wanted.name, pattern=wanted.pattern)


def reader_for(name: str, wanted: Metric) -> readers.Reader | None:
    named = _is_named(name, wanted)
    return _by_pattern(wanted) if named and wanted.pattern else readers.reader_for(name, named)


def _is_same_axis(axis: str, step: str) -> bool:
    return vocabulary.is_called(axis, step) or vocabulary.is_called(step, axis)


class _Run:
    """Reads a run's files one by one, and then joins their curves."""

    def __init__(self, wanted: Metric) -> None:
        self.wanted = wanted
        self.logs: list[Log] = []
        self.monitors: dict[str, Sheet] = {}
        self.lists: dict[str, list[list[str]]] = {SEQUELS: [], RESUMED: []}  # the worker's lists of segments
        self.printed: set[str] = set()  # the files in which the user's pattern matched
        self.skipped: list[str] = []

    def read(self, name: str, size: int, content: IO[bytes], reader: readers.Reader | None) -> None:
        if reader is None:
            return
        try:
            if size > MAX_BYTES and reader not in readers.BOUNDED:
                raise ValueError(f"over the limit of {MAX_BYTES >> 20} MB")
            if name in self.lists:
                self.lists[name] = msgspec.json.decode(content.read(), type=list[list[str]])
                return
            tables = reader(content)
        except (*FAULTS, msgspec.DecodeError) as error:
            self.skipped.append(f"{name}: {error}")
            return
        self.skipped += [f"{name}: {reason}" for table in tables for reason in table.faults]
        if tables and self.wanted.pattern and (name in STREAMS or _is_named(name, self.wanted)):
            self.printed.add(name)
        if tables and tables[0].episodes:
            self.monitors[name] = tables[0]
        else:
            self.logs.append(self._log([name], tables))

    def _is_wanted(self, name: str) -> bool:
        if self.wanted.pattern:
            return name in self.printed
        return not self.wanted.file or _is_named(name, self.wanted)

    def _log(self, files: list[str], tables: list[Sheet]) -> Log:
        step = self.wanted.step if self._is_wanted(files[-1]) else ""
        return Log(
            files,
            {name: series for table in tables for name, series in columns.series_of(table, files[-1], step).items()},
        )

    def curves(self) -> Iterator[tuple[Source, Series]]:
        joined = []
        for in_file in (True, False):  # files that the user named are not joined to other files
            monitors = {name: table for name, table in self.monitors.items() if self._is_wanted(name) == in_file}
            logs = [log for log in self.logs if self._is_wanted(log.paths[-1]) == in_file]
            logs += [self._log(files, [table]) for files, table in stretches.interleave(monitors)]
            joined += stretches.rejoin(logs, self.lists[SEQUELS], self.lists[RESUMED])
        # A folder that holds all the logs gives none of them a role, even if it is called `test`.
        shared_folders = (
            paths.shared_start([log.paths[-1].split("/")[:-1] for log in joined]) if len(joined) > 1 else []
        )
        for log in stretches.without_twins(joined):
            yield from self._sourced(log, "/".join(log.paths[-1].split("/")[len(shared_folders) :]))

    def _sourced(self, log: Log, role_path: str) -> Iterator[tuple[Source, Series]]:
        in_file = self._is_wanted(log.paths[-1])
        file, step = paths.pattern(map(paths.shown, log.paths)), self.wanted.step
        roles = vocabulary.roles(log.curves, role_path)
        for name, series in log.curves.items():
            if self.printed and not in_file and name == self.wanted.name:
                continue
            source = Source(
                file=file,
                column=name,
                axis=series.axis,
                notes=series.notes,
                role=roles[name],
                single=series.episodic or len(series.steps) == 1,
                episodic=series.episodic,
                in_file=in_file,
                over_step=not step or _is_same_axis(series.axis, step),
            )
            yield source, series
