"""Reading gzip files with ISA-L, which is several times faster than zlib."""

from __future__ import annotations

from typing import IO, cast

SMALL_FILE_BYTES = 16384  # bytes, which cannot unpack to more than 17 MB


def open_gzip(path: str) -> IO[bytes]:
    from isal import igzip

    return cast("IO[bytes]", igzip.open(path, "rb"))


def read_if_small(path: str) -> bytes | None:
    """Return the decompressed and checked content of a small file, or None if the file is larger."""
    from isal import igzip

    with open(path, "rb", buffering=0) as stream:
        start = stream.read(SMALL_FILE_BYTES)
    return igzip.decompress(start) if len(start) < SMALL_FILE_BYTES else None


def gzip_errors() -> tuple[type[Exception], ...]:
    from isal import igzip_lib

    return (OSError, EOFError, cast("type[Exception]", igzip_lib.IsalError))


def is_intact_gzip(path: str) -> bool:
    """Return whether a gzip file can be read to its end and is not empty."""
    try:
        with open_gzip(path) as stream:
            return sum(map(len, iter(lambda: stream.read(1024**2), b""))) > 0
    except gzip_errors() as error:
        if getattr(error, "errno", None):  # an error of the file system, which may be temporary
            raise
        return False
