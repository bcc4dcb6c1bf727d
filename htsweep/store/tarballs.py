"""Whether result tarballs can be read, remembered so that each is opened once."""

from __future__ import annotations

import os
from typing import IO, cast

from htsweep.files import read_cache, write_cache
from htsweep.store.folder import Store

READ_THROUGH = 4 * 1024**2  # a larger tarball of the recorded size is trusted until `collect` reads it


def open_gzip(path: str) -> IO[bytes]:
    from isal import igzip

    return cast("IO[bytes]", igzip.open(path, "rb"))


def gzip_errors() -> tuple[type[Exception], ...]:
    from isal import igzip_lib

    return (OSError, EOFError, cast("type[Exception]", igzip_lib.IsalError))


def damage(path: str) -> str:
    from isal import igzip

    try:
        if os.path.getsize(path) < 65536:
            with open(path, "rb") as stream:
                head = igzip.decompress(stream.read())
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

    def problem(self, run: int, recorded_size: int) -> str:
        stamp = self.stamp(run)
        if stamp is None:
            return "its tarball is missing"
        known = self.known.get(str(run))
        if not known or known[0] != stamp:
            trusted = stamp[0] == recorded_size > READ_THROUGH
            known = self.known[str(run)] = [stamp, "" if trusted else damage(self.store.tarball(run))]
            self.changed = True
        return known[1]

    def condemn(self, run: int, problem: str) -> None:
        self.known[str(run)], self.changed = [self.stamp(run), problem], True

    def save(self) -> None:
        if self.changed:
            write_cache(self.store.cache("tarballs"), {"runs": self.known})
            self.changed = False
