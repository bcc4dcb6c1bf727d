"""Split CSV text into lines and cells, and find its separator and header."""

from __future__ import annotations

import csv
import io
from collections import Counter
from typing import NamedTuple

from . import vocabulary
from .spelling import looks_like_number

MONITOR_COLUMNS = {"r": "return", "l": "length"}  # columns of Gym's and Stable-Baselines3's monitor files
INDEX_COLUMN = "index column"
MAX_TITLE_LINES = 50
_MAX_LINES_ABOVE_HEADER = 2  # lines allowed above the header when the file's name does not say that it is a table


class CsvLine(NamedTuple):
    """The cells of one line, with the line's number in the file."""

    number: int
    cells: list[str]


def split_csv(text: str) -> list[CsvLine]:
    """Return the lines that are not empty or comments. A header written as a comment, as NumPy does, is kept."""
    lines = list(io.StringIO(text, newline=None))
    filled = _content_lines(lines)
    separator = _most_common_separator(filled[-20:])
    is_headless = bool(filled) and looks_like_number(filled[0].strip().split(separator)[0])
    for index, line in enumerate(lines):
        if line[0] == "#":
            is_header = is_headless and lines[index + 1 : index + 2] == filled[:1]
            lines[index] = line[1:].lstrip(" ") if is_header else "\n"
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    return [CsvLine(reader.line_num, row) for row in reader if any(row) and "".join(row).strip()]


def _content_lines(lines: list[str]) -> list[str]:
    return [line for line in lines if line.strip(' \t\n,;"') and line[0] != "#"]


def detect_separator(text: str) -> str:
    return _most_common_separator(_content_lines(list(io.StringIO(text, newline=None)))[-20:])


def _most_common_separator(sample: list[str]) -> str:
    """Return the separator that most lines contain. A space is the separator only if there is no other."""
    counts = {mark: sum(mark in line for line in sample) for mark in "\t;|,"}
    if sample and not any(counts.values()) and len(sample[-1].split()) > 1:
        return " "
    return max(counts, key=counts.__getitem__)


def has_number(line: CsvLine) -> bool:
    return any(map(looks_like_number, line.cells))


def _is_header_with_step(line: CsvLine) -> bool:
    return any(map(vocabulary.counter_rank, line.cells)) and not has_number(line)


def find_header(lines: list[CsvLine]) -> int | None:
    """Return the index of the header, or None if there is none.

    The header is the fullest line above the numbers. Lines above the header are a title, even if they have numbers.
    """
    step_line = next((index for index, line in enumerate(lines[:MAX_TITLE_LINES]) if _is_header_with_step(line)), 0)
    first_data = next((index for index in range(step_line, len(lines)) if has_number(lines[index])), len(lines))
    if first_data == 0:
        return None
    return max(
        range(step_line, first_data),
        key=lambda index: (_is_header_with_step(lines[index]), sum(map(bool, lines[index].cells))),
    )


def parse_header(header: CsvLine) -> list[str]:
    """Return the column names. Repeated names are numbered, and pandas' unnamed first column gets a name."""
    seen: Counter[str] = Counter()
    names = []
    for name in (cell.strip() for cell in header.cells):
        seen[name] += 1
        names.append(f"{name} ({seen[name]})" if name and seen[name] > 1 else name)
    return [names[0] or INDEX_COLUMN, *names[1:]]


def looks_like_table(text: str) -> bool:
    """Return whether text starts like a table.

    A table has a header near the top and then mostly numeric lines of the same width, or else one number per line.
    """
    try:
        rows = [line.cells for line in split_csv(text)[:20]]
    except csv.Error:
        return False
    numeric = [2 * sum(map(looks_like_number, row)) > sum(map(bool, row)) for row in rows]
    if not any(numeric[: _MAX_LINES_ABOVE_HEADER + 2]):
        return False
    first = numeric.index(True)
    if first == 0:
        return all(numeric) and all(len(row) == 1 for row in rows)
    header, below = rows[first - 1], rows[first:-1] or rows[first:]
    is_header = len(header) > 1 and not any(map(looks_like_number, header))
    return is_header and all(abs(len(row) - len(header)) <= 1 for row in below)
