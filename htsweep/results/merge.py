"""Unpacking result tarballs into one folder, so that no run's file replaces another's."""

from __future__ import annotations

import filecmp
import itertools
import os
import posixpath
import shutil
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from htsweep.store.tarballs import gzip_errors, open_gzip


class Unreadable(Exception):
    """A tarball that must not pass for a result."""


@contextmanager
def reading(tarball: str) -> Iterator[tarfile.TarFile]:
    """One pass through a tarball, which ends with the check of its checksum."""
    faults: tuple[type[Exception], ...] = (tarfile.TarError, *gzip_errors())
    try:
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


@dataclass
class Merger:
    """`runs` remembers, for each run, the stamp of the tarball that was merged and the files that it gave."""

    folder: Path
    runs: dict[str, Any]
    clashes: list[tuple[str, str, int]] = field(default_factory=list)  # the path, where this run's went, the run

    def __post_init__(self) -> None:
        self._users: dict[str, int] = {}
        for entry in self.runs.values():
            for name in entry["files"]:
                self._users[name] = self._users.get(name, 0) + 1

    def add(self, run: int, tarball: str, stamp: list[int] | None, scratch: str, below: str = "") -> None:
        """Nothing of a tarball is merged until all of it has been read."""
        unpacked = _unpack(tarball, scratch)
        for name in self.runs.pop(str(run), {"files": []})["files"]:  # the earlier attempt's tarball still has them
            self._users[name] -= 1
            if not self._users[name]:
                with suppress(OSError):
                    os.unlink(f"{self.folder}/{name}")
        placed = [self._place(run, posixpath.join(below, name), source) for name, source in unpacked.items()]
        for name in placed:
            self._users[name] = self._users.get(name, 0) + 1
        self.runs[str(run)] = {"stamp": stamp, "files": placed}

    def _place(self, run: int, name: str, source: str) -> str:
        stem, suffix = posixpath.splitext(name)
        others = (f"clashes-{n}/run_{run}/{name}" for n in range(1, 1000))  # for a file where a folder must be
        for candidate in itertools.chain([name, f"{stem}.run_{run}{suffix}"], others):
            target = f"{self.folder}/{candidate}"
            if not os.path.lexists(target):
                try:
                    os.makedirs(os.path.dirname(target), exist_ok=True)
                except (FileExistsError, NotADirectoryError):
                    continue
                os.rename(source, target)
            elif not _same(source, target):
                continue
            if candidate != name:
                self.clashes.append((name, candidate, run))
            return candidate
        raise Unreadable(f"there is no free name for {name}")


def _same(source: str, target: str) -> bool:
    filecmp.clear_cache()  # it goes by name, size and time, and scratch names repeat
    return filecmp.cmp(source, target, shallow=False)


def _unpack(tarball: str, scratch: str) -> dict[str, str]:
    """Each file's name, and where its bytes now lie. A link to a file becomes a copy; merged/ holds no links."""
    files: dict[str, str] = {}
    links = {}
    with reading(tarball) as archive:
        for index, member in enumerate(archive):
            name, path = inner_name(member.name), f"{scratch}/{index}"
            if member.issym():
                links[name] = path, inner_name(_link_target(member))
            elif member.islnk():
                links[name] = path, inner_name(member.linkname)
            elif member.isfile() and name:
                with open(path, "wb") as target:
                    shutil.copyfileobj(archive.extractfile(member), target, 1024**2)  # type: ignore[arg-type]
                os.utime(path, (member.mtime, member.mtime))
                files[name] = path
    for name, (path, original) in links.items():
        if original in files:
            files[name] = shutil.copy2(files[original], path)
    return files


def _link_target(member: tarfile.TarInfo) -> str:
    target = posixpath.normpath(posixpath.join(posixpath.dirname(member.name), member.linkname))
    if posixpath.normpath(member.name).startswith("results/") and not (target + "/").startswith("results/"):
        raise Unreadable(f"its tarball has a member that points outside the folder: {member.name}")
    return target
