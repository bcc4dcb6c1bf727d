"""Cache each run's metrics beside its records, so that its tarball is opened only once."""

from __future__ import annotations

import functools
import hashlib
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from htsweep.config.metric import Metric
from htsweep.files import make_folder
from htsweep.results.metrics import RunMetrics
from htsweep.store import records
from htsweep.worker import permissions
from htsweep.worker.metrics import vocabulary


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
        cache.touch(permissions.widest_mode(paths, str(cache)))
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
    packages = (Path(__file__).parent, Path(vocabulary.__file__).parent)
    sources = b"".join(path.read_bytes() for package in packages for path in sorted(package.rglob("*.py")))
    return hashlib.sha256(sources).hexdigest()[:16]
