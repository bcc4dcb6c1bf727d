"""A run's metrics: all that its tarball holds, whatever the paths. They are cached, so a tarball is opened once."""

from __future__ import annotations

import base64
import csv
import functools
import hashlib
import importlib.util
import json
import os
import posixpath
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from htsweep.results import readers, stretches
from htsweep.results.curves import MAX_BYTES, Curve, Curves, joined
from htsweep.store import records
from htsweep.store.unpacking import Unreadable, reading
from htsweep.worker.stretches import SEQUELS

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
)
_PREFERRED = (
    r"^return$",
    r"(aggregated|overall)\.(pc_success|avg_sum_reward)$",
    r"(eval|test|val).*(return|reward|success|acc|score)",
    r"return|reward|rew_mean",
    r"success|acc|score",
    r"(eval|test|val).*(loss|error)",
    r"loss|error",
)
_NO_HEADLINE = r"std|len(gth)?s?\b|time|min\b|max\b"
_LOWER_IS_BETTER = r"loss|error|perplexity|regret|cost|\b(r?mse|mae|nll|ppl|wer)\b"


@dataclass
class Metrics:
    packed: dict[str, str]  # each curve as base64, so that only the wanted one is decoded
    skipped: list[str]

    def curve(self, name: str) -> Curve | None:
        if name not in self.packed:
            return None
        steps, values = np.frombuffer(base64.b64decode(self.packed[name]), "<f8").reshape(2, -1)
        return steps, values


@dataclass
class _Cached(Metrics):
    stamp: list[Any]  # of the readers, and of the files that they read


def guess(names: Iterable[str]) -> str | None:
    """The likeliest headline metric, of names that come most common first."""
    names = list(names)
    own_first = sorted(names, key=lambda name: name.startswith("node_"))
    sound = [name for name in own_first if not re.search(_NO_HEADLINE, name, re.I)]
    for pattern in _PREFERRED:
        for name in sound:
            if re.search(pattern, name, re.I):
                return name
    candidates = sound or names
    return candidates[0] if candidates else None


def lower_is_better(name: str) -> bool:
    return bool(re.search(_LOWER_IS_BETTER, name.replace("_", " "), re.I))


def of_files(files: dict[str, Curves], skipped: list[str]) -> Metrics:
    """A name that several files use gets, in front, the part of the path in which they differ."""
    curves = _by_place(files, skipped)
    places: dict[str, list[str]] = {}
    for name, place in curves:
        places.setdefault(name, []).append(place)
    packed = {}
    for (name, place), curve in curves.items():
        shared = set.intersection(*(set(other.split("/")) for other in places[name]))
        telling = [part for part in place.split("/") if part not in shared]
        packed["/".join([*telling, name])] = base64.b64encode(np.array(curve, "<f8").tobytes()).decode()
    return Metrics(packed, skipped)


def _by_place(files: dict[str, Curves], skipped: list[str]) -> dict[tuple[str, str], Curve]:
    """Each curve, by its name and by the file or folder that it is from."""
    found: dict[tuple[str, str], Curve] = {}
    for path, curves in sorted(files.items()):
        is_monitor = "monitor/return" in curves
        # A restarted TensorBoard writer, or a vector of monitors, spreads one curve over several files of a folder.
        spread = is_monitor or "tfevents" in path
        place = posixpath.dirname(path) if spread else posixpath.splitext(path)[0]
        if is_monitor and ("monitor/return", place) in found:
            skipped.append(f"{path}: only the first monitor file of a folder is used")
        for name, curve in curves.items():
            if not len(curve[0]):
                continue
            if (name, place) not in found:
                found[name, place] = curve
            elif not is_monitor:
                found[name, place] = joined(found[name, place], curve)
    return found


Member = tuple[str, int, IO[bytes]]  # a file's name, size and content


def _of_archive(archive: tarfile.TarFile) -> Iterator[Member]:
    for member in archive:
        if member.isfile() and (content := archive.extractfile(member)):
            yield member.name.removeprefix("./").removeprefix("results/"), member.size, content


def _of_paths(paths: Mapping[str, str]) -> Iterator[Member]:
    for name, path in paths.items():
        with open(path, "rb") as content:
            yield name, os.path.getsize(path), content


def _read(members: Iterable[Member]) -> Metrics:
    files: dict[str, Curves] = {}
    sequels: list[list[str]] = []
    skipped: list[str] = []
    for name, size, content in members:
        if not (reader := readers.reader_for(name)):
            continue
        if size > MAX_BYTES:
            skipped.append(f"{name}: over the limit of {MAX_BYTES >> 20} MB")
            continue
        data = content.read()
        try:
            if name == SEQUELS:
                sequels = json.loads(data)
            else:
                files[name] = reader(data)
        except FAULTS as problem:
            skipped.append(f"{name}: {problem}")
    return of_files(stretches.rejoin(files, sequels, skipped), skipped)


def load(tarball: str, cache: Path | None) -> Metrics:
    def read() -> Metrics:
        try:
            with reading(tarball) as archive:
                return _read(_of_archive(archive))
        except Unreadable as problem:
            return Metrics({}, [str(problem)])

    return _cached(read, [tarball], cache)


def load_files(paths: Mapping[str, str], cache: Path | None) -> Metrics:
    """The same of a run whose files lie unpacked: each one's path, by its name in the tarball."""
    readable = {name: path for name, path in paths.items() if readers.reader_for(name)}
    return _cached(lambda: _read(_of_paths(readable)), readable.values(), cache)


def _cached(read: Callable[[], Metrics], paths: Iterable[str], cache: Path | None) -> Metrics:
    if cache is None:
        return read()
    stamp = [_readers_version(), *([status.st_size, status.st_mtime_ns] for status in map(os.stat, paths))]
    known = records.read_cache(cache, _Cached)
    if known and known.stamp == stamp:
        return known
    metrics = read()
    with suppress(OSError):  # one file for each run, so no fsync: half a cache reads as none
        cache.parent.mkdir(parents=True, exist_ok=True)
        cache.write_text(records.text(_Cached(metrics.packed, metrics.skipped, stamp)))
    return metrics


@functools.cache
def _readers_version() -> str:
    """It changes with any of the code that could read a file, so that nobody has to remember to change it."""
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
    optional = "+tensorboard" if importlib.util.find_spec("tensorboard") else ""
    return hashlib.sha256(sources).hexdigest()[:16] + optional
