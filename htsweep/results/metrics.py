"""A run's metrics: every curve that its files hold, whatever their paths, each with where it came from."""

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
    tokenize.TokenError,  # from the header of a .npy file
)
STREAMS = ("stdout", "stderr")
Member = tuple[str, int, IO[bytes]]  # a file's name, size and content


class Source(NamedTuple):
    """How one curve was read."""

    file: str  # with a star where several were joined
    column: str
    axis: str
    notes: tuple[str, ...]
    role: str  # "evaluation", "training", "other" where its file marks the training's, or nothing
    single: bool  # whether it has just one value, or may be one evaluation's episodes
    episodic: bool  # whether it may be those
    in_file: bool  # whether it is from the file that the user named, if one was
    over_step: bool  # whether it runs over the step that the user named, if one was


@dataclass
class Metrics:
    sources: list[Source]
    places: list[tuple[int, int]]  # of each source's steps and values, among the arrays
    arrays: list[str]  # as base64, so that only the wanted ones are decoded
    skipped: list[str]

    @classmethod
    def of(cls, curves: Iterable[tuple[Source, Series]] = (), skipped: Iterable[str] = ()) -> Metrics:
        arrays: dict[str, int] = {}

        def place(array: Array) -> int:
            return arrays.setdefault(base64.b64encode(np.asarray(array, "<f8").tobytes()).decode(), len(arrays))

        places = {source: (place(series.steps), place(series.values)) for source, series in curves}
        return cls(list(places), list(places.values()), list(arrays), list(skipped))

    def curve(self, index: int) -> Curve:
        steps, values = self.places[index]
        return _shared(self.arrays[steps]), _decoded(self.arrays[values])


def _decoded(text: str) -> Array:
    return np.frombuffer(base64.b64decode(text), "<f8")


_shared = functools.lru_cache(maxsize=8)(_decoded)  # most runs have the same steps, which are then held once


def of_tarball(tarball: str, wanted: Metric, logs: Mapping[str, str], killed: bool = False) -> Metrics:
    """`logs` are the paths of what the run printed, by the stream's name."""
    try:
        with reading(tarball) as archive:
            members = _of_archive(archive)
            return of_members(map(_with_whole_rows, members) if killed else members, wanted, logs)
    except Unreadable as problem:
        return Metrics.of(skipped=[str(problem)])


def of_files(files: Mapping[str, str], wanted: Metric, logs: Mapping[str, str]) -> Metrics:
    """The same of a run whose files lie unpacked: each one's path, by its name in the tarball."""
    return of_members(_of_paths(files), wanted, logs)


def of_reported(curves: Iterable[LiveCurve], wanted: Metric) -> Metrics:
    """The same of a run that has sent only a digest."""
    run, by_file = _Run(wanted), dict[str, dict[str, Series]]()
    for curve in curves:
        steps, values = np.array(curve["steps"], float), np.array(curve["values"], float)
        by_file.setdefault(curve["file"], {})[curve["column"]] = Series(steps, values, curve["axis"])
    run.logs = [Log([file], own) for file, own in by_file.items()]
    run.printed = {file for file in by_file if wanted.pattern and (file in STREAMS or _is_named(file, wanted))}
    return Metrics.of(run.curves())


def holds_metrics(name: str, size: int, content: IO[bytes], wanted: Metric) -> bool:
    """Whether analysis has a use for a file. JSON, arrays and text mostly hold other things, so those are read."""
    if _is_named(name, wanted) or name in (SEQUELS, RESUMED) or format_of(name) not in ("json", "npz", "npy", "text"):
        return bool(reader_for(name, wanted))
    if format_of(name).startswith("np") and re.search(r"(checkpoint|ckpt|weights)[^/]*$", name):
        return False
    found = of_members([(name, size, content)], wanted, {})
    return bool(found.sources or (found.skipped and format_of(name) == "json"))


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


class _Run:
    """Takes a run's files one by one, and then gives its curves."""

    def __init__(self, wanted: Metric) -> None:
        self.wanted = wanted
        self.logs: list[Log] = []
        self.monitors: dict[str, Sheet] = {}
        self.lists: dict[str, list[list[str]]] = {SEQUELS: [], RESUMED: []}  # the worker's, of files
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
            sheets = reader(content)
        except (*FAULTS, msgspec.DecodeError) as problem:
            self.skipped.append(f"{name}: {problem}")
            return
        self.skipped += [f"{name}: {fault}" for sheet in sheets for fault in sheet.faults]
        if sheets and self.wanted.pattern and (name in STREAMS or _is_named(name, self.wanted)):
            self.printed.add(name)
        if sheets and sheets[0].episodes:
            self.monitors[name] = sheets[0]
        else:
            self.logs.append(self._log([name], sheets))

    def _is_wanted(self, name: str) -> bool:
        if self.wanted.pattern:
            return name in self.printed
        return not self.wanted.file or _is_named(name, self.wanted)

    def _log(self, files: list[str], sheets: list[Sheet]) -> Log:
        step = self.wanted.step if self._is_wanted(files[-1]) else ""
        return Log(files, {k: v for sheet in sheets for k, v in columns.series_of(sheet, files[-1], step).items()})

    def curves(self) -> Iterator[tuple[Source, Series]]:
        whole = []
        for in_file in (True, False):  # what the user named is joined to nothing else
            monitors = {name: sheet for name, sheet in self.monitors.items() if self._is_wanted(name) == in_file}
            own = [log for log in self.logs if self._is_wanted(log.paths[-1]) == in_file]
            own += [self._log(files, [sheet]) for files, sheet in stretches.interleave(monitors)]
            whole += stretches.rejoin(own, self.lists[SEQUELS], self.lists[RESUMED])
        # A folder that holds all the logs says nothing of any, though it may well be called `test`.
        top = paths.shared_start([log.paths[-1].split("/")[:-1] for log in whole]) if len(whole) > 1 else []
        for log in stretches.without_twins(whole):
            yield from self._sourced(log, "/".join(log.paths[-1].split("/")[len(top) :]))

    def _sourced(self, log: Log, place: str) -> Iterator[tuple[Source, Series]]:
        in_file = self._is_wanted(log.paths[-1])
        file, step = paths.pattern(map(paths.shown, log.paths)), self.wanted.step
        roles = vocabulary.roles(log.curves, place)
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
                over_step=not step
                or vocabulary.is_called(series.axis, step)
                or vocabulary.is_called(step, series.axis),
            )
            yield source, series
