"""Checking, rewriting and deleting result tarballs. Checks are cached, so that each tarball is opened once."""

from __future__ import annotations

import os
import tarfile
import zlib
from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple, Optional, cast

from isal import igzip

from htsweep.store import records
from htsweep.store.batch import Batch
from htsweep.store.read_tarball import GZIP_ERRORS, member_path, open_gzip, open_tarball
from htsweep.store.sweep_folder import STAGED_RESULT, Store
from htsweep.util.files import exists, temporary_path
from htsweep.worker.outbox import STAMP_PREFIX, UNFINISHED_SUFFIX
from htsweep.worker.tarball import COMMENT_HEADER, ParallelGzipWriter

HEAD_BYTES = 65536
MAX_VERIFIED_BYTES = 4 * 1024**2  # a larger tarball of the recorded size is trusted until `collect` reads it
MISSING = "its tarball is missing"
FROM_EARLIER_START = "its tarball is from an earlier start, which did not finish"
FileStamp = tuple[int, int, int]  # a file's size and time, and its time of change, which no program can set


def _read_stamp(start: bytes) -> str | None:
    """Return the batch's stamp from the gzip comment at the start of a tarball, if it has one."""
    stamped = COMMENT_HEADER + STAMP_PREFIX.encode()
    return start[len(stamped) :].partition(b"\0")[0].decode("latin-1") if start.startswith(stamped) else None


def find_damage(path: str, stamp: str, trusted: bool) -> str:
    """Return what is wrong with a tarball, or "" if nothing is.

    `stamp` is that of the run's batch. A tarball without a stamp, such as one packed by hand, is accepted. If
    `trusted`, only the stamp is checked. Errors of the file system are raised, since they say nothing about the
    tarball.
    """
    try:
        with open(path, "rb", buffering=0) as stream:
            start = stream.read(HEAD_BYTES)
        actual_stamp = _read_stamp(start)
        if actual_stamp == stamp + UNFINISHED_SUFFIX:
            return FROM_EARLIER_START
        if actual_stamp not in (None, stamp):
            return "its tarball is another submission's"
        if trusted:
            return ""
        if len(start) < HEAD_BYTES:
            head = igzip.decompress(start)
        else:
            with open_gzip(path) as stream:
                head = stream.read(512)
                while stream.read(1024**2):
                    pass
    except GZIP_ERRORS as error:
        if isinstance(error, OSError) and error.errno:
            error.filename = path
            raise
        return f"its tarball is damaged: {error}"
    return "" if head[257:262] == b"ustar" else "its tarball is empty or holds no tar archive"


def can_resume_from(path: str, stamp: str) -> bool:
    """Return whether a run can resume from this tarball, whether or not the run finished."""
    stamps = (stamp, stamp + UNFINISHED_SUFFIX)
    return exists(path) and any(not find_damage(path, accepted, trusted=False) for accepted in stamps)


def rewrite_without(path: str, names: Container[str]) -> None:
    """Atomically replace a tarball by one without the named files."""
    target = Path(path).resolve()  # a large tarball may be in the site's staging area
    with target.open("rb") as old_file:
        stamp = _read_stamp(old_file.read(HEAD_BYTES))
    with temporary_path(target, target.stat().st_mode & 0o666) as draft, draft.open("wb") as stream:
        packed = ParallelGzipWriter(stream, zlib, 1, STAMP_PREFIX + stamp if stamp else "")
        with open_tarball(path) as old, tarfile.open(fileobj=cast("IO[bytes]", packed), mode="w|") as new:
            for member in old:
                if member_path(member.name) not in names:
                    new.addfile(member, old.extractfile(member) if member.isfile() else None)
        packed.close()
        stream.flush()
        os.fsync(stream.fileno())
        draft.replace(target)


def delete_tarball(store: Store, path: str | Path) -> None:
    """Delete a tarball. If it links to a file that this sweep owns in the site's staging area, delete that too."""
    if os.path.islink(path):
        target = Path(path).resolve()
        if STAGED_RESULT.fullmatch(target.name) and not store.is_foreign_staged_result(path):
            target.unlink(missing_ok=True)
    Path(path).unlink(missing_ok=True)


class TarballCheck(NamedTuple):
    """The result of checking one tarball."""

    stamp: Optional[FileStamp]
    batch: int  # the batch that the tarball was checked against
    problem: str


@dataclass
class TarballChecks:
    """The content of the cache file."""

    runs: dict[int, TarballCheck]


class TarballCheckCache:
    """The cached checks of a sweep's tarballs."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.checks = (records.read_cache(store.cache_path("tarballs"), TarballChecks) or TarballChecks({})).runs
        self.changed = False

    def _file_stamp(self, run: int) -> FileStamp | None:
        try:
            stat = os.stat(self.store.tarball(run))
        except FileNotFoundError:
            return None
        return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns

    def find_problem(self, run: int, recorded_size: int, batch: Batch) -> str:
        """Return what is wrong with a run's tarball, or "". An unchanged tarball is not opened again."""
        stamp = self._file_stamp(run)
        if stamp is None:
            return MISSING
        cached = self.checks.get(run)
        if cached and cached.stamp == stamp and cached.batch == batch.number:
            return cached.problem
        trusted = stamp[0] == recorded_size > MAX_VERIFIED_BYTES
        problem = find_damage(self.store.tarball(run), batch.stamp, trusted)
        self._record(run, TarballCheck(stamp, batch.number, problem))
        return problem

    def mark_bad(self, run: int, batch: Batch, problem: str) -> None:
        """Record damage that was found while the tarball was unpacked."""
        self._record(run, TarballCheck(self._file_stamp(run), batch.number, problem))

    def _record(self, run: int, check: TarballCheck) -> None:
        self.checks[run], self.changed = check, True

    def save(self) -> None:
        if self.changed:
            records.write_cache(self.store.cache_path("tarballs"), TarballChecks(self.checks))
            self.changed = False
