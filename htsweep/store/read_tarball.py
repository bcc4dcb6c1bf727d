"""Reading result tarballs, which may be damaged or may not have been written by htsweep.

They are decompressed with ISA-L, which is several times faster than zlib.
"""

from __future__ import annotations

import bisect
import io
import os
import posixpath
import shutil
import struct
import tarfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, NamedTuple, cast

from isal import igzip, igzip_lib

SMALL_FILE_BYTES, SMALL_ARCHIVE_BYTES = 1024**2, 8 * 1024**2  # packed and unpacked
MAX_HOPS = 40  # as many links in a row as Linux follows
GZIP_ERRORS: tuple[type[Exception], ...] = (OSError, EOFError, cast("type[Exception]", igzip_lib.IsalError))
_TARBALL_ERRORS: tuple[type[Exception], ...] = (tarfile.TarError, *GZIP_ERRORS)
_HEADER = struct.Struct("100s 24x 12s 12x 8s c 100x 5s 83x c 166x")  # the fields of a tar header that are needed
_END_OF_ARCHIVE = bytes(tarfile.BLOCKSIZE)
OpenFile = tuple[str, int, IO[bytes]]  # a file's name, size and content; the content is valid until the next file


class UnreadableTarball(Exception):
    """A tarball is damaged or unsafe, and must not count as a result."""


class UnpackedTarball(NamedTuple):
    files: dict[str, str]  # by name in the tarball: the path of the unpacked file
    copies: set[str]  # the names that were links
    dangling: list[str]  # links that lead to nothing in the tarball, or in a circle


def open_gzip(path: str) -> IO[bytes]:
    return cast("IO[bytes]", igzip.open(path, "rb"))


def is_intact_gzip(path: str) -> bool:
    """Return whether a gzip file can be read to its end and is not empty."""
    try:
        with open_gzip(path) as stream:
            return sum(map(len, iter(lambda: stream.read(1024**2), b""))) > 0
    except GZIP_ERRORS as error:
        if getattr(error, "errno", None):  # an error of the file system, which may be temporary
            raise
        return False


@contextmanager
def open_tarball(tarball: str) -> Iterator[tarfile.TarFile]:
    """Open a tarball for one pass through its members. The checksum is verified at the end."""
    with _reporting_damage(), _open_archive(tarball, _decompress_small(tarball)) as archive:
        yield archive


@contextmanager
def open_files(tarball: str) -> Iterator[Iterator[OpenFile]]:
    """Like `open_tarball`, but give only the regular files, which is several times faster for a small tarball."""
    with _reporting_damage():
        data = _decompress_small(tarball)
        if data and (places := _list_plain_files(data)) is not None:
            yield ((name, size, io.BytesIO(data[start : start + size])) for name, start, size in places)
            return
        with _open_archive(tarball, data) as archive:
            files = (member for member in archive if member.isfile())
            yield ((member.name, member.size, cast("IO[bytes]", archive.extractfile(member))) for member in files)


@contextmanager
def _reporting_damage() -> Iterator[None]:
    try:
        yield
    except _TARBALL_ERRORS as error:
        if getattr(error, "errno", None):  # an error of the file system, not of the tarball
            raise
        raise UnreadableTarball(f"its tarball is damaged: {error}") from None


def _decompress_small(tarball: str) -> bytes | None:
    """Return the whole archive, or None if it is not small. For a small one, a stream costs more than the data."""
    with open(tarball, "rb", buffering=0) as file:
        size = os.fstat(file.fileno()).st_size
        if size > SMALL_FILE_BYTES:
            return None
        packed = file.read(size)
    decompressor = igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_GZIP)
    data = decompressor.decompress(packed, SMALL_ARCHIVE_BYTES)
    return data if decompressor.eof and not decompressor.unused_data else None


@contextmanager
def _open_archive(tarball: str, data: bytes | None) -> Iterator[tarfile.TarFile]:
    if data is not None:
        yield tarfile.TarFile(fileobj=io.BytesIO(data))
        return
    with open_gzip(tarball) as stream, tarfile.open(fileobj=stream, mode="r|", bufsize=65536) as archive:
        yield archive
        while stream.read(1024**2):
            pass


def _list_plain_files(data: bytes) -> list[tuple[str, int, int]] | None:
    """Return the name, start and size of each regular file in an archive.

    Return None if it has anything unusual, such as a long name or a damaged header, which only `tarfile` can judge.
    """
    files, start = [], 0
    while (header := data[start : start + tarfile.BLOCKSIZE]) != _END_OF_ARCHIVE:
        try:
            name, size_field, checksum, kind, magic, prefix = _HEADER.unpack(header)
            size = int(size_field.rstrip(b"\0"), 8)
            total = sum(header.replace(b"\0", b"")) - sum(checksum) + 8 * ord(" ")  # its own field counts as spaces
            is_intact = int(checksum.rstrip(b"\0 "), 8) == total
        except (struct.error, ValueError):
            return None
        start += tarfile.BLOCKSIZE
        if not is_intact or magic != b"ustar" or prefix != b"\0" or size < 0:
            return None
        if kind == tarfile.REGTYPE:
            files.append((os.fsdecode(name.partition(b"\0")[0]), start, size))
            start += size + -size % tarfile.BLOCKSIZE
        elif kind not in (tarfile.DIRTYPE, tarfile.SYMTYPE, tarfile.LNKTYPE):
            return None
    return files


def member_path(name: str) -> str:
    """Return a member's path relative to results/. Raise `UnreadableTarball` if it points outside."""
    path = posixpath.normpath(name)
    if path.startswith("/") or path.split("/")[0] == ".." or ".." in name.split("/"):
        raise UnreadableTarball(f"its tarball has a member that points outside the folder: {name}")
    return "" if path in ("results", ".") else path.removeprefix("results/")


def write_times(tarball: str) -> dict[str, float]:
    with open_tarball(tarball) as archive:
        return {member_path(member.name): member.mtime for member in archive if member.isfile()}


def unpack(tarball: str, scratch: str) -> UnpackedTarball:
    """Unpack a tarball into numbered files in `scratch`.

    A link becomes a copy of its file or folder, because in merged/ it could end up pointing to another run's file.
    """
    files: dict[str, str] = {}
    links = {}
    mode = os.stat(tarball).st_mode & 0o066
    with open_tarball(tarball) as archive:
        for index, member in enumerate(archive):
            name, path = member_path(member.name), f"{scratch}/{index}"
            if member.issym() or member.islnk():
                links[name] = _link_target(member)
            elif member.isfile() and name:
                with open(_create(path, 0o600 | (mode & member.mode)), "wb") as target:
                    shutil.copyfileobj(archive.extractfile(member), target, 1024**2)  # type: ignore[arg-type]
                os.utime(path, (member.mtime, member.mtime))
                files[name] = path
    originals, dangling = _resolve_link_files(links, files)
    for index, (name, original) in enumerate(originals.items()):
        os.close(_create(f"{scratch}/link-{index}", 0o600))
        files[name] = shutil.copy2(original, f"{scratch}/link-{index}")
    return UnpackedTarball(files, set(originals), dangling)


def _create(path: str, mode: int) -> int:
    with suppress(FileNotFoundError):  # left by another run, and perhaps with another mode
        os.unlink(path)
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)


def find_link_targets(tarball: str, is_deleted: Callable[[str], bool]) -> set[str]:
    """Return the files of a tarball that hold the content of a link which is not to be deleted."""
    with open_tarball(tarball) as archive:
        members = {member_path(member.name): member for member in archive}
    links = {name: _link_target(member) for name, member in members.items() if member.issym() or member.islnk()}
    originals, _ = _resolve_link_files(links, {name: name for name, member in members.items() if member.isfile()})
    return {original for name, original in originals.items() if not is_deleted(name)}


def _link_target(member: tarfile.TarInfo) -> str:
    if member.islnk():
        return member_path(member.linkname)
    target = posixpath.normpath(posixpath.join(posixpath.dirname(member.name), member.linkname))
    if posixpath.normpath(member.name).startswith("results/") and not (target + "/").startswith("results/"):
        raise UnreadableTarball(f"its tarball has a member that points outside the folder: {member.name}")
    return member_path(target)


def _follow_links(name: str, links: dict[str, str]) -> str | None:
    """Follow the links in a path. Return None if they form a loop."""
    for _ in range(MAX_HOPS):
        ends = (end for end, character in enumerate(name + "/") if character == "/")
        link = next((name[:end] for end in ends if name[:end] in links), None)
        if link is None:
            return name
        name = (links[link] + name[len(link) :]).lstrip("/")
    return None


def _resolve_link_files(links: dict[str, str], files: dict[str, str]) -> tuple[dict[str, str], list[str]]:
    """Return the file behind each name that a link provides, and the list of dangling links."""
    targets = {name: _follow_links(name, links) for name in links}
    originals = {name: files[target] for name, target in targets.items() if target in files}
    all_files, dangling = files | originals, []
    ordered = sorted(all_files) if links else []
    for name, target in targets.items():
        if name not in originals:
            inside = ordered[bisect.bisect(ordered, f"{target}/") : bisect.bisect_left(ordered, f"{target}0")]
            if target and inside and not name.startswith(f"{target}/"):
                originals |= {name + other[len(target) :]: all_files[other] for other in inside}
            else:
                dangling.append(name)
    return originals, dangling
