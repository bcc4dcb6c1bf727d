"""What all readers share. A reader gets a file in pieces, so that it can follow a growing file or read a large one."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ..file_formats import is_wanted
from ..paths import original_path
from ..table import Table

MAX_BYTES = 256 * 1024**2
_MAX_QUOTED_BYTES = 65536


def _to_floats(cells: Sequence[str]) -> list[float]:
    return list(map(float, cells))


class ReadOptions(NamedTuple):
    """The `metric` setting, and two parsers that analysis replaces with faster ones. Both raise ValueError."""

    name: str = ""
    file: str = ""
    step: str = ""
    pattern: str = ""
    to_floats: Callable[[Sequence[str]], list[float]] = _to_floats
    parse_json: Callable[[bytes], Any] = json.loads


class Reader:
    """Reads one file. Unless a subclass reads records as they come, the file is parsed in `finish`."""

    max_bytes: float = MAX_BYTES
    is_incremental = False  # whether `tables` is up to date after each `feed`
    can_skip = False

    def __init__(self, path: str, options: ReadOptions) -> None:
        self.path, self.options = path, options  # the files of one log, as MLflow writes them, share a path
        self.is_wanted = is_wanted(original_path(path), options.file, options.pattern)
        self.tables: list[Table] = []
        self.errors: dict[str, str] = {}  # for each kind of problem, the first part that could not be read
        self.rest = bytearray()  # what has not been parsed yet

    def feed(self, data: bytes) -> None:
        """Take the next bytes of the file."""
        self.rest += data

    def finish(self) -> None:
        """Parse what is left, at the end of the file."""

    def skip(self, size: int, following: bytes) -> None:
        """Go on with `following`, after a gap of `size` bytes that are not read."""
        raise NotImplementedError


class LineReader(Reader):
    """Reads a file of lines into one table."""

    is_incremental = can_skip = True
    quote = b""  # a line does not end between two of these

    def __init__(self, path: str, options: ReadOptions) -> None:
        super().__init__(path, options)
        self.table = Table()
        self.tables.append(self.table)
        self.size = 0  # of the lines so far, with the skipped ones
        self.line_count = 0

    def feed(self, data: bytes) -> None:
        self.rest += data
        end = self.rest.rfind(b"\n") + 1
        if self.quote and self.quote in self.rest:
            cut = end
            is_open = self.rest.count(self.quote, 0, cut) % 2
            while is_open and cut > end - _MAX_QUOTED_BYTES:
                line_end, cut = cut, self.rest.rfind(b"\n", 0, cut - 1) + 1
                is_open ^= self.rest.count(self.quote, cut, line_end) % 2
            end = end if is_open else cut
        self._take(end)

    def finish(self) -> None:
        self._take(len(self.rest))

    def _take(self, end: int) -> None:
        if end:
            lines, self.rest = bytes(self.rest[:end]), self.rest[end:]
            self.read_lines(lines)
            self.size += end
            self.line_count += lines.count(b"\n")

    def skip(self, size: int, following: bytes) -> None:
        start = following.find(b"\n") + 1 or len(following)
        size += len(self.rest) + start
        self.table.length += round(size * self.table.length / max(self.size, 1))  # an estimate
        self.size += size
        self.rest.clear()
        self.feed(following[start:])

    def read_lines(self, lines: bytes) -> None:
        """Add the rows of these lines. Only the last line of the file can lack its newline."""
        raise NotImplementedError


def decode(data: bytes) -> str:
    return data.decode("utf-8-sig", "replace")
