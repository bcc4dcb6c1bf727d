"""Read the new records of a growing metric file, and parse them into rows.

If there are too many new records, evenly spaced samples are read, and always the end.
"""

from __future__ import annotations

import csv
import io
import json
import re
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import IO, TYPE_CHECKING, Any, NamedTuple

from ..metrics import parse_text
from ..metrics.name_heuristics import counter_rank
from ..metrics.tensorboard_events import FOOTER, HEADER, find_record_bounds, parse_event, record_size

if TYPE_CHECKING:
    Row = dict[str, Any]


SAMPLES = 48
FINGERPRINT_BYTES = 256  # bytes compared to tell a file that has grown from one that was rewritten
_SMALL_EVENT = re.compile(rb"(?s)(?=..\0{6}....\x09)")  # a length, its checksum, and the key of the time field
_NUMPY_TYPES = {"f2": "e", "f4": "f", "f8": "d", "i4": "i", "i8": "q", "u4": "I", "u8": "Q", "b1": "?"}


class _Framing(NamedTuple):
    """How to find the boundaries of a format's records."""

    find_start: Callable[[bytes], int | None]  # the start of the first record in bytes taken from anywhere
    find_end: Callable[[bytes], int]  # the end of the last complete record, in bytes that start with a record


def _find_line_start(block: bytes) -> int | None:
    return block.find(b"\n") + 1 or None


def _find_event_start(block: bytes) -> int | None:
    starts = (match.start() for match in _SMALL_EVENT.finditer(block))
    return next((offset for offset in starts if record_size(block[offset : offset + HEADER])), None)


LINES = _Framing(_find_line_start, lambda block: block.rfind(b"\n") + 1)
EVENTS = _Framing(_find_event_start, lambda block: find_record_bounds(block)[-1])


class FileTail:
    """The read position in a file that is being appended to."""

    def __init__(self, framing: _Framing) -> None:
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


class CsvParser:
    """Parses CSV block by block, and remembers the header."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self.separator = ","

    def __call__(self, block: bytes) -> Iterator[Row]:
        text = block.decode("utf-8-sig", "replace")
        if self.names:
            lines = (line for line in text.splitlines() if line[:1] not in ("", "#"))
            rows = list(csv.reader(lines, delimiter=self.separator, skipinitialspace=True))
        else:
            rows = self._read_header(text)
        for cells in rows:
            if not set(self.names).isdisjoint(cells) and not parse_text.has_number(parse_text.CsvLine(0, cells)):
                self.names = parse_text.parse_header(parse_text.CsvLine(0, cells))  # a new header, as after a restart
            elif not any(cells[len(self.names) :]):
                yield {name: self._parse_cell(name, cell) for name, cell in zip(self.names, cells)}

    def _parse_cell(self, name: str, cell: str) -> float | str | None:
        """Parse a cell. Only part of the file is read, so an ambiguous cell (1,234 between semicolons) is dropped."""
        value = parse_text.parse_cell(cell)
        if not (isinstance(value, str) and "," in value):
            return value
        if not parse_text.THOUSANDS_COMMAS.fullmatch(value):
            return parse_text.parse_cell(value.replace(",", ".")) if self.separator != "," else None
        is_sure = self.separator == "," or "." in value or counter_rank(name)
        return float(value.replace(",", "")) if is_sure else None

    def _read_header(self, text: str) -> list[list[str]]:
        """Find and remember the header, and return the rows below it."""
        lines = parse_text.split_csv(text)
        start = parse_text.find_header(lines) if any(map(parse_text.has_number, lines)) else None
        if start is None:
            return []
        self.names, self.separator = parse_text.parse_header(lines[start]), parse_text.detect_separator(text)
        return [line.cells for line in lines[start + 1 :]]


def parse_json_lines(block: bytes) -> Iterator[Row]:
    for line in block.splitlines():
        with suppress(ValueError, AttributeError):  # a truncated line, or not an object
            yield parse_text.json_to_row(json.loads(line))


def parse_events(block: bytes) -> Iterator[Row]:
    bounds = find_record_bounds(block)
    for start, end in zip(bounds, bounds[1:]):
        event = block[start + HEADER : end - FOOTER]
        step, scalars = parse_event(event)
        metrics = (scalar for scalar in scalars if not counter_rank(scalar.tag))
        values = {tag: struct.unpack_from(struct_format, event, offset)[0] for tag, offset, struct_format in metrics}
        yield {"step": step, **values}


def parse_printed(name: str, pattern: str, block: bytes) -> Iterator[Row]:
    """Yield a row for each match of the user's pattern in printed output."""
    for match in parse_text.find_printed(pattern, block):
        yield {name if group == "value" else group: parse_text.parse_cell(cell) for group, cell in match.items()}


def parse_json_document(data: bytes) -> Iterator[list[Row]]:
    """Yield a JSON document's tables: its single numbers, each list of objects, and its lists of numbers."""
    fields = dict(parse_text.flatten_json({"": json.loads(data)}))
    yield [fields]
    for name, items in fields.items():
        if isinstance(items, list):
            records = (parse_text.json_to_row(item) for item in items if isinstance(item, dict))
            yield [{f"{name}.{key}".lstrip("."): value for key, value in row.items()} for row in records]
    columns = {name or "value": items for name, items in fields.items() if parse_text.is_number_list(items)}
    yield from _columns_to_tables(columns)


def parse_npz(data: bytes) -> Iterator[list[Row]]:
    """Yield the tables of a .npz file, if it has a step array as Stable-Baselines3's evaluations do."""
    import zipfile  # slow to import, and few runs need it

    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        small = (member for member in archive.infolist() if member.file_size <= 4 * len(data))
        members = {member.filename[: -len(".npy")]: member for member in small}
        if any(map(counter_rank, members)):
            means = {name: _read_row_means(archive.read(member)) for name, member in members.items()}
            yield from _columns_to_tables({"return" if name == "results" else name: means[name] for name in means})


def _read_row_means(array: bytes) -> list[float]:
    """Return the mean of each row of a .npy file, or nothing unless it holds plain numbers."""
    header, _, data = array[10:].partition(b"\n")
    match = re.search(r"'[<|](\w+)', 'fortran_order': False, 'shape': \(([1-9]\d*)", header.decode("latin-1"))
    if not (match and data and match[1] in _NUMPY_TYPES):
        return []
    numbers = [number for (number,) in struct.iter_unpack("<" + _NUMPY_TYPES[match[1]], data)]
    width = len(numbers) // int(match[2])
    return [sum(numbers[start : start + width]) / width for start in range(0, len(numbers), width)]


def _columns_to_tables(columns: dict[str, list[float]]) -> Iterator[list[Row]]:
    """Yield one table for each group of columns with the same length."""
    for length in dict.fromkeys(map(len, columns.values())):
        same_length = {name: numbers for name, numbers in columns.items() if len(numbers) == length}
        yield [dict(zip(same_length, row)) for row in zip(*same_length.values())]
