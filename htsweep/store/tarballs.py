"""Whether result tarballs can be read, remembered so that each is opened once."""

from __future__ import annotations

import os
from typing import IO, cast

from htsweep.files import read_cache, write_cache
from htsweep.store.folder import Store
from htsweep.worker.outbox import STAMP
from htsweep.worker.pack import COMMENTED

SMALL = 65536
READ_THROUGH = 4 * 1024**2  # a larger tarball of the recorded size is trusted until `collect` reads it


def open_gzip(path: str) -> IO[bytes]:
    from isal import igzip

    return cast("IO[bytes]", igzip.open(path, "rb"))


def gzip_errors() -> tuple[type[Exception], ...]:
    from isal import igzip_lib

    return (OSError, EOFError, cast("type[Exception]", igzip_lib.IsalError))


def damage(path: str, stamp: str, trusted: bool) -> str:
    """`stamp` is that of the batch that owns the run. A tarball with none, such as one packed by hand, is accepted."""
    from isal import igzip

    try:
        with open(path, "rb") as stream:
            start = stream.read(SMALL)
        stamped = COMMENTED + STAMP.encode()
        if start.startswith(stamped) and start[len(stamped) :].partition(b"\0")[0] != stamp.encode():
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
        return f"its tarball is damaged: {problem}"
    return "" if head[257:262] == b"ustar" else "its tarball is empty or holds no tar archive"


class Verdicts:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.known = read_cache(store.cache("tarballs")).get("runs", {})
        self.changed = False

    def stamp(self, run: int) -> list[int] | None:
        try:
            status = os.stat(self.store.tarball(run))
        except FileNotFoundError:
            return None
        return [status.st_size, status.st_mtime_ns]

    def problem(self, run: int, recorded_size: int, owner: str) -> str:
        stamp = self.stamp(run)
        if stamp is None:
            return "its tarball is missing"
        known = self.known.get(str(run))
        if not known or known[0] != stamp:
            trusted = stamp[0] == recorded_size > READ_THROUGH
            known = self.known[str(run)] = [stamp, damage(self.store.tarball(run), owner, trusted)]
            self.changed = True
        return known[1]

    def condemn(self, run: int, problem: str) -> None:
        self.known[str(run)], self.changed = [self.stamp(run), problem], True

    def save(self) -> None:
        if self.changed:
            write_cache(self.store.cache("tarballs"), {"runs": self.known})
            self.changed = False
