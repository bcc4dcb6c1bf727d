"""A sweep in one file: a small project that holds it alone, with each run's state as it was and only its metrics."""

from __future__ import annotations

import atexit
import functools
import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, NamedTuple, Optional

from htsweep.config.project import Project
from htsweep.engine.status import Status
from htsweep.errors import HtsweepError
from htsweep.states import RunStatus
from htsweep.store import records
from htsweep.store.batch import Batch
from htsweep.store.folder import Store
from htsweep.store.unpacking import Unreadable, reading
from htsweep.units import GB
from htsweep.values import Failure, Input, Observation, Raced, Run, State
from htsweep.worker.spec import Outcome

INDEX = "htsweep-bundle.json"
LARGEST = 50 * GB  # unpacked
_FAULTS = (Unreadable, zipfile.BadZipFile, zlib.error, EOFError)
_GZIP, _ZIP = b"\x1f\x8b", b"PK\x03\x04"


class Frozen(NamedTuple):
    run: int
    batch: int
    job: int
    state: State
    failure: Optional[Failure]
    detail: str
    exit_code: Optional[int]
    attempts: int
    seen: Observation
    outcome: Optional[Outcome]
    outdated: bool
    stale: tuple[str, ...] = ()
    superseded: bool = False


@dataclass
class Bundle:
    sweep: str
    runs: list[Frozen]
    roles: dict[int, str] = field(default_factory=dict)  # an evaluation's come from a sweep that is not here
    tuned: list[str] = field(default_factory=list)  # and so do these
    failed_sources: list[Input] = field(default_factory=list)
    source_versions: dict[str, str] = field(default_factory=dict)


def frozen(item: RunStatus) -> Frozen:
    assert item.batch
    return Frozen(item.run.number, item.batch.number, *(getattr(item, name) for name in Frozen._fields[2:]))


def _start(path: str) -> bytes:
    with open(path, "rb") as stream:
        return stream.read(4)


def is_one(typed: str) -> bool:
    """Packed or not. A sweep's own file is text."""
    if os.path.isdir(typed):
        return os.path.isfile(f"{typed}/{INDEX}")
    return os.path.isfile(typed) and _start(typed).startswith((_GZIP, _ZIP))


def refuse_to_overwrite(path: Path) -> None:
    if path.exists() and not _has_an_index(str(path)):
        raise HtsweepError(f"{path} is there already, and is no bundle", "choose another name with -o")


def _has_an_index(path: str) -> bool:
    with suppress(*_FAULTS):
        return (
            os.path.isfile(path)
            and is_one(path)
            and any(os.path.normpath(name) == INDEX for name, _, _ in _members(path))
        )
    return False


def opened(typed: str) -> Status:
    if os.path.isdir(typed):
        return _read(Path(typed).resolve(), typed)
    status = os.stat(typed)
    return _opened(typed, (status.st_ino, status.st_size, status.st_mtime_ns))


@functools.cache
def _opened(path: str, _version: object) -> Status:
    """It is unpacked into a folder that lasts as long as this process."""
    root = Path(tempfile.mkdtemp(prefix="htsweep-bundle-"))
    atexit.register(shutil.rmtree, root, ignore_errors=True)
    unpack(path, root)
    return _read(root, path)


def _read(root: Path, path: str) -> Status:
    bundle = records.read(root / INDEX, Bundle)
    if not bundle:
        raise HtsweepError(f"{path} is no bundle of htsweep's", "`htsweep bundle SWEEP -o FILE` makes one")
    store = Store.of(Project(root), os.path.basename(bundle.sweep))
    try:
        status = Status(store, thawed(store, bundle.runs), [], may_write=False)
    except KeyError:
        raise HtsweepError(f"{path} lacks some of its records", "make it anew") from None
    status.raced, status.failed_sources = Raced(bundle.roles, bundle.tuned), bundle.failed_sources
    status.source_versions = bundle.source_versions
    return status


def thawed(store: Store, runs: list[Frozen]) -> list[RunStatus]:
    sent = {(batch.number, run.number): (batch, run) for batch in store.batches() for run in batch.runs}
    return [_thawed(one, *sent[one.batch, one.run]) for one in runs]


def _thawed(one: Frozen, batch: Batch, run: Run) -> RunStatus:
    return RunStatus(run, batch=batch, **{name: getattr(one, name) for name in Frozen._fields[2:]})


def holds(store: Store) -> bool:
    return (store.project.root / INDEX).exists()


def unpack(path: str, root: Path) -> None:
    try:
        _unpack(path, root)
    except _FAULTS as problem:
        reason = str(problem).removeprefix("its tarball is damaged: ")
        raise HtsweepError(f"{path} cannot be opened: {reason}", "copy it again, or make it anew") from None


def _unpack(path: str, root: Path) -> None:
    room = LARGEST
    for name, size, content in _members(path):
        room -= size
        target = Path(os.path.normpath(root / name))
        if room < 0:
            raise Unreadable(f"it holds over the limit of {LARGEST // GB} GB")
        if root not in target.parents:
            raise Unreadable(f"{name} points outside it")
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("wb") as copy:
            shutil.copyfileobj(content, copy)


def _members(path: str) -> Iterator[tuple[str, int, IO[bytes]]]:
    if _start(path) == _ZIP:
        with zipfile.ZipFile(path) as archive:
            yield from (
                (one.filename, one.file_size, archive.open(one)) for one in archive.infolist() if not one.is_dir()
            )
        return
    with reading(path) as tarball:
        for member in tarball:
            if member.isfile() and (content := tarball.extractfile(member)):
                yield member.name, member.size, content
