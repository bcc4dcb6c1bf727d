"""The index of a staged archive: the hash of each file in it, or for an environment the version of each package.

An index is written when its archive is staged, and kept with the records of each sweep that uses it, so that versions
can be compared after staging/ was cleaned. An archive that has none, as from an earlier release, is read instead.
"""

from __future__ import annotations

import hashlib
import os
import re
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO

from htsweep.config.project import Project
from htsweep.files import write_text
from htsweep.store import records
from htsweep.store.batch import Staged
from htsweep.store.unpacking import Unreadable, reading
from htsweep.worker import PLATFORM_FILE
from htsweep.worker.installed import package_of

FOLDER = "indexes"  # in staging/, and in a sweep's records
ENVIRONMENTS = ("archive", "packages")  # the roles whose indexes list packages
ROLES = ("code", "inputs", *ENVIRONMENTS)
LINK = "->"  # before a link's target, which stands in place of a hash
UNREADABLE = "unreadable"

Index = dict[str, str]


@dataclass
class IndexRecord:
    entries: Index


def hash_of(stream: IO[bytes]) -> str:
    sha = hashlib.sha256()
    while block := stream.read(1024**2):
        sha.update(block)
    return sha.hexdigest()[:16]


def short_hash(value: object) -> str:
    """Return the hash of a text, or of plain values in a fixed order."""
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]


class Hashes:
    """The hashes of files as they are now. A file is read again only if its size or one of its times has changed."""

    def __init__(self, project: Project) -> None:
        self._path = project.staging / "cache/hashes.json"
        self._has_news, self._mode = False, 0o666

    @cached_property
    def _known(self) -> dict[str, tuple[int, int, int, str]]:
        return records.read_cache(self._path, dict[str, tuple[int, int, int, str]]) or {}

    def of(self, path: str) -> str | None:
        """Return None for a folder, and for a file that is not there."""
        try:
            status = os.lstat(path)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except PermissionError:
            return UNREADABLE
        if not stat.S_ISREG(status.st_mode):
            return LINK + os.readlink(path) if stat.S_ISLNK(status.st_mode) else None
        stamp, known = (status.st_size, status.st_mtime_ns, status.st_ctime_ns), self._known.get(path)
        if known and known[:3] == stamp:
            return known[3]
        if not os.access(path, os.R_OK):  # a colleague may look at the results, and not at every file
            return UNREADABLE
        # An edit within the same tick of the file system's clock would leave the stamp as it is.
        is_settled = time.time() - status.st_ctime > (0.05 if status.st_ctime_ns % 10**9 else 2)
        with open(path, "rb", buffering=0) as stream:
            found = hash_of(stream)
        if is_settled:
            self._known[path], self._has_news = (*stamp, found), True
            self._mode &= status.st_mode | 0o600  # a short private file could be guessed from its hash
        return found

    def index(self, entries: Iterable[tuple[str, str]]) -> Index:
        return {name: found for path, name in entries if (found := self.of(path))}

    def save(self) -> None:
        if self._has_news and self._path.parents[1].is_dir():
            records.write_cache(self._path, self._known, self._mode)
        self._has_news = False


def path_in(folder: Path, name: str) -> Path:
    return folder / FOLDER / f"{name.partition('.')[0]}.json"


def write(folder: Path, name: str, index: Index, mode: int = 0o666) -> None:
    write_text(path_in(folder, name), records.text(IndexRecord(index)), mode)


def load(project: Project, folder: Path, file: Staged, may_write: bool) -> Index | None:
    """Return an archive's index, or None if both are gone. `folder` has the records of the sweep that used it."""
    for place in (folder, project.staging):
        with suppress(PermissionError):
            if found := records.read_if_whole(path_in(place, file.name), IndexRecord):
                return found.entries
    archive = project.root / file.path
    try:
        index = _of_archive(str(archive), file.role in ENVIRONMENTS)
    except (OSError, Unreadable):
        return None
    with suppress(OSError):
        if may_write:
            write(project.staging, file.name, index, archive.stat().st_mode & 0o666)
    return index


def keep(project: Project, folder: Path, files: Iterable[Staged]) -> None:
    """Copy the indexes of these archives to a sweep's records, each for the readers of its archive."""
    for file in files:
        if not path_in(folder, file.name).exists() and (index := load(project, folder, file, True)) is not None:
            write(folder, file.name, index, (project.root / file.path).stat().st_mode & 0o666)


def _of_archive(path: str, is_environment: bool) -> Index:
    index: Index = {}
    with reading(path) as archive:
        for member in archive:
            if member.issym() or member.islnk():
                target = os.path.normpath(member.linkname)
                index[os.path.normpath(member.name)] = (
                    index.get(target, "") if member.islnk() else LINK + member.linkname
                )
            elif member.isfile() and (content := archive.extractfile(member)):
                index[os.path.normpath(member.name)] = hash_of(content)
    return packages(index) if is_environment else index


def packages(files: Index) -> Index:
    """Return each package's version, with a hash of its files, which can change under one version.

    What an installer writes anew each time is left out: bytecode, metadata and the scripts in bin/.
    """
    versions, contents = {}, dict[str, list[tuple[str, str]]]()
    for name in sorted(files):
        if conda := re.search(r"(?:^|/)conda-meta/(.+)-([^-]+-[^-]+)\.json$", name):
            versions[conda[1]] = conda[2]
        elif python := re.search(r"(?:^|/)lib/python(3\.\d+)/site-packages/", name):
            versions.setdefault("python", python[1])
    installed = list(_in_site_packages(files))
    versions |= filter(None, (package_of(name.partition("/")[0]) for name, _ in installed))
    for name, content in installed:
        top = name.partition("/")[0]
        if not (
            package_of(top) or top == PLATFORM_FILE or name.endswith((".pyc", ".pth")) or (top == "bin" and versions)
        ):
            contents.setdefault(top.partition(".")[0].replace("_", "-").lower(), []).append((name, content))
    hashed = {package: f"(files {short_hash(sorted(own))[:8]})" for package, own in contents.items()}
    found = {name: f"{versions.get(name, '')} {hashed.get(name, '')}".strip() for name in sorted({*versions, *hashed})}
    return found or {"(none)": ""}


def _in_site_packages(files: Index) -> Iterator[tuple[str, str]]:
    """A folder of `pip install --target` has no such name, and may or may not be packed with its own."""
    marker = "/site-packages/"
    if any(marker in name for name in files):
        return ((name.partition(marker)[2], content) for name, content in files.items() if marker in name)
    tops = {name.partition("/")[0] for name in files} - {"."}
    is_wrapped = len(tops) == 1 and f"{min(tops)}/__init__.py" not in files and not min(tops).endswith(".py")
    return ((name.partition("/")[2] if is_wrapped else name, content) for name, content in files.items())
