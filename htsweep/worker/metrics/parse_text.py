"""Parse text logs: numbers in cells, printed output, CSV lines and headers, JSON objects, and truncated rows."""

from __future__ import annotations

import csv
import io
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from .name_heuristics import counter_rank, is_episode_list, mentions_group

_SPECIAL_CELLS = {"true": 1.0, "false": 0.0, **dict.fromkeys(("", "na", "n/a", "#n/a", "<na>", "null", "none", "-"))}
_WRAPPED_NUMBER = re.compile(r"(?:tensor|array|np\.float\d+)\(\[?([^\],)]*).*\)|\[([^,\s]*)\]|(.*?) ?%", re.I)
_NEGATIVE = re.compile(r"\((\d[\d.,]*)\)|(\d[\d.,]*)-")  # (5) and 5- are how spreadsheets can show -5
_DIGIT_SPACES = re.compile(r"(?<=\d)[ '\u2019](?=\d{3}(?!\d))")
NUMERAL = re.compile(r"[-+]?[\d.,]*\d(e[-+]?\d+)?", re.I)
THOUSANDS_COMMAS = re.compile(r"-?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
_ANSI_STYLE = re.compile(r"\x1b\[[\d;]*m")
MONITOR_COLUMNS = {"r": "return", "l": "length"}  # columns of Gym's and Stable-Baselines3's monitor files
INDEX_COLUMN = "index column"
MAX_TITLE_LINES = 50
_MAX_LINES_ABOVE_HEADER = 2  # lines allowed above the header when the file's name does not say that it is a table
MAX_LIST_METRICS = 100  # the longest list whose numbers each become a metric
EDGE_BYTES = 65536  # bytes to read from each end of a file
WRITE_BUFFER = 4096  # a smaller file cannot have been cut at the end of a write buffer


def looks_like_number(cell: str) -> bool:
    return isinstance(parse_cell(cell), float) or bool(NUMERAL.fullmatch(strip_number(cell)))


def strip_number(cell: str) -> str:
    """Remove what surrounds a number, such as `tensor(...)`, brackets or `%`, and the spaces between its digits."""
    text = unicodedata.normalize("NFKC", cell).strip().replace("\u2212", "-")
    for pattern, sign in ((_WRAPPED_NUMBER, ""), (_NEGATIVE, "-")):
        match = pattern.fullmatch(text)
        if match:
            text = sign + match[match.lastindex or 0]
    return _DIGIT_SPACES.sub("", text)


def parse_cell(cell: str) -> float | str | None:
    """Return the cell's number, or its text if it is not a number, or None if it is empty or NA."""
    try:
        return float(cell)
    except ValueError:
        text = strip_number(cell)
    try:
        return float(text)
    except ValueError:
        return _SPECIAL_CELLS.get(text.lower(), text)


def find_printed(pattern: str, output: bytes) -> list[dict[str, str]]:
    """Return the named groups of each match in a program's printed output, without colours or closing punctuation."""
    text = _ANSI_STYLE.sub("", output.decode("utf-8", "replace").replace("\r\n", "\n"))
    matches = (match.groupdict("") for match in re.finditer(pattern, text, re.M))
    return [{group: cell.rstrip(",;:|") for group, cell in match.items()} for match in matches]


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
    return any(map(counter_rank, line.cells)) and not has_number(line)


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


class KeyedRows(list):  # type: ignore[type-arg]  # Python 3.7 takes no parameter here
    """The rows of a JSON object whose keys are all numbers, such as epochs."""


def is_json_number(value: Any) -> bool:
    return isinstance(value, (int, float))


def is_number_list(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(map(is_json_number, value))


def json_to_row(record: Mapping[str, Any]) -> dict[str, Any]:
    """Flatten a JSON object into a row.

    A list of numbers is averaged if its name suggests episodes. Otherwise each of its numbers becomes a metric.
    """
    row = {}
    for name, value in flatten_json(record, keys_as_steps=False):
        if not is_number_list(value):
            row[name] = value
        elif is_episode_list(name):
            row[name] = sum(value) / len(value)
        elif len(value) <= MAX_LIST_METRICS:
            row.update((f"{name}[{index}]", number) for index, number in enumerate(value))
    return row


def flatten_json(record: Mapping[str, Any], prefix: str = "", keys_as_steps: bool = True) -> Iterator[tuple[str, Any]]:
    """Yield the fields of nested objects under dotted names.

    With `keys_as_steps`, an object whose keys are numbers becomes a list, unless its name suggests folds or seeds.
    """
    for name, value in record.items():
        if not isinstance(value, dict) or _is_sacred_number(value):
            yield prefix + name, value if isinstance(value, float) else _decode_numbers(value)
        elif keys_as_steps and len(value) > 1 and all(map(str.isdecimal, value)) and not mentions_group(name):
            yield prefix + name, _keyed_object_to_list(value)
        else:
            yield from flatten_json(value, f"{prefix}{name}." if prefix or name else "", keys_as_steps)


def _keyed_object_to_list(entries: dict[str, Any]) -> list[Any]:
    """Convert an object with numeric keys to a list. The keys are steps, or row numbers as pandas writes them."""
    has_row_numbers = list(entries) == list(map(str, range(len(entries))))
    if has_row_numbers and not any(isinstance(entry, dict) for entry in entries.values()):
        return _decode_numbers(list(entries.values()))
    rows = KeyedRows()
    for key, entry in entries.items():
        fields = entry if isinstance(entry, dict) else {"value": entry}
        rows.append({"step": int(key), **fields})
    return rows


def _is_sacred_number(value: Any) -> bool:
    """Return whether a value is a NumPy number as Sacred writes it."""
    return isinstance(value, dict) and "py/object" in value and "value" in value


def _decode_numbers(value: Any) -> Any:
    """Convert NumPy numbers that Sacred wrapped, or that `json.dumps(default=str)` wrote as text."""
    if _is_sacred_number(value):
        return value["value"]
    if isinstance(value, list):
        return list(map(_decode_numbers, value))
    if isinstance(value, str) and re.fullmatch(r"-?(\d+\.?\d*(e[-+]?\d+)?|nan|inf(inity)?)", value, re.I):
        return float(value)
    return value


def truncated_row_length(file_format: str, start: bytes, end: bytes, killed: bool) -> int:
    """Return the length of a truncated last row, or 0. `start` and `end` are the first and last bytes of the file.

    Some programs never end a file with a newline, so a last line counts as complete unless shown otherwise.
    """
    before, newline, last = end.rpartition(b"\n")
    if not (newline and last):
        return 0
    if file_format == "jsonl":
        return 0 if _is_json(last) else len(last)
    names = re.split(r"[^\w/ .-]+", start.decode("utf-8", "replace"))
    # without a step column it may not be a log
    if file_format != "csv" or not any(map(counter_rank, names)):
        return 0
    separator = detect_separator(before.decode("utf-8", "replace")).encode()
    is_short = last.count(separator) < before.rpartition(b"\n")[2].count(separator)
    return len(last) if is_short or (killed and len(end) >= WRITE_BUFFER) else 0


def _is_json(line: bytes) -> bool:
    try:
        json.loads(line)
    except ValueError:
        return False
    return True
