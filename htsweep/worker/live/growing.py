"""What is new in a file of records. Of more than may be read, evenly spaced samples are taken, and always the end."""

from __future__ import annotations

import re

from ..metrics import event_format
from ..tuples import NamedTuple

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import IO

SAMPLES = 48
MARK = 256  # bytes by which a file that has only grown is told from one that was written anew
_SMALL_EVENT = re.compile(rb"(?s)(?=..\0{6}....\x09)")  # its length, that one's checksum, and the key of its time


class Framing(NamedTuple):
    first: Callable[[bytes], int | None]  # where a record starts, in bytes from anywhere
    end: Callable[[bytes], int]  # where the last whole one ends, in bytes that start with one


def _first_line(block: bytes) -> int | None:
    return block.find(b"\n") + 1 or None


def _first_event(block: bytes) -> int | None:
    starts = (found.start() for found in _SMALL_EVENT.finditer(block))
    return next((at for at in starts if event_format.size_of(block[at : at + event_format.HEADER])), None)


LINES = Framing(_first_line, lambda block: block.rfind(b"\n") + 1)
EVENTS = Framing(_first_event, lambda block: event_format.whole_records(block)[-1])


class Growing:
    def __init__(self, framing: Framing) -> None:
        self.framing = framing
        self.offset = 0  # the end of the last record that was read
        self._mark = b""

    def _bytes_before_offset(self, file: IO[bytes]) -> bytes:
        file.seek(max(self.offset - MARK, 0))
        return file.read(min(self.offset, MARK))

    def goes_on(self, file: IO[bytes]) -> bool:
        return self._bytes_before_offset(file) == self._mark

    def news(self, file: IO[bytes], size: int, allowance: int) -> Iterator[tuple[int, bytes]]:
        """Whole records, each time with the number of bytes that were passed over before them."""
        for start, length in _spans(self.offset, size, allowance):
            file.seek(start)
            block = file.read(length)
            first = 0 if start == self.offset else self.framing.first(block)
            records = b"" if first is None else block[first : first + self.framing.end(block[first:])]
            if records:
                start += first or 0
                skipped, self.offset = start - self.offset, start + len(records)
                self._mark = self._bytes_before_offset(file)
                yield skipped, records


def _spans(start: int, end: int, allowance: int) -> list[tuple[int, int]]:
    """Where to read, and how much."""
    if end - start <= allowance:
        return [(start, max(end - start, 0))]
    edge, sample = allowance // 4, allowance // 2 // SAMPLES
    stride = (end - start - 2 * edge) // SAMPLES
    return [(start, edge), *((start + edge + n * stride, sample) for n in range(SAMPLES)), (end - edge, edge)]
