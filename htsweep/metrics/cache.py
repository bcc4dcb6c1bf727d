"""Cache the curves of runs, so that each tarball is opened only once."""

from __future__ import annotations

import base64
import functools
import hashlib
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from htsweep.config.analysis_settings import Metric
from htsweep.metrics.curve import Array, Curve, CurveSource
from htsweep.store import records
from htsweep.util.files import make_folder
from htsweep.worker import filesystem
from htsweep.worker.metrics import name_heuristics
from htsweep.worker.metrics.curves import Series


@dataclass
class RunMetrics:
    """All the curves of one run, in the form in which they are cached."""

    sources: list[CurveSource]
    places: list[tuple[int, int]]  # the indexes in `arrays` of each source's steps and values
    arrays: list[str]  # as base64, so that only the wanted ones are decoded
    skipped: list[str]  # a message for each file, or part of one, that could not be read

    @classmethod
    def from_curves(cls, curves: Iterable[tuple[CurveSource, Series]] = (), skipped: Iterable[str] = ()) -> RunMetrics:
        arrays: dict[str, int] = {}

        def store(array: Array) -> int:
            return arrays.setdefault(base64.b64encode(np.asarray(array, "<f8").tobytes()).decode(), len(arrays))

        places = {source: (store(series.steps), store(series.values)) for source, series in curves}
        return cls(list(places), list(places.values()), list(arrays), list(skipped))

    def curve(self, index: int) -> Curve:
        steps, values = self.places[index]
        return _decode_steps(self.arrays[steps]), _decode_array(self.arrays[values])


def _decode_array(text: str) -> Array:
    return np.frombuffer(base64.b64decode(text), "<f8")


_decode_steps = functools.lru_cache(maxsize=8)(_decode_array)  # most runs have the same steps, so keep one copy


@dataclass
class _CachedMetrics(RunMetrics):
    stamp: list[Any]  # the readers' version, the reading options, and each file's size and time


def load_cached(read: Callable[[], RunMetrics], paths: Sequence[str], cache: Path, wanted: Metric) -> RunMetrics:
    """Return cached metrics if they are still valid, or else call `read`, which opens `paths`, and cache them."""
    options, cache = _reading_options(wanted), metrics_cache_path(cache, wanted)
    stamp = [_readers_version(), options, *([status.st_size, status.st_mtime_ns] for status in map(os.stat, paths))]
    entry = records.read_cache(cache, _CachedMetrics)
    if entry and entry.stamp == stamp:
        return entry
    metrics = read()
    with suppress(OSError):  # no fsync: there is a file per run, and a truncated one is a cache miss
        make_folder(cache.parent)
        cache.touch(filesystem.widest_mode(paths, str(cache)))
        cache.write_text(records.to_json(_CachedMetrics(**vars(metrics), stamp=stamp)))
    return metrics


def _reading_options(wanted: Metric) -> list[str]:
    return [wanted.file, wanted.step, wanted.pattern, wanted.pattern and wanted.name]


def metrics_cache_path(cache: Path, wanted: Metric) -> Path:
    """Return the path of the cache. Metrics read with a `file`, `step` or `pattern` have a separate one."""
    return cache.with_suffix(".stated.json") if any(_reading_options(wanted)) else cache


@functools.cache
def _readers_version() -> str:
    """Hash the source of all the readers, so that any change to them makes cached metrics invalid."""
    packages = (Path(__file__).parent, Path(name_heuristics.__file__).parent)
    sources = b"".join(path.read_bytes() for package in packages for path in sorted(package.rglob("*.py")))
    return hashlib.sha256(sources).hexdigest()[:16]
