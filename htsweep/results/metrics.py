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
from typing import IO

import numpy as np

from htsweep.files import FORMAT, read_cache
from htsweep.results import readers, stretches
from htsweep.results.readers import Curve, Curves
from htsweep.results.tarball import Unreadable, reading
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


@dataclass
class Metrics:
    packed: dict[str, str]  # each curve as base64, so that only the wanted one is decoded
    skipped: list[str]

    def curve(self, name: str) -> Curve | None:
        if name not in self.packed:
            return None
        steps, values = np.frombuffer(base64.b64decode(self.packed[name]), "<f8").reshape(2, -1)
        return steps, values


def guess(names: Iterable[str]) -> str | None:
    """The likeliest headline metric, of names that come most common first."""
    names = list(names)
    sound = [
        name
        for name in sorted(names, key=lambda name: name.startswith("node_"))
        if not re.search(r"std|len(gth)?s?\b|time|min\b|max\b", name, re.I)
    ]
    found = (name for pattern in _PREFERRED for name in sound if re.search(pattern, name, re.I))
    return next(found, next(iter(sound or names), None))


def lower_is_better(name: str) -> bool:
    return bool(
        re.search(r"loss|error|perplexity|regret|cost|\b(r?mse|mae|nll|ppl|wer)\b", name.replace("_", " "), re.I)
    )


def of_files(files: dict[str, Curves], skipped: list[str]) -> Metrics:
    """A name that several files use gets, in front, the part of the path in which they differ."""
    owners: dict[tuple[str, str], Curve] = {}
    for path, curves in sorted(files.items()):
        # A restarted TensorBoard writer, or a vector of monitors, spreads one curve over several files of a folder.
        spread = "tfevents" in path or "monitor/return" in curves
        for name, curve in curves.items():
            place = (name, posixpath.dirname(path) if spread else posixpath.splitext(path)[0])
            if place in owners and "monitor/return" in curves:
                skipped += [f"{path}: only the first monitor file of a folder is used"] * (name == "monitor/return")
            elif len(curve[0]):
                owners[place] = readers.joined(owners[place], curve) if place in owners else curve
    places: dict[str, list[str]] = {}
    for name, place_name in owners:
        places.setdefault(name, []).append(place_name)
    packed = {}
    for (name, place_name), curve in owners.items():
        shared = set.intersection(*(set(other.split("/")) for other in places[name]))
        full = "/".join([*(part for part in place_name.split("/") if part not in shared), name])
        packed[full] = base64.b64encode(np.array(curve, "<f8").tobytes()).decode()
    return Metrics(packed, skipped)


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
    files, sequels, skipped = {}, [], []
    for name, size, content in members:
        if not (reader := readers.reader_for(name)):
            continue
        if size > readers.MAX_BYTES:
            skipped.append(f"{name}: over the limit of {readers.MAX_BYTES >> 20} MB")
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
    if (known := read_cache(cache)).get("stamp") == stamp:
        return Metrics(known["packed"], known["skipped"])
    metrics = read()
    with suppress(OSError):  # one file for each run, so no fsync: half a cache reads as none
        cache.parent.mkdir(parents=True, exist_ok=True)
        cache.write_text(json.dumps({"format": FORMAT, "stamp": stamp, **vars(metrics)}))
    return metrics


@functools.cache
def _readers_version() -> str:
    """It changes with any of the code that could read a file, so that nobody has to remember to change it."""
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
    optional = "+tensorboard" if importlib.util.find_spec("tensorboard") else ""
    return hashlib.sha256(sources).hexdigest()[:16] + optional
