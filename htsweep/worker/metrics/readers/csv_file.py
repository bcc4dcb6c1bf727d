"""Read tables with any usual separator. These include the logs of Keras, Lightning and Stable-Baselines3."""

from __future__ import annotations

import csv
import io
import itertools
import operator
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from ..cells import has_commas, looks_like_number, parse_cell, parse_columns
from ..file_formats import matches_file_setting
from ..name_heuristics import counter_rank, file_stem, is_score_name
from ..paths import original_path
from ..table import INDEX_COLUMN
from . import arrays
from .base import LineReader, Reader, ReadOptions, decode

MAX_TITLE_LINES = 50
_MAX_LINES_ABOVE_HEADER = 2  # in a file whose name does not say that it is a table
_SAMPLE = 20  # lines or cells


class CsvLine(NamedTuple):
    """The cells of one line, with the line's number in the file."""

    number: int
    cells: list[str]


def detect_separator(text: str) -> str:
    """Return the separator that most of the last lines contain, or of several, the one that a header has too.

    A space is the separator only if there is no other.
    """
    lines = [line for line in text.splitlines() if line.strip(' \t,;"') and line[0] != "#"]
    sample = lines[-_SAMPLE:]
    counts = {mark: sum(mark in line for line in sample) if mark in text else 0 for mark in "\t;|,"}
    if sample and not any(counts.values()) and len(sample[-1].split()) > 1:
        return " "
    headers = "".join(line for line in lines[:MAX_TITLE_LINES] if not re.search(r"\b\d", line))
    return max(counts, key=lambda mark: (counts[mark], mark in headers))


def split_csv(text: str, separator: str = "") -> list[CsvLine]:
    """Return the lines that are not empty or comments. A header written as a comment, as NumPy does, is kept."""
    lines, separator = list(io.StringIO(text, newline=None)), separator or detect_separator(text)
    first = next((index for index, line in enumerate(lines) if line.strip() and line[0] != "#"), 0)
    if first and looks_like_number(lines[first].strip().split(separator)[0]):
        lines[first - 1] = lines[first - 1].lstrip("# ")
    without_comments = ("" if line[:1] == "#" else line for line in lines)
    reader = csv.reader(without_comments, delimiter=separator, skipinitialspace=True)
    return [CsvLine(reader.line_num, row) for row in reader if any(row) and "".join(row).strip()]


def _has_number(line: CsvLine) -> bool:
    return any(map(looks_like_number, line.cells))


def _is_header_with_step(line: CsvLine) -> bool:
    return not _has_number(line) and any(map(counter_rank, line.cells))


def _find_header(lines: list[CsvLine]) -> CsvLine | None:
    """Return the fullest line above the numbers. Lines above it are a title, even if they have numbers."""
    start = next((index for index, line in enumerate(lines) if _is_header_with_step(line)), 0)
    above = itertools.takewhile(lambda line: not _has_number(line), lines[start:])
    return max(above, key=lambda line: (_is_header_with_step(line), sum(map(bool, line.cells))), default=None)


def _name_columns(header: list[str]) -> list[str]:
    """Return the column names. Repeated names are numbered."""
    seen: Counter[str] = Counter()
    names = []
    for name in map(str.strip, header):
        seen[name] += 1
        names.append(f"{name} ({seen[name]})" if name and seen[name] > 1 else name)
    return [names[0] or INDEX_COLUMN, *names[1:]]


def _starts_like_table(lines: list[CsvLine], path: str, options: ReadOptions) -> bool:
    """Return whether there is a header near the top and then numeric lines as wide, or else only numbers."""
    rows = [line.cells for line in lines[:_SAMPLE]]
    numeric = [2 * sum(map(looks_like_number, row)) > sum(map(bool, row)) for row in rows]
    if not any(numeric[: _MAX_LINES_ABOVE_HEADER + 2]):
        return False
    first = numeric.index(True)
    if first == 0:  # other files of several columns hold data
        may_be_matrix = is_score_name(file_stem(path)) or matches_file_setting(original_path(path), options.file)
        return all(numeric) and (may_be_matrix or all(len(row) == 1 for row in rows))
    header, below = rows[first - 1], rows[first:-1] or rows[first:]
    is_header = len(header) > 1 and not any(map(looks_like_number, header))
    return is_header and all(abs(len(row) - len(header)) <= 1 for row in below)


def open_table(path: str, start: bytes, options: ReadOptions, is_sure: bool = True) -> Reader | None:
    """Return a reader for a table that begins with `start`, or None if it has no numbers or may be other text."""
    for count in (3, MAX_TITLE_LINES):  # most files begin with their header
        text = decode(b"\n".join(start.split(b"\n", count)[:count]))
        separator = detect_separator(text)
        lines = split_csv(text, separator)
        if is_sure and lines[1:] and lines[0].cells[1:] and _is_header_with_step(lines[0]) and _has_number(lines[1]):
            break
    if not (any(map(_has_number, lines)) if is_sure else _starts_like_table(lines, path, options)):
        return None
    header = _find_header(lines)
    if not header:
        return _MatrixReader(path, options)
    if {"r", "l", "t"} <= set(header.cells):
        return MonitorReader(path, options, header, separator)
    return CsvReader(path, options, header, separator)


class _MatrixReader(Reader):
    """Reads a file that has only numbers, as `numpy.savetxt` writes."""

    max_bytes = arrays.MAX_BYTES_WITHOUT_STEPS

    def finish(self) -> None:
        rows = [line.cells if line.cells[-1] else line.cells[:-1] for line in split_csv(decode(bytes(self.rest)))]
        if len(set(map(len, rows))) > 1 or not all(map(looks_like_number, rows[0])):
            raise ValueError("the file has no header line")
        try:
            numbers = list(map(self.options.to_floats, rows))
        except ValueError:
            parsed: Any = parse_columns({"its columns": list(itertools.chain(*rows))})["its columns"]
            numbers = [[float(cell if parsed[cell] is None else parsed[cell]) for cell in row] for row in rows]
        self.tables = arrays.matrix_to_tables("", numbers, self.path)


class CsvReader(LineReader):
    quote = b'"'

    def __init__(self, path: str, options: ReadOptions, header: CsvLine, separator: str) -> None:
        super().__init__(path, options)
        self.header_line, self.names, self.separator = header.number, _name_columns(header.cells), separator
        self.known_names = set(filter(None, self.names))
        self.decimal_marks = [".", ","]
        # Stable-Baselines3 and Lightning leave a cell empty if its metric was not logged. Pandas does so for NaN.
        is_lightning = path.endswith("metrics.csv") and {"epoch", "step"} <= self.known_names
        self.blank_may_be_nan = not (is_lightning or "time/total_timesteps" in self.known_names)

    def read_lines(self, lines: bytes) -> None:
        lines = lines.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in lines else lines
        above = max(self.header_line - self.line_count, 0)
        lines = b"".join(lines.split(b"\n", above)[above:])
        if not ("." in self.decimal_marks and self._read_numbers(lines)):
            self._read_cells(decode(lines), self.line_count + above)

    def _read_numbers(self, lines: bytes) -> bool:
        """Read rows of plain numbers and blanks as one JSON list, which is the fastest way. Return False for others."""
        width, separator = len(self.names), self.separator.encode()
        marks, empty_row = lines.translate(None, b"0123456789.eE+-"), separator * (width - 1) + b"\n"
        rows = range(self.table.length, self.table.length + len(marks) // width)
        if marks != empty_row * len(rows) or lines[-1:] != b"\n":
            return False
        text = b"," + lines.translate(bytes.maketrans(separator + b"\n", b",,"))
        has_blanks = b",," in text[:4096]  # a later one fails below, and takes the slower way
        if has_blanks and (separator == b" " or b"\n" + empty_row in b"\n" + lines):
            return False
        text = text.replace(b",,", b",null,").replace(b",,", b",null,") if has_blanks else text
        try:
            cells = self.options.parse_json(b"[%b]" % text[1:-1])
        except ValueError:
            return False
        if self.names[0] == INDEX_COLUMN and None in cells[::width]:
            return False  # the header of a further table, whose columns have numbers for names
        for index, name in filter(operator.itemgetter(1), enumerate(self.names)):
            column = cells[index::width]
            if self.blank_may_be_nan and column[-1] is None:
                self.table.last_blanks[name] = rows[-1]
            filled = [row for row, cell in zip(rows, column) if cell is not None] if has_blanks else rows
            self.table.add_column(name, filled, [cell for cell in column if cell is not None] if has_blanks else column)
        self.table.length = rows.stop
        return True

    def _read_cells(self, text: str, lines_before: int) -> None:
        reader = csv.reader(io.StringIO(text), delimiter=self.separator, skipinitialspace=True)
        rows: list[list[str]] = []
        for cells in reader:
            width = len(self.names)
            if not any(cells) or cells[0][:1] == "#":
                continue
            if self._is_header(cells):
                self._add_columns(list(zip(*rows)))
                self.names, rows = _name_columns(cells), []
            elif len(cells) == width:
                rows.append(cells)
            elif "".join(cells[width:]).strip():
                problem = f"rows with more cells than the header, such as line {lines_before + reader.line_num}"
                self.errors.setdefault("wide", f"{problem}; they count as NaN")
                rows.append([cell if counter_rank(name) else "nan" for name, cell in zip(self.names, cells)])
            elif "".join(cells).strip() and (len(cells) > width or text.endswith("\n")):  # or it was being written
                rows.append(cells + [""] * (width - len(cells)))
        self._add_columns(list(zip(*rows)))

    def _is_header(self, cells: list[str]) -> bool:
        """Return whether a line is a header that a restart wrote again, or that of a table that pandas appended."""
        if self.names[0] == INDEX_COLUMN and not cells[0] and all(cells[1:]):
            return cells[1:] == list(map(str, range(len(cells) - 1))) or not any(map(looks_like_number, cells))
        return not self.known_names.isdisjoint(cells) and not any(map(looks_like_number, cells))

    def _add_columns(self, columns: Sequence[Sequence[str]]) -> None:
        if not columns:
            return
        rows = range(self.table.length, self.table.length + len(columns[0]))
        self.table.length = rows.stop
        named = {name: cells for name, cells in zip(self.names, columns) if name}
        plain = {name: self._parse_plain(cells, rows, is_score_name(name)) for name, cells in named.items()}
        parsed = {name: {cell: parse_cell(cell) for cell in set(named[name])} for name in named if not plain[name]}
        if "." not in self.decimal_marks or any(has_commas(cells.values()) for cells in parsed.values()):
            parsed = parse_columns(named, self.decimal_marks)
        for name, cells in named.items():
            if name in parsed:
                values = list(map(parsed[name].__getitem__, cells))
                for kind in (float, str):
                    kept = [index for index, value in enumerate(values) if isinstance(value, kind)]
                    self.table.add_column(name, [rows[at] for at in kept], [values[at] for at in kept], kind is str)
            else:
                self.table.add_column(name, *plain[name])
            if self.blank_may_be_nan and not cells[-1].strip():
                self.table.last_blanks[name] = rows[-1]

    def _parse_plain(self, cells: Sequence[str], rows: range, is_score: bool) -> tuple[Any, ...]:
        """Return the arguments of `add_column` for a column of only numbers and blanks, or only words, or else ()."""
        filled = cells if all(cells) else list(filter(None, cells))
        filled_rows = rows if filled is cells else list(itertools.compress(rows, cells))
        with suppress(ValueError):
            return filled_rows, self.options.to_floats(filled)
        sample = [*filled[:: len(filled) // _SAMPLE + 1], filled[-1]]
        if not is_score and all(isinstance(parse_cell(cell), str) and not looks_like_number(cell) for cell in sample):
            texts = {cell: cell.strip()[:100] for cell in set(filled)}  # equal texts share their memory
            return filled_rows, list(map(texts.__getitem__, filled)), True
        return ()


class MonitorReader(CsvReader):
    """Reads the monitor file of Stable-Baselines3 or Gym, which has each episode's return, length and end time."""

    environment, timesteps = "", 0.0

    def read_lines(self, lines: bytes) -> None:
        table = self.table
        if not self.size:
            comment = dict(re.findall(r'"(t_start|env_id)": *"?([^",}]*)', decode(lines).lstrip().partition("\n")[0]))
            self.environment, table.start_time = comment.get("env_id", ""), float(comment.get("t_start", 0))
        first = table.length
        super().read_lines(lines)
        if "l" in table.numbers:
            new = table.numbers["l"].select(range(first, table.length))
            lengths = [length if length == length else 0 for length in new.values]
            steps = list(itertools.accumulate([self.timesteps, *lengths]))
            self.timesteps = steps[-1]
            table.add_column("timesteps", new.rows, steps[1:])

    def skip(self, size: int, following: bytes) -> None:
        self.timesteps += round(size * self.timesteps / max(self.size, 1))  # an estimate
        super().skip(size, following)
