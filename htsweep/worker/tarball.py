"""Write .tar.gz files in bounded memory, compressing on several cores. Plain tar opens them."""

from __future__ import annotations

import json
import os
import stat
import struct
import tarfile
import zlib
from collections.abc import Iterable, Iterator
from typing import IO, Any

from . import filesystem

CHUNK_BYTES = 4 * 1024**2
EPOCH = 946684800  # a fixed time for reproducible archives; zip files cannot hold times before 1980
PLAIN_HEADER, COMMENT_HEADER = b"\x1f\x8b\x08\0\0\0\0\0\0\xff", b"\x1f\x8b\x08\x10\0\0\0\0\0\xff"  # gzip headers


class ParallelGzipWriter:
    """A writer of one gzip member, whose chunks are compressed independently and in parallel."""

    def __init__(self, stream: IO[bytes], engine: Any, level: int, comment: str) -> None:
        self.stream, self.engine, self.level = stream, engine, level
        granted = os.environ.get("PYTHON_CPU_COUNT", "")  # HTCondor sets it to the job's cores
        self.threads = min(8, int(granted) if granted.isdigit() else os.cpu_count() or 1)
        self.buffer = bytearray()
        self.pending: list[Any] = []
        self.pool: Any = None
        self.size = self.crc = 0
        stream.write(COMMENT_HEADER + comment.encode() + b"\0" if comment else PLAIN_HEADER)

    def tell(self) -> int:
        return self.size

    def write(self, data: bytes) -> None:
        self.buffer += data
        self.size += len(data)
        self.crc = self.engine.crc32(data, self.crc)
        if len(self.buffer) >= CHUNK_BYTES:
            if self.pool is None:
                from concurrent.futures import ThreadPoolExecutor

                self.pool = ThreadPoolExecutor(self.threads)
            self.pending.append(self.pool.submit(self._deflate, self.buffer, self.engine.Z_SYNC_FLUSH))
            self.buffer = bytearray()
            if len(self.pending) > self.threads:
                self.stream.write(self.pending.pop(0).result())

    def _deflate(self, data: bytearray, flush_mode: int) -> bytes:
        deflater = self.engine.compressobj(self.level, zlib.DEFLATED, -15)
        return deflater.compress(data) + deflater.flush(flush_mode)

    def close(self) -> None:
        for chunk in self.pending:
            self.stream.write(chunk.result())
        self.stream.write(self._deflate(self.buffer, self.engine.Z_FINISH))
        self.stream.write(struct.pack("<II", self.crc, self.size & 0xFFFFFFFF))
        if self.pool:
            self.pool.shutdown()


def walk(folder: str, name: str) -> Iterator[tuple[str, str]]:
    """Yield (path, name in the archive) for a folder and everything in it, in a fixed order."""
    yield folder, name
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        inner = f"{name}/{entry.name}" if name else entry.name
        if entry.is_dir(follow_symlinks=False):
            yield from walk(entry.path, inner)
        else:
            yield entry.path, inner


def pack(
    entries: Iterable[tuple[str, str]],
    target: str,
    *,
    engine: Any = zlib,
    level: int = 1,
    reproducible: bool = False,
    comment: str = "",
    exact: bool = False,
    times: dict[str, float] | None = None,
    note: str = "",
    mode: int = filesystem.PUBLIC_MODE,
    checksums: dict[str, int] | None = None,
) -> int:
    """Pack (path, name) pairs and return the unpacked size. `engine` is zlib or a faster module with its interface.

    `exact` keeps times to less than a second, at the cost of a second header for each entry.
    `times` overrides modification times, by name. The first entry carries `note`, which tar ignores.
    A new `target` gets `mode`. `checksums` is filled with the CRC-32 of each file, by name.
    """
    with open(os.open(target, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "wb") as stream:
        gzip = ParallelGzipWriter(stream, engine, level, comment)
        for path, name in entries:
            status = os.lstat(path)
            member = tarfile.TarInfo(name)
            modified = (times or {}).get(name, status.st_mtime)
            member.mode, member.mtime = stat.S_IMODE(status.st_mode), modified if exact else int(modified)
            if reproducible:
                plain = 0o755 if member.mode & 0o100 else 0o644
                member.mode = plain & 0o700 if filesystem.is_marked_private(member.mode) else plain
                member.mtime = EPOCH
            if stat.S_ISREG(status.st_mode):
                member.size = status.st_size
            elif stat.S_ISDIR(status.st_mode):
                member.type = tarfile.DIRTYPE
            elif stat.S_ISLNK(status.st_mode):
                member.type, member.linkname = tarfile.SYMTYPE, os.readlink(path)
            else:
                continue  # sockets and pipes hold nothing
            if note and not gzip.size:
                member.pax_headers = {"comment": note}
            gzip.write(member.tobuf(tarfile.PAX_FORMAT if exact or member.pax_headers else tarfile.GNU_FORMAT))
            for data in _read_blocks(path, member.size) if member.size else ():
                gzip.write(data)
                if checksums is not None:
                    checksums[name] = zlib.crc32(data, checksums.get(name, 0))
            gzip.write(bytes(-member.size % 512))
        gzip.write(bytes(1024))
        gzip.close()
    return gzip.size


def _read_blocks(path: str, size: int) -> Iterator[bytes]:
    with open(path, "rb", buffering=0) as source:
        remaining = size
        while remaining:
            data = source.read(min(remaining, CHUNK_BYTES // 4))
            if not data:
                raise OSError(f"{path} shrank while it was being packed")
            yield data
            remaining -= len(data)


def read_note(tarball: str) -> dict[str, Any]:
    """Return the JSON note on an archive's first entry, or an empty one."""
    with tarfile.open(tarball, "r|gz") as archive:
        first = archive.next()
    return json.loads(first.pax_headers.get("comment", "{}")) if first else {}
