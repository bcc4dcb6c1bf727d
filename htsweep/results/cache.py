"""Each run's metrics are kept beside its records, so that its tarball is opened once."""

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
from htsweep.results.metrics import Metrics
from htsweep.store import records
from htsweep.worker import permissions
from htsweep.worker.metrics import vocabulary


@dataclass
class _Cached(Metrics):
    stamp: list[Any]  # of the readers, and of the files that they read


def cached(read: Callable[[], Metrics], paths: Sequence[str], cache: Path, wanted: Metric) -> Metrics:
    """`paths` are what `read` opens."""
    how, cache = _how(wanted), place(cache, wanted)
    stamp = [_readers_version(), how, *([status.st_size, status.st_mtime_ns] for status in map(os.stat, paths))]
    known = records.read_cache(cache, _Cached)
    if known and known.stamp == stamp:
        return known
    metrics = read()
    with suppress(OSError):  # one file for each run, so no fsync: half a cache reads as none
        make_folder(cache.parent)
        cache.touch(permissions.allowed(paths, str(cache)))
        cache.write_text(records.text(_Cached(**vars(metrics), stamp=stamp)))
    return metrics


def _how(wanted: Metric) -> list[str]:
    return [wanted.file, wanted.step, wanted.pattern, wanted.pattern and wanted.name]


def place(cache: Path, wanted: Metric) -> Path:
    """What the user says of how to read has a cache of its own, beside the plain one."""
    return cache.with_suffix(".stated.json") if any(_how(wanted)) else cache


@functools.cache
def _readers_version() -> str:
    """It changes with any of the code that could read a file, so that nobody has to remember to change it."""
    packages = (Path(__file__).parent, Path(vocabulary.__file__).parent)
    sources = b"".join(path.read_bytes() for package in packages for path in sorted(package.rglob("*.py")))
    return hashlib.sha256(sources).hexdigest()[:16]
