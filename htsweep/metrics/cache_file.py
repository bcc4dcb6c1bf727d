"""One file of the metric cache, which holds the curves of many runs.

A file is written once, by rename, and never changed, so it needs no lock. For each run it has a table of where the
arrays are, and then the arrays. An index of the runs ends the file. Every part has a checksum, because the file is not
synced to disk and may be left incomplete by a power cut.
"""

from __future__ import annotations

import functools
import json
import os
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
from isal.isal_zlib import crc32

from htsweep.metrics.curve import CurveSource, Floats
from htsweep.util.files import temporary_path

_PLACE = struct.Struct("<QQI")  # the offset, length and checksum of an array or of the index
_CURVE = struct.Struct("<QQIQQI")  # the places of a curve's steps and values
_CHECKSUM_START = 1  # so that a place that is all zeros is not valid
_BLOCK_BYTES = 256 * 1024


class DamagedCacheFile(OSError):
    """A cache file does not have the content that was written to it."""


class CachedRun(NamedTuple):
    """One run in the index of a file."""

    key: str
    stamp: str  # of the files that it was read from
    layout: int  # which of the file's lists of sources is the run's
    skipped: list[str]
    offset: int  # of its table
    size: int


class CacheFile:
    """The index of a cache file, and access to its arrays. The file is not kept open, as NFS could not delete it."""

    def __init__(self, path: str) -> None:
        self.path, self.name = path, os.path.basename(path)
        with open(path, "rb") as stream:
            self.size = stream.seek(0, os.SEEK_END)
            stream.seek(max(0, self.size - _PLACE.size))
            offset, length, checksum = _PLACE.unpack(stream.read().rjust(_PLACE.size, b"\0"))
            if offset + length + _PLACE.size != self.size:
                raise DamagedCacheFile
            stream.seek(offset)
            index = _verify(stream.read(length), checksum)
        try:  # with `json`, because msgspec's own codec cannot keep file names that are not UTF-8
            self.layouts, self.runs = msgspec.convert(
                json.loads(index), tuple[list[list[CurveSource]], list[CachedRun]]
            )
        except (ValueError, msgspec.ValidationError):
            raise DamagedCacheFile from None

    def read_curve(self, run: CachedRun, index: int) -> tuple[Floats, Floats]:
        places = _CURVE.unpack(_read(self.path, run.offset + index * _CURVE.size, _CURVE.size))
        if max(places[0] + places[1], places[3] + places[4]) > self.size:
            raise DamagedCacheFile
        return _read_steps(self.path, *places[:3]), _read_array(self.path, *places[3:])


def _verify(data: bytes, checksum: int) -> bytes:
    if crc32(data, _CHECKSUM_START) != checksum:
        raise DamagedCacheFile
    return data


def _read_array(path: str, offset: int, length: int, checksum: int) -> bytes:
    return _verify(_read(path, offset, length), checksum)


_read_steps = functools.lru_cache(maxsize=8)(_read_array)  # most runs have the same steps, so keep one copy


def _read(path: str, offset: int, length: int) -> bytes:
    """Read a part of a file. Neighbouring runs share a block, since on NFS each read is a round trip."""
    start = offset % _BLOCK_BYTES
    if start + length <= _BLOCK_BYTES:
        data = _read_block(path, offset - start, _BLOCK_BYTES)[start : start + length]
    else:
        data = _read_from_disk(path, offset, length)
    if len(data) < length:
        raise DamagedCacheFile
    return data


def _read_from_disk(path: str, offset: int, length: int) -> bytes:
    with open(path, "rb") as stream:
        stream.seek(offset)
        return stream.read(length)


_read_block = functools.lru_cache(maxsize=16)(_read_from_disk)


class CacheFileDraft:
    """The runs that are to be written as one cache file."""

    def __init__(self) -> None:
        self.size = 0
        self.runs: list[CachedRun] = []
        self.origins: list[str] = []  # the files that the curves are from, which decide who may read them
        self._parts: list[Floats] = []
        self._layouts: dict[tuple[CurveSource, ...], int] = {}
        self._steps: dict[bytes, tuple[int, int, int]] = {}

    def add(
        self,
        key: str,
        stamp: str,
        sources: Sequence[CurveSource],
        curves: Sequence[tuple[Floats, Floats]],
        skipped: list[str],
    ) -> None:
        offset, table = self.size, bytearray(len(curves) * _CURVE.size)
        self._parts.append(memoryview(table))
        self.size += len(table)
        places: dict[int, tuple[int, int, int]] = {}  # by id, so that steps which curves share are hashed once
        for index, (steps, values) in enumerate(curves):
            if id(steps) not in places:
                content = bytes(steps)
                places[id(steps)] = self._steps[content] = self._steps.get(content) or self._append(content)
            _CURVE.pack_into(table, index * _CURVE.size, *places[id(steps)], *self._append(values))
        layout = self._layouts.setdefault(tuple(sources), len(self._layouts))
        self.runs.append(CachedRun(key, stamp, layout, skipped, offset, self.size - offset))

    def _append(self, data: Floats) -> tuple[int, int, int]:
        self._parts.append(data)
        self.size += len(data)
        return self.size - len(data), len(data), crc32(data, _CHECKSUM_START)

    def write(self, path: Path, mode: int) -> None:
        index = json.dumps([list(self._layouts), self.runs], separators=(",", ":")).encode()
        ending = _PLACE.pack(self.size, len(index), crc32(index, _CHECKSUM_START))
        with temporary_path(path) as draft:
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb", _BLOCK_BYTES) as stream:
                stream.writelines([*self._parts, index, ending])
            draft.replace(path)
