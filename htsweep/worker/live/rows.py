"""Each format as rows of numbers and words. A reader is given a file piece by piece, or whole."""

from __future__ import annotations

import csv
import io
import json
import re
import struct
from contextlib import suppress

from ..metrics import csv_lines, event_format, json_rows, spelling, vocabulary

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    Row = dict[str, Any]

_NUMPY_TYPES = {"f2": "e", "f4": "f", "f8": "d", "i4": "i", "i8": "q", "u4": "I", "u8": "Q", "b1": "?"}
_STYLE = re.compile(r"\x1b\[[\d;]*m")


class Table:
    """CSV and its like. It remembers the header."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self.separator = ","

    def __call__(self, block: bytes) -> Iterator[Row]:
        text = block.decode("utf-8-sig", "replace")
        if self.names:
            lines = (line for line in text.splitlines() if line[:1] not in ("", "#"))
            rows = list(csv.reader(lines, delimiter=self.separator, skipinitialspace=True))
        else:
            rows = self._below_the_header(text)
        for cells in rows:
            if not set(self.names).isdisjoint(cells) and not csv_lines.has_a_number(csv_lines.Line(0, cells)):
                self.names = csv_lines.names_in(csv_lines.Line(0, cells))  # as after a restart
            elif not any(cells[len(self.names) :]):
                yield {name: self._meaning(name, cell) for name, cell in zip(self.names, cells)}

    def _meaning(self, name: str, cell: str) -> float | str | None:
        """With only part of the file to go by, a value such as 1,234 between semicolons is left out."""
        meaning = spelling.meaning_of(cell)
        if not (isinstance(meaning, str) and "," in meaning):
            return meaning
        if not spelling.THOUSANDS_COMMAS.fullmatch(meaning):
            return spelling.meaning_of(meaning.replace(",", ".")) if self.separator != "," else None
        is_sure = self.separator == "," or "." in meaning or vocabulary.counter_rank(name)
        return float(meaning.replace(",", "")) if is_sure else None

    def _below_the_header(self, text: str) -> list[list[str]]:
        lines = csv_lines.split(text)
        start = csv_lines.header_index(lines) if any(map(csv_lines.has_a_number, lines)) else None
        if start is None:
            return []
        self.names, self.separator = csv_lines.names_in(lines[start]), csv_lines.separator_of(text)
        return [line.cells for line in lines[start + 1 :]]


def json_lines(block: bytes) -> Iterator[Row]:
    for line in block.splitlines():
        with suppress(ValueError, AttributeError):  # half a line, or no object
            yield json_rows.row_of(json.loads(line))


def events(block: bytes) -> Iterator[Row]:
    bounds = event_format.whole_records(block)
    for start, end in zip(bounds, bounds[1:]):
        event = block[start + event_format.HEADER : end - event_format.FOOTER]
        step, scalars = event_format.parsed(event)
        own = (one for one in scalars if not vocabulary.counter_rank(one.tag))
        yield {"step": step, **{tag: struct.unpack_from(form, event, at)[0] for tag, at, form in own}}


def printed(name: str, pattern: str, block: bytes) -> Iterator[Row]:
    text = _STYLE.sub("", block.decode("utf-8", "replace").replace("\r\n", "\n"))
    for match in re.finditer(pattern, text, re.M):
        found = {group: spelling.meaning_of(cell.rstrip(",;:|")) for group, cell in match.groupdict("").items()}
        yield {name if group == "value" else group: number for group, number in found.items()}


def json_document(data: bytes) -> Iterator[list[Row]]:
    """Its tables: its single numbers, each list of objects, and its lists of numbers as columns."""
    fields = dict(json_rows.flat({"": json.loads(data)}))
    yield [fields]
    for name, items in fields.items():
        if isinstance(items, list):
            own = (json_rows.row_of(item) for item in items if isinstance(item, dict))
            yield [{f"{name}.{key}".lstrip("."): value for key, value in row.items()} for row in own]
    yield from _across({name or "value": items for name, items in fields.items() if json_rows.are_numbers(items)})


def numpy_archive(data: bytes) -> Iterator[list[Row]]:
    """Only one that has steps, as Stable-Baselines3's evaluations do."""
    import zipfile

    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = {one.filename[: -len(".npy")]: one for one in archive.infolist() if one.file_size <= 4 * len(data)}
        if any(map(vocabulary.counter_rank, members)):
            means = {name: _means(archive.read(one)) for name, one in members.items()}
            yield from _across({"return" if name == "results" else name: found for name, found in means.items()})


def _means(array: bytes) -> list[float]:
    """Of each row of a .npy file; nothing, unless it holds plain numbers."""
    header, _, data = array[10:].partition(b"\n")
    found = re.search(r"'[<|](\w+)', 'fortran_order': False, 'shape': \(([1-9]\d*)", header.decode("latin-1"))
    if not (found and data and found[1] in _NUMPY_TYPES):
        return []
    numbers = [number for (number,) in struct.iter_unpack("<" + _NUMPY_TYPES[found[1]], data)]
    width = len(numbers) // int(found[2])
    return [sum(numbers[at : at + width]) / width for at in range(0, len(numbers), width)]


def _across(columns: dict[str, list[float]]) -> Iterator[list[Row]]:
    """Columns of one length belong together."""
    for length in dict.fromkeys(map(len, columns.values())):
        alike = {name: numbers for name, numbers in columns.items() if len(numbers) == length}
        yield [dict(zip(alike, row)) for row in zip(*alike.values())]
