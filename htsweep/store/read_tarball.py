"""Reading result tarballs, which may be damaged or may not have been written by htsweep.

They are decompressed with ISA-L, which is several times faster than zlib.
"""

from __future__ import annotations

import bisect
import io
import os
import posixpath
import shutil
import tarfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, NamedTuple, cast

from isal import igzip, igzip_lib

SMALL_FILE_BYTES = 16384  # a file of this size cannot unpack to more than 17 MB
MAX_HOPS = 40  # as many links in a row as Linux follows
GZIP_ERRORS: tuple[type[Exception], ...] = (OSError, EOFError, cast("type[Exception]", igzip_lib.IsalError))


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
    errors: tuple[type[Exception], ...] = (tarfile.TarError, *GZIP_ERRORS)
    try:
        with open(tarball, "rb", buffering=0) as file:
            start = file.read(SMALL_FILE_BYTES)
        if len(start) < SMALL_FILE_BYTES:  # for a small file, a stream costs more than the data
            yield tarfile.TarFile(fileobj=io.BytesIO(igzip.decompress(start)))
            return
        with open_gzip(tarball) as stream, tarfile.open(fileobj=stream, mode="r|", bufsize=65536) as archive:
            yield archive
            while stream.read(1024**2):
                pass
    except errors as error:
        if getattr(error, "errno", None):  # an error of the file system, not of the tarball
            raise
        raise UnreadableTarball(f"its tarball is damaged: {error}") from None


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
