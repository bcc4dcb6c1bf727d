"""Reading a result tarball, which may be damaged or may not be of our making."""

from __future__ import annotations

import bisect
import io
import os
import posixpath
import shutil
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from htsweep.store.gzips import gzip_errors, if_small, open_gzip

MAX_HOPS = 40  # as many links in a row as Linux follows


class Unreadable(Exception):
    """A tarball that must not pass for a result."""


class Unpacked(NamedTuple):
    files: dict[str, str]  # each file's name, and where its bytes now lie
    copies: set[str]  # the names among them that stand for links
    dangling: list[str]  # links that lead to nothing in the tarball, or in a circle


@contextmanager
def reading(tarball: str) -> Iterator[tarfile.TarFile]:
    """One pass through a tarball, which ends with the check of its checksum."""
    faults: tuple[type[Exception], ...] = (tarfile.TarError, *gzip_errors())
    try:
        if (whole := if_small(tarball)) is not None:  # most of the time would go to the layers of a stream
            yield tarfile.TarFile(fileobj=io.BytesIO(whole))
            return
        with open_gzip(tarball) as stream, tarfile.open(fileobj=stream, mode="r|", bufsize=65536) as archive:
            yield archive
            while stream.read(1024**2):
                pass
    except faults as problem:
        if getattr(problem, "errno", None):  # trouble with our own disk is not the tarball's fault
            raise
        raise Unreadable(f"its tarball is damaged: {problem}") from None


def inner_name(name: str) -> str:
    """A member's path below merged/."""
    path = posixpath.normpath(name)
    if path.startswith("/") or path.split("/")[0] == ".." or ".." in name.split("/"):
        raise Unreadable(f"its tarball has a member that points outside the folder: {name}")
    return "" if path in ("results", ".") else path.removeprefix("results/")


def times(tarball: str) -> dict[str, float]:
    """When each of its files was written."""
    with reading(tarball) as archive:
        return {inner_name(member.name): member.mtime for member in archive if member.isfile()}


def unpack(tarball: str, scratch: str) -> Unpacked:
    """A link becomes a copy of its file or folder, since in merged/ it could come to lead to another run's."""
    files: dict[str, str] = {}
    links = {}
    with reading(tarball) as archive:
        for index, member in enumerate(archive):
            name, path = inner_name(member.name), f"{scratch}/{index}"
            if member.issym():
                links[name] = inner_name(_link_target(member))
            elif member.islnk():
                links[name] = inner_name(member.linkname)
            elif member.isfile() and name:
                with open(path, "wb") as target:
                    shutil.copyfileobj(archive.extractfile(member), target, 1024**2)  # type: ignore[arg-type]
                os.utime(path, (member.mtime, member.mtime))
                files[name] = path
    originals, dangling = _originals(links, files)
    for index, (name, original) in enumerate(originals.items()):
        files[name] = shutil.copy2(original, f"{scratch}/link-{index}")
    return Unpacked(files, set(originals), dangling)


def _link_target(member: tarfile.TarInfo) -> str:
    target = posixpath.normpath(posixpath.join(posixpath.dirname(member.name), member.linkname))
    if posixpath.normpath(member.name).startswith("results/") and not (target + "/").startswith("results/"):
        raise Unreadable(f"its tarball has a member that points outside the folder: {member.name}")
    return target


def _resolved(name: str, links: dict[str, str]) -> str | None:
    for _ in range(MAX_HOPS):
        ends = (end for end, mark in enumerate(name + "/") if mark == "/")
        link = next((name[:end] for end in ends if name[:end] in links), None)
        if link is None:
            return name
        name = (links[link] + name[len(link) :]).lstrip("/")
    return None


def _originals(links: dict[str, str], files: dict[str, str]) -> tuple[dict[str, str], list[str]]:
    """The bytes for each name that links give, and the links that give none."""
    targets = {name: _resolved(name, links) for name in links}
    found = {name: files[target] for name, target in targets.items() if target in files}
    plain, dangling = files | found, []
    ordered = sorted(plain) if links else []
    for name, target in targets.items():
        if name not in found:
            inside = ordered[bisect.bisect(ordered, f"{target}/") : bisect.bisect_left(ordered, f"{target}0")]
            if target and inside and not name.startswith(f"{target}/"):
                found |= {name + other[len(target) :]: plain[other] for other in inside}
            else:
                dangling.append(name)
    return found, dangling
