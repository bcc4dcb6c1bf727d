"""Parse each metric format into rows of numbers and words, piece by piece or as a whole file."""

from __future__ import annotations

import csv
import io
import json
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from ..metrics import csv_lines, event_format, json_rows, spelling, vocabulary

if TYPE_CHECKING:
    Row = dict[str, Any]

_NUMPY_TYPES = {"f2": "e", "f4": "f", "f8": "d", "i4": "i", "i8": "q", "u4": "I", "u8": "Q", "b1": "?"}
_ANSI_STYLE = re.compile(r"\x1b\[[\d;]*m")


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
            if not set(self.names).isdisjoint(cells) and not csv_lines.has_number(csv_lines.CsvLine(0, cells)):
                self.names = csv_lines.parse_header(csv_lines.CsvLine(0, cells))  # a new header, as after a restart
            elif not any(cells[len(self.names) :]):
                yield {name: self._parse_cell(name, cell) for name, cell in zip(self.names, cells)}

    def _parse_cell(self, name: str, cell: str) -> float | str | None:
        """Parse a cell. Only part of the file is read, so an ambiguous cell (1,234 between semicolons) is dropped."""
        value = spelling.parse_cell(cell)
        if not (isinstance(value, str) and "," in value):
            return value
        if not spelling.THOUSANDS_COMMAS.fullmatch(value):
            return spelling.parse_cell(value.replace(",", ".")) if self.separator != "," else None
        is_sure = self.separator == "," or "." in value or vocabulary.counter_rank(name)
        return float(value.replace(",", "")) if is_sure else None

    def _read_header(self, text: str) -> list[list[str]]:
        """Find and remember the header, and return the rows below it."""
        lines = csv_lines.split_csv(text)
        start = csv_lines.find_header(lines) if any(map(csv_lines.has_number, lines)) else None
        if start is None:
            return []
        self.names, self.separator = csv_lines.parse_header(lines[start]), csv_lines.detect_separator(text)
        return [line.cells for line in lines[start + 1 :]]


def parse_json_lines(block: bytes) -> Iterator[Row]:
    for line in block.splitlines():
        with suppress(ValueError, AttributeError):  # a truncated line, or not an object
            yield json_rows.json_to_row(json.loads(line))


def parse_events(block: bytes) -> Iterator[Row]:
    bounds = event_format.find_record_bounds(block)
    for start, end in zip(bounds, bounds[1:]):
        event = block[start + event_format.HEADER : end - event_format.FOOTER]
        step, scalars = event_format.parse_event(event)
        metrics = (scalar for scalar in scalars if not vocabulary.counter_rank(scalar.tag))
        yield {
            "step": step,
            **{tag: struct.unpack_from(struct_format, event, offset)[0] for tag, offset, struct_format in metrics},
        }


def parse_printed(name: str, pattern: str, block: bytes) -> Iterator[Row]:
    """Yield a row for each match of the user's pattern in printed output."""
    text = _ANSI_STYLE.sub("", block.decode("utf-8", "replace").replace("\r\n", "\n"))
    for match in re.finditer(pattern, text, re.M):
        groups = {group: spelling.parse_cell(cell.rstrip(",;:|")) for group, cell in match.groupdict("").items()}
        yield {name if group == "value" else group: number for group, number in groups.items()}


def parse_json_document(data: bytes) -> Iterator[list[Row]]:
    """Yield a JSON document's tables: its single numbers, each list of objects, and its lists of numbers."""
    fields = dict(json_rows.flatten_json({"": json.loads(data)}))
    yield [fields]
    for name, items in fields.items():
        if isinstance(items, list):
            records = (json_rows.json_to_row(item) for item in items if isinstance(item, dict))
            yield [{f"{name}.{key}".lstrip("."): value for key, value in row.items()} for row in records]
    yield from _columns_to_tables(
        {name or "value": items for name, items in fields.items() if json_rows.is_number_list(items)}
    )


def parse_npz(data: bytes) -> Iterator[list[Row]]:
    """Yield the tables of a .npz file, if it has a step array as Stable-Baselines3's evaluations do."""
    import zipfile  # slow to import, and few runs need it

    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = {
            member.filename[: -len(".npy")]: member
            for member in archive.infolist()
            if member.file_size <= 4 * len(data)
        }
        if any(map(vocabulary.counter_rank, members)):
            means = {name: _read_row_means(archive.read(member)) for name, member in members.items()}
            yield from _columns_to_tables(
                {"return" if name == "results" else name: values for name, values in means.items()}
            )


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
