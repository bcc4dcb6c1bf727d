"""Checking, rewriting and deleting result tarballs. Checks are cached, so that each tarball is opened once."""

from __future__ import annotations

import os
import tarfile
import zlib
from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple, Optional, cast

from htsweep.files import drafting, exists
from htsweep.store import records
from htsweep.store.batch import Batch
from htsweep.store.folder import STAGED_RESULT, Store
from htsweep.store.gzips import gzip_errors, open_gzip
from htsweep.store.unpacking import inner_name, reading
from htsweep.worker.outbox import STAMP, UNFINISHED
from htsweep.worker.pack import COMMENTED, Gzip

SMALL = 65536
READ_THROUGH = 4 * 1024**2  # a larger tarball of the recorded size is trusted until `collect` reads it
MISSING = "its tarball is missing"
OF_AN_EARLIER_START = "its tarball is from an earlier start, which did not finish"


def _stamp_in(start: bytes) -> str | None:
    """Return the batch's stamp from the gzip comment at the start of a tarball, if it has one."""
    stamped = COMMENTED + STAMP.encode()
    return start[len(stamped) :].partition(b"\0")[0].decode("latin-1") if start.startswith(stamped) else None


def damage(path: str, stamp: str, trusted: bool) -> str:
    """Return what is wrong with a tarball, or "" if nothing is.

    `stamp` is that of the run's batch. A tarball without a stamp, such as one packed by hand, is accepted. If
    `trusted`, only the stamp is checked. Errors of the file system are raised, since they say nothing about the
    tarball.
    """
    from isal import igzip

    try:
        with open(path, "rb", buffering=0) as stream:
            start = stream.read(SMALL)
        actual_stamp = _stamp_in(start)
        if actual_stamp == stamp + UNFINISHED:
            return OF_AN_EARLIER_START
        if actual_stamp not in (None, stamp):
            return "its tarball is another submission's"
        if trusted:
            return ""
        if len(start) < SMALL:
            head = igzip.decompress(start)
        else:
            with open_gzip(path) as stream:
                head = stream.read(512)
                while stream.read(1024**2):
                    pass
    except gzip_errors() as error:
        if isinstance(error, OSError) and error.errno:
            error.filename = path
            raise
        return f"its tarball is damaged: {error}"
    return "" if head[257:262] == b"ustar" else "its tarball is empty or holds no tar archive"


def is_usable(path: str, stamp: str) -> bool:
    """Return whether a run can resume from this tarball, whether or not the run finished."""
    return exists(path) and not all(damage(path, accepted, trusted=False) for accepted in (stamp, stamp + UNFINISHED))


def rewrite_without(path: str, names: Container[str]) -> None:
    """Atomically replace a tarball by one without the named files."""
    target = Path(path).resolve()  # a large tarball may be in the site's staging area
    with target.open("rb") as old_file:
        stamp = _stamp_in(old_file.read(SMALL))
    with drafting(target, target.stat().st_mode & 0o666) as draft, draft.open("wb") as stream:
        packed = Gzip(stream, zlib, 1, STAMP + stamp if stamp else "")
        with reading(path) as old, tarfile.open(fileobj=cast("IO[bytes]", packed), mode="w|") as new:
            for member in old:
                if inner_name(member.name) not in names:
                    new.addfile(member, old.extractfile(member) if member.isfile() else None)
        packed.close()
        stream.flush()
        os.fsync(stream.fileno())
        draft.replace(target)


def delete(store: Store, path: str | Path) -> None:
    """Delete a tarball. If it links to a file that this sweep owns in the site's staging area, delete that too."""
    if os.path.islink(path) and STAGED_RESULT.fullmatch(Path(path).resolve().name) and not store.staged_elsewhere(path):
        Path(path).resolve().unlink(missing_ok=True)
    Path(path).unlink(missing_ok=True)


Stamp = tuple[int, int]  # a file's size and time


class Verdict(NamedTuple):
    """The result of checking one tarball."""

    stamp: Optional[Stamp]
    batch: int  # the batch that the tarball was checked against
    problem: str


@dataclass
class Checked:
    """The content of the cache file."""

    runs: dict[int, Verdict]


class Verdicts:
    """The cached checks of a sweep's tarballs."""

    def __init__(self, store: Store) -> None:
        self.store = store
        cached = (records.read_cache(store.cache("tarballs"), Checked) or Checked({})).runs
        # Format 3 cached read errors as damage.
        self.known = {run: check for run, check in cached.items() if "[Errno" not in check.problem}
        self.changed = False

    def stamp(self, run: int) -> Stamp | None:
        try:
            stat = os.stat(self.store.tarball(run))
        except FileNotFoundError:
            return None
        return stat.st_size, stat.st_mtime_ns

    def problem(self, run: int, recorded_size: int, batch: Batch) -> str:
        """Return what is wrong with a run's tarball, or "". An unchanged tarball is not opened again."""
        stamp = self.stamp(run)
        if stamp is None:
            return MISSING
        cached = self.known.get(run)
        if cached and cached.stamp == stamp and cached.batch == batch.number:
            return cached.problem
        trusted = stamp[0] == recorded_size > READ_THROUGH
        problem = damage(self.store.tarball(run), batch.stamp, trusted)
        self.note(run, Verdict(stamp, batch.number, problem))
        return problem

    def condemn(self, run: int, batch: Batch, problem: str) -> None:
        """Record damage that was found while the tarball was unpacked."""
        self.note(run, Verdict(self.stamp(run), batch.number, problem))

    def note(self, run: int, check: Verdict) -> None:
        self.known[run], self.changed = check, True

    def save(self) -> None:
        if self.changed:
            records.write_cache(self.store.cache("tarballs"), Checked(self.known))
            self.changed = False
