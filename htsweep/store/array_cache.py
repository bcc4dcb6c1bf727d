"""A folder that caches records of arrays by key. It can be deleted at any time, and need not be writable.

A file holds many records. It is written once, by rename, so it needs no lock, and is not kept open, as NFS could not
delete it. Each part is found through a pointer, which has a checksum. The first pointer leads to the index.
"""

from __future__ import annotations

import functools
import glob
import json
import os
import shutil
import struct
import tempfile
import time
import weakref
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from isal.isal_zlib import crc32

from htsweep.util.files import temporary_path
from htsweep.worker.filesystem import restrict_mode, widest_mode

SAVE_SECONDS = 2  # the most work that a killed command loses
FULL_BYTES = 8 * 1024**2
MAX_SMALL_FILES = 8
MAX_NAMES, DEFAULT_NAME = 4, "default"  # a folder keeps the default cache, and those that were written last
_BLOCK_BYTES = 256 * 1024  # neighbouring records are read together, since on NFS each read is a round trip
_POINTER = struct.Struct("<QQI")  # offset, length, and a checksum that starts at 1 so that zeros are not valid


class Record(NamedTuple):
    path: str
    description: str
    stamp: str
    offset: int  # of the pointers to its arrays
    arrays: int
    size: int

    def read(self, index: int) -> bytes:
        """Return one array. Raise `OSError` if the file is damaged or gone."""
        return _follow_pointer(self.path, self.offset + index * _POINTER.size)


class ArrayCache:
    """The records in the files VERSION-NAME-NUMBER-RANDOM.curves. Of those with one key, the last by name counts."""

    def __init__(self, folders: list[Path], version: str, name: str) -> None:
        self.folders = folders  # its own, then temporary ones if that cannot be written; new files go into the last
        self._version, self._prefix, self._draft = version, f"{version}-{name}-", _Draft()
        self._indexes: dict[str, dict[str, Record]] = {}  # by path
        self.refresh()

    def refresh(self) -> None:
        """Find the files that have been added or deleted."""
        pattern = f"{self._prefix}{'[0-9]' * 8}-{'[0-9a-f]' * 12}.curves"
        paths = [path for folder in self.folders for path in _list(folder, pattern)]
        self._indexes = {path: self._indexes[path] if path in self._indexes else _read_index(path) for path in paths}
        self.records = {key: record for index in self._indexes.values() for key, record in index.items()}

    def add(self, key: str, stamp: str, description: str, arrays: Iterable[bytes], origins: list[str]) -> None:
        """Add a record to the next file. Only those who can read all the files in `origins` will be able to read it."""
        draft = self._draft
        start, pointers = draft.size, [draft.append(array) for array in arrays]
        offset = _POINTER.unpack(draft.append(b"".join(pointers)))[0]
        shared = draft.descriptions.setdefault(description, len(draft.descriptions))
        draft.records[key] = shared, stamp, offset, len(pointers), draft.size - start + 100  # with its index entry
        draft.origins.update(os.path.realpath(path) if os.path.islink(path) else path for path in origins)
        if draft.size >= FULL_BYTES or time.monotonic() > draft.started + SAVE_SECONDS:
            self.save()

    def save(self, even_empty: bool = False) -> None:
        """Write the added records as a new file. A full or read-only disk is no error."""
        draft, self._draft = self._draft, _Draft()
        if not draft.records and not even_empty:
            return
        number = 1 + max((int(path.split("-")[-2]) for path in self._indexes), default=0)
        name = f"{self._prefix}{number:08}-{os.urandom(6).hex()}.curves"
        with suppress(OSError):
            mode = widest_mode(map(os.path.abspath, draft.origins), str(self.folders[0] / name))
            for older in {self.records[key].path for key in draft.records if key in self.records}:
                with suppress(OSError):  # a record that was made private must not stay readable there
                    restrict_mode(older, mode)
            try:
                draft.write(self.folders[-1] / name, mode)
            except OSError:
                self.folders = [*self.folders, Path(tempfile.mkdtemp(prefix="htsweep-metrics-"))]
                weakref.finalize(self, shutil.rmtree, self.folders[-1], ignore_errors=True)
                draft.write(self.folders[-1] / name, mode)
        self.refresh()

    def discard(self, path: str) -> None:
        """Stop using a file that cannot be read."""
        self._indexes[path] = {}
        self.refresh()

    def tidy(self, gone: set[str]) -> None:
        """Rewrite the files that are half outdated, without the keys in `gone`, and merge small files if many."""
        self._delete_other_files()
        current = {key: record for key, record in self.records.items() if key not in gone}
        used: Counter[str] = Counter()
        for record in current.values():
            used[record.path] += record.size
        old = {path for path, index in self._indexes.items() if 2 * used[path] <= sum(r.size for r in index.values())}
        small = [path for path, size in used.most_common() if size < FULL_BYTES / 2]
        old.update(small[1:] if len(small) > MAX_SMALL_FILES else ())  # a few new records do not rewrite the largest
        for key, record in current.items():
            if record.path in old and len(self.folders) == 1:
                with suppress(OSError):
                    arrays = [record.read(index) for index in range(record.arrays)]
                    self.add(key, record.stamp, record.description, arrays, [record.path])
        self.save()
        _delete(old if len(self.folders) == 1 else ())

    def _delete_other_files(self) -> None:
        """Delete the files of other versions, of names that were not used lately, and of commands that were killed."""
        folder = self.folders[0]
        with suppress(OSError):  # another command is doing the same
            files = _list(folder, "*-*-*-*.curves")
            newest = sorted(_list(folder, f"{self._version}-*-*-*.curves"), key=os.path.getmtime, reverse=True)
            recent = list(dict.fromkeys(path.rsplit("-", 2)[0] for path in newest))[:MAX_NAMES]
            kept = (*recent, f"{folder}/{self._version}-{DEFAULT_NAME}")
            _delete(path for path in files if path.rsplit("-", 2)[0] not in kept)
            _delete(path for path in _list(folder, ".*.curves.*") if os.path.getmtime(path) < time.time() - 3600)
            _delete(_list(folder, "[0-9]*.json"))  # earlier releases had a file for each run


class _Draft:
    def __init__(self) -> None:
        self.size, self.started = _POINTER.size, time.monotonic()
        self.records: dict[str, tuple[int, str, int, int, int]] = {}
        self.descriptions: dict[str, int] = {}  # many records have the same
        self.origins: set[str] = set()
        self._parts: dict[bytes, bytes] = {}  # with their pointers

    def append(self, data: bytes) -> bytes:
        """Return a pointer to `data`. Equal arrays, such as the steps of most runs, are stored once."""
        if data not in self._parts:
            self._parts[data] = _POINTER.pack(self.size, len(data), crc32(data, 1))
            self.size += len(data)
        return self._parts[data]

    def write(self, path: Path, mode: int) -> None:
        to_index = self.append(json.dumps([list(self.descriptions), self.records], separators=(",", ":")).encode())
        with temporary_path(path, mode) as temporary:
            with open(temporary, "r+b", _BLOCK_BYTES) as stream:
                stream.writelines([to_index, *self._parts])
            temporary.replace(path)


def _read_index(path: str) -> dict[str, Record]:
    try:
        descriptions, records = json.loads(_follow_pointer(path, 0))
    except OSError:  # the file is damaged, has gone, or is another user's
        return {}
    return {key: Record(path, descriptions[shared], *rest) for key, (shared, *rest) in records.items()}


def _follow_pointer(path: str, offset: int) -> bytes:
    return _read_checked(path, *_POINTER.unpack(_read(path, offset, _POINTER.size).ljust(_POINTER.size, b"\0")))


@functools.lru_cache(maxsize=8)  # so that records share one copy of an array that was stored once
def _read_checked(path: str, offset: int, length: int, checksum: int) -> bytes:
    if crc32(data := _read(path, offset, length), 1) != checksum:
        raise OSError(f"{path} is damaged")
    return data


def _read(path: str, offset: int, length: int) -> bytes:
    start = offset % _BLOCK_BYTES
    if start + length <= _BLOCK_BYTES:
        return _read_block(path, offset - start, _BLOCK_BYTES)[start : start + length]
    return _read_from_disk(path, offset, length)


def _read_from_disk(path: str, offset: int, length: int) -> bytes:
    with open(path, "rb") as stream:
        size = stream.seek(0, os.SEEK_END)  # a damaged pointer may hold any number
        stream.seek(min(offset, size))
        return stream.read(min(length, size))


_read_block = functools.lru_cache(maxsize=16)(_read_from_disk)


def _list(folder: Path, pattern: str) -> list[str]:
    return sorted(glob.glob(f"{glob.escape(str(folder))}/{pattern}"))


def _delete(paths: Iterable[str]) -> None:
    for path in paths:
        with suppress(OSError):
            os.unlink(path)
