"""Whether result tarballs can be read, remembered so that each is opened once."""

from __future__ import annotations

import os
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
from htsweep.worker.outbox import STAMP, UNFINISHED, tarball_name
from htsweep.worker.pack import COMMENTED, Gzip

SMALL = 65536
READ_THROUGH = 4 * 1024**2  # a larger tarball of the recorded size is trusted until `collect` reads it
MANY = 500  # runs, above which a command that only reports takes a `Glance`
MISSING = "its tarball is missing"
OF_AN_EARLIER_START = "its tarball is from an earlier start, which did not finish"


def _stamp_in(start: bytes) -> str | None:
    stamped = COMMENTED + STAMP.encode()
    return start[len(stamped) :].partition(b"\0")[0].decode("latin-1") if start.startswith(stamped) else None


def damage(path: str, stamp: str, trusted: bool) -> str:
    """`stamp` is that of the batch that owns the run. A tarball with none, such as one packed by hand, is accepted.

    An error of the file system is raised, since it says nothing of the tarball.
    """
    from isal import igzip

    try:
        with open(path, "rb", buffering=0) as stream:
            start = stream.read(SMALL)
        found = _stamp_in(start)
        if found == stamp + UNFINISHED:
            return OF_AN_EARLIER_START
        if found not in (None, stamp):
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
    except gzip_errors() as problem:
        if isinstance(problem, OSError) and problem.errno:
            problem.filename = path
            raise
        return f"its tarball is damaged: {problem}"
    return "" if head[257:262] == b"ustar" else "its tarball is empty or holds no tar archive"


def is_usable(path: str, stamp: str) -> bool:
    """To go on from, whether its run finished or not."""
    return exists(path) and not all(damage(path, one, trusted=False) for one in (stamp, stamp + UNFINISHED))


def rewrite_without(path: str, names: Container[str]) -> None:
    """The tarball is the old one or the new one at any instant."""
    import tarfile

    from htsweep.store.unpacking import inner_name, reading

    target = Path(path).resolve()  # a large one may lie in the site's staging area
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
    """With the file in the site's staging area, if it is a link to one that this sweep owns."""
    if os.path.islink(path) and STAGED_RESULT.fullmatch(Path(path).resolve().name) and not store.staged_elsewhere(path):
        Path(path).resolve().unlink(missing_ok=True)
    Path(path).unlink(missing_ok=True)


Stamp = tuple[int, int]  # a file's size and time


class Verdict(NamedTuple):
    stamp: Optional[Stamp]
    batch: int  # whose tarball it was to be
    problem: str


@dataclass
class Checked:
    runs: dict[int, Verdict]


class Verdicts:
    def __init__(self, store: Store) -> None:
        self.store = store
        known = (records.read_cache(store.cache("tarballs"), Checked) or Checked({})).runs
        # Format 3 cached read errors as damage.
        self.known = {run: verdict for run, verdict in known.items() if "[Errno" not in verdict.problem}
        self.changed = False

    def stamp(self, run: int) -> Stamp | None:
        try:
            status = os.stat(self.store.tarball(run))
        except FileNotFoundError:
            return None
        return status.st_size, status.st_mtime_ns

    def problem(self, run: int, recorded_size: int, batch: Batch) -> str:
        stamp = self.stamp(run)
        if stamp is None:
            return MISSING
        known = self.known.get(run)
        if known and known.stamp == stamp and known.batch == batch.number:
            return known.problem
        trusted = stamp[0] == recorded_size > READ_THROUGH
        problem = damage(self.store.tarball(run), batch.stamp, trusted)
        self.note(run, Verdict(stamp, batch.number, problem))
        return problem

    def condemn(self, run: int, batch: Batch, problem: str) -> None:
        self.note(run, Verdict(self.stamp(run), batch.number, problem))

    def note(self, run: int, verdict: Verdict) -> None:
        self.known[run], self.changed = verdict, True

    def save(self) -> None:
        if self.changed:
            records.write_cache(self.store.cache("tarballs"), Checked(self.known))
            self.changed = False


class Glance:
    """For a report on a large sweep: one listing of its folder, and not a request to the file server for each run.

    A new tarball passes if it has its recorded size, and one that has passed, for as long as it is listed.
    """

    def __init__(self, verdicts: Verdicts) -> None:
        self.verdicts = verdicts
        self.listed = set(os.listdir(verdicts.store.folder))

    def passes(self, run: int, recorded_size: int, batch: Batch) -> bool:
        known = self.verdicts.known.get(run)
        if tarball_name(run) not in self.listed:
            return False
        if known and known.batch == batch.number:
            return not known.problem
        stamp = self.verdicts.stamp(run)
        if not stamp or stamp[0] != recorded_size:
            return False
        self.verdicts.note(run, Verdict(None, batch.number, ""))  # with no stamp, a closer look will open it
        return True
