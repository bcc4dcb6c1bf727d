"""File hashes, and the indexes of staged archives.

An index holds the hash of each file in an archive or, for an environment, the version of each package. It is written
when the archive is staged, and copied to each sweep that uses it, so that versions can still be compared after
staging/ is cleaned. If an archive has no index, as with earlier releases, the archive itself is read.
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
from htsweep.store import records
from htsweep.store.batch import StagedFile
from htsweep.store.read_tarball import UnreadableTarball, open_tarball
from htsweep.util.files import write_text
from htsweep.worker import PLATFORM_FILE
from htsweep.worker.environment.installed_packages import parse_metadata_name

INDEX_FOLDER = "indexes"  # in staging/, and in a sweep's records
ENVIRONMENT_ROLES = ("archive", "packages")  # the roles whose indexes list packages
INDEXED_ROLES = ("code", "inputs", *ENVIRONMENT_ROLES)
LINK_PREFIX = "->"  # a link is indexed by this prefix and its target, instead of a hash
UNREADABLE = "unreadable"

FileIndex = dict[str, str]


@dataclass
class IndexRecord:
    entries: FileIndex


def hash_stream(stream: IO[bytes]) -> str:
    """Return the first 16 hex digits of a stream's SHA-256."""
    sha = hashlib.sha256()
    while block := stream.read(1024**2):
        sha.update(block)
    return sha.hexdigest()[:16]


def short_hash(value: object) -> str:
    """Return the hash of a string, or of plain values in a fixed order."""
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]


class FileHashes:
    """A cache of file hashes. A file is read again only if its size, mtime or ctime has changed."""

    def __init__(self, project: Project) -> None:
        self._path = project.staging / "cache/hashes.json"
        self._needs_saving = False
        self._mode = 0o666

    @cached_property
    def _cache(self) -> dict[str, tuple[int, int, int, str]]:
        return records.read_cache(self._path, dict[str, tuple[int, int, int, str]]) or {}

    def hash_file(self, path: str) -> str | None:
        """Return a file's hash or a link's target, or None for a folder or a missing file."""
        try:
            status = os.lstat(path)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except PermissionError:
            return UNREADABLE
        if not stat.S_ISREG(status.st_mode):
            return LINK_PREFIX + os.readlink(path) if stat.S_ISLNK(status.st_mode) else None
        stamp = (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        cached = self._cache.get(path)
        if cached and cached[:3] == stamp:
            return cached[3]
        if not os.access(path, os.R_OK):  # a colleague may be allowed to read the results, but not every file
            return UNREADABLE
        # Do not cache a very recent file: an edit within the same clock tick would not change its times.
        is_settled = time.time() - status.st_ctime > (0.05 if status.st_ctime_ns % 10**9 else 2)
        with open(path, "rb", buffering=0) as stream:
            digest = hash_stream(stream)
        if is_settled:
            self._cache[path] = (*stamp, digest)
            self._needs_saving = True
            self._mode &= status.st_mode | 0o600  # a short private file could be guessed from its hash
        return digest

    def build_index(self, entries: Iterable[tuple[str, str]]) -> FileIndex:
        return {name: digest for path, name in entries if (digest := self.hash_file(path))}

    def save(self) -> None:
        if self._needs_saving and self._path.parents[1].is_dir():
            records.write_cache(self._path, self._cache, self._mode)
        self._needs_saving = False


def index_path(folder: Path, name: str) -> Path:
    return folder / INDEX_FOLDER / f"{name.partition('.')[0]}.json"


def write_index(folder: Path, name: str, index: FileIndex, mode: int = 0o666) -> None:
    write_text(index_path(folder, name), records.to_json(IndexRecord(index)), mode)


def load_index(project: Project, folder: Path, file: StagedFile, may_write: bool) -> FileIndex | None:
    """Return an archive's index, or None if the index and the archive are both gone.

    `folder` is the records folder of the sweep that used the archive.
    """
    for parent in (folder, project.staging):
        with suppress(PermissionError):
            if record := records.read_if_valid(index_path(parent, file.name), IndexRecord):
                return record.entries
    archive = project.root / file.path
    try:
        index = _index_archive(str(archive), file.role in ENVIRONMENT_ROLES)
    except (OSError, UnreadableTarball):
        return None
    with suppress(OSError):
        if may_write:
            write_index(project.staging, file.name, index, archive.stat().st_mode & 0o666)
    return index


def copy_indexes(project: Project, folder: Path, files: Iterable[StagedFile]) -> None:
    """Copy the indexes of these archives to a sweep's records. Each index gets the mode of its archive."""
    for file in files:
        if index_path(folder, file.name).exists():
            continue
        if (index := load_index(project, folder, file, may_write=True)) is not None:
            write_index(folder, file.name, index, (project.root / file.path).stat().st_mode & 0o666)


def _index_archive(path: str, is_environment: bool) -> FileIndex:
    index: FileIndex = {}
    with open_tarball(path) as archive:
        for member in archive:
            name = os.path.normpath(member.name)
            if member.issym():
                index[name] = LINK_PREFIX + member.linkname
            elif member.islnk():
                index[name] = index.get(os.path.normpath(member.linkname), "")
            elif member.isfile() and (content := archive.extractfile(member)):
                index[name] = hash_stream(content)
    return package_versions(index) if is_environment else index


def package_versions(files: FileIndex) -> FileIndex:
    """Return each package's version and a hash of its files, since files can change without a new version.

    Bytecode, metadata and the scripts in bin/ are ignored, because they differ after every install.
    """
    versions = {}
    for name in sorted(files):
        if conda := re.search(r"(?:^|/)conda-meta/(.+)-([^-]+-[^-]+)\.json$", name):
            versions[conda[1]] = conda[2]
        elif python := re.search(r"(?:^|/)lib/python(3\.\d+)/site-packages/", name):
            versions.setdefault("python", python[1])
    installed = list(_installed_files(files))
    versions |= filter(None, (parse_metadata_name(name.partition("/")[0]) for name, _ in installed))
    contents: dict[str, list[tuple[str, str]]] = {}
    for name, digest in installed:
        top = name.partition("/")[0]
        is_metadata = parse_metadata_name(top) or top == PLATFORM_FILE
        is_generated = name.endswith((".pyc", ".pth")) or (top == "bin" and versions)
        if not (is_metadata or is_generated):
            contents.setdefault(top.partition(".")[0].replace("_", "-").lower(), []).append((name, digest))
    hashed = {package: f"(files {short_hash(sorted(entries))[:8]})" for package, entries in contents.items()}
    index = {name: f"{versions.get(name, '')} {hashed.get(name, '')}".strip() for name in sorted({*versions, *hashed})}
    return index or {"(none)": ""}


def _installed_files(files: FileIndex) -> Iterator[tuple[str, str]]:
    """Yield the name and hash of each installed file, with names relative to site-packages/.

    A `pip install --target` folder has no site-packages/, and may be packed with or without its own top folder.
    """
    marker = "/site-packages/"
    if any(marker in name for name in files):
        return ((name.partition(marker)[2], digest) for name, digest in files.items() if marker in name)
    tops = {name.partition("/")[0] for name in files} - {"."}
    is_wrapped = len(tops) == 1 and f"{min(tops)}/__init__.py" not in files and not min(tops).endswith(".py")
    return ((name.partition("/")[2] if is_wrapped else name, digest) for name, digest in files.items())
