"""Read the new records of a growing file. If there are too many, read even samples and always the end."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import IO, NamedTuple

from ..metrics import event_format

SAMPLES = 48
FINGERPRINT_BYTES = 256  # bytes compared to tell a file that has grown from one that was rewritten
_SMALL_EVENT = re.compile(rb"(?s)(?=..\0{6}....\x09)")  # a length, its checksum, and the key of the time field


class RecordFraming(NamedTuple):
    """How to find the boundaries of a format's records."""

    find_start: Callable[[bytes], int | None]  # the start of the first record in bytes taken from anywhere
    find_end: Callable[[bytes], int]  # the end of the last complete record, in bytes that start with a record


def _find_line_start(block: bytes) -> int | None:
    return block.find(b"\n") + 1 or None


def _find_event_start(block: bytes) -> int | None:
    starts = (match.start() for match in _SMALL_EVENT.finditer(block))
    return next(
        (offset for offset in starts if event_format.record_size(block[offset : offset + event_format.HEADER])), None
    )


LINES = RecordFraming(_find_line_start, lambda block: block.rfind(b"\n") + 1)
EVENTS = RecordFraming(_find_event_start, lambda block: event_format.find_record_bounds(block)[-1])


class FileTail:
    """The read position in a file that is being appended to."""

    def __init__(self, framing: RecordFraming) -> None:
        self.framing = framing
        self.offset = 0  # the end of the last record that was read
        self._fingerprint = b""

    def _bytes_before_offset(self, file: IO[bytes]) -> bytes:
        file.seek(max(self.offset - FINGERPRINT_BYTES, 0))
        return file.read(min(self.offset, FINGERPRINT_BYTES))

    def is_same_file(self, file: IO[bytes]) -> bool:
        """Return whether the file still has the bytes that were last read, and so was not rewritten."""
        return self._bytes_before_offset(file) == self._fingerprint

    def read_new(self, file: IO[bytes], size: int, max_bytes: int) -> Iterator[tuple[int, bytes]]:
        """Yield blocks of new complete records, each after the number of bytes skipped before it."""
        for start, length in _plan_reads(self.offset, size, max_bytes):
            file.seek(start)
            block = file.read(length)
            first = 0 if start == self.offset else self.framing.find_start(block)
            records = b"" if first is None else block[first : first + self.framing.find_end(block[first:])]
            if records:
                start += first or 0
                skipped, self.offset = start - self.offset, start + len(records)
                self._fingerprint = self._bytes_before_offset(file)
                yield skipped, records


def _plan_reads(start: int, end: int, allowance: int) -> list[tuple[int, int]]:
    """Return the (offset, length) of each piece to read, with at most `allowance` bytes in total."""
    if end - start <= allowance:
        return [(start, max(end - start, 0))]
    edge, sample = allowance // 4, allowance // 2 // SAMPLES
    stride = (end - start - 2 * edge) // SAMPLES
    return [(start, edge), *((start + edge + n * stride, sample) for n in range(SAMPLES)), (end - edge, edge)]
