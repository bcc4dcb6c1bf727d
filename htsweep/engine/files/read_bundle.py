"""The bundle format, and how to read it.

A bundle is one file that holds a small project with one sweep: its records, a snapshot of its status, and of
the results only the metric files.
"""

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
from pathlib import Path
from typing import IO

from htsweep.config.project import Project
from htsweep.engine.state.snapshot import SweepSnapshot, restore_status
from htsweep.engine.state.status import Status
from htsweep.model.errors import HtsweepError
from htsweep.model.units import GB
from htsweep.store import records
from htsweep.store.read_tarball import UnreadableTarball, open_tarball
from htsweep.store.sweep_folder import Store

INDEX_FILE = "htsweep-bundle.json"
MAX_UNPACKED_BYTES = 50 * GB
_READ_ERRORS = (UnreadableTarball, zipfile.BadZipFile, zlib.error, EOFError)
_GZIP, _ZIP = b"\x1f\x8b", b"PK\x03\x04"


def _magic_bytes(path: str) -> bytes:
    with open(path, "rb") as stream:
        return stream.read(4)


def is_bundle(path: str) -> bool:
    """Return whether a path looks like a bundle, packed or unpacked. A sweep file is text, and so never does."""
    if os.path.isdir(path):
        return os.path.isfile(f"{path}/{INDEX_FILE}")
    return os.path.isfile(path) and _magic_bytes(path).startswith((_GZIP, _ZIP))


def has_index(path: str) -> bool:
    """Return whether a file really is a packed bundle."""
    with suppress(*_READ_ERRORS):
        if os.path.isfile(path) and is_bundle(path):
            return any(os.path.normpath(name) == INDEX_FILE for name, _, _ in _read_members(path))
    return False


def open_bundle(path: str) -> Status:
    """Return the status of the sweep in a bundle. A packed bundle is unpacked into a temporary folder."""
    if os.path.isdir(path):
        return _read(Path(path).resolve(), path)
    stat = os.stat(path)
    return _open_packed(path, (stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))


@functools.cache
def _open_packed(path: str, _version: object) -> Status:
    """Unpack a bundle into a folder that lasts until this process ends. `_version` is only part of the cache key."""
    root = Path(tempfile.mkdtemp(prefix="htsweep-bundle-"))
    atexit.register(shutil.rmtree, root, ignore_errors=True)
    unpack(path, root)
    return _read(root, path)


def _read(root: Path, path: str) -> Status:
    snapshot = records.read(root / INDEX_FILE, SweepSnapshot)
    if not snapshot:
        raise HtsweepError(f"{path} is not a bundle made by htsweep", "`htsweep bundle SWEEP -o FILE` makes one")
    try:
        return restore_status(snapshot, Store.for_sweep(Project(root), os.path.basename(snapshot.sweep)))
    except KeyError:
        raise HtsweepError(f"{path} lacks some of its records", "make the bundle again") from None


def is_in_bundle(store: Store) -> bool:
    return (store.project.root / INDEX_FILE).exists()


def unpack(path: str, root: Path) -> None:
    try:
        _unpack(path, root)
    except _READ_ERRORS as error:
        reason = str(error).removeprefix("its tarball is damaged: ")
        raise HtsweepError(f"{path} cannot be opened: {reason}", "copy the bundle again, or make a new one") from None


def _unpack(path: str, root: Path) -> None:
    bytes_left = MAX_UNPACKED_BYTES
    for name, size, content in _read_members(path):
        bytes_left -= size
        target = Path(os.path.normpath(root / name))
        if bytes_left < 0:
            raise UnreadableTarball(f"it is larger than the limit of {MAX_UNPACKED_BYTES // GB} GB")
        if root not in target.parents:
            raise UnreadableTarball(f"{name} points outside it")
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("wb") as copy:
            shutil.copyfileobj(content, copy)


def _read_members(path: str) -> Iterator[tuple[str, int, IO[bytes]]]:
    """Yield the name, size and content of each file in a zip file or tarball."""
    if _magic_bytes(path) == _ZIP:
        with zipfile.ZipFile(path) as archive:
            for info in archive.infolist():
                if not info.is_dir():
                    yield info.filename, info.file_size, archive.open(info)
        return
    with open_tarball(path) as tarball:
        for member in tarball:
            if member.isfile() and (content := tarball.extractfile(member)):
                yield member.name, member.size, content
