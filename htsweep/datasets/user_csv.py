"""Read a CSV file that a person typed or saved, and match its task names to the tasks of the sweeps.

Unlike in a run's log, any cell that cannot be read is an error.
"""

from __future__ import annotations

import csv
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from htsweep.analysis import notes
from htsweep.analysis.dataset import Dataset
from htsweep.analysis.run_result import GroupKey, group_by
from htsweep.model import parameters, units
from htsweep.model.errors import HtsweepError, closest_match
from htsweep.util.files import read_text
from htsweep.worker.metrics import name_heuristics
from htsweep.worker.metrics.cells import looks_like_number, parse_columns
from htsweep.worker.metrics.readers.csv_file import MAX_TITLE_LINES, CsvLine, split_csv

MAX_BYTES = 64 * 1024**2
_SEE_THE_MANUAL = "docs/figures.md shows what the file should contain"
_SPREAD = re.compile(r"(?<=[\d%])\s*(±|\+/?-|\$?\\pm|\(|\[).*")  # as in 812 ± 20


@dataclass
class Spreadsheet:
    """The text cells of a user's CSV file, by column."""

    file: str
    lines: list[int]  # each row's line number
    columns: dict[str, list[str]]
    short_rows: set[int]  # the rows that have too few cells

    def error(self, problem: str, hint: str, row: int | None = None) -> HtsweepError:
        place = self.file if row is None else f"{self.file}:{self.lines[row]}"
        return HtsweepError(f"{place}: {problem}", hint)

    def find_column(self, *names: str) -> str | None:
        """Return the column that has the first of these names, ignoring case and separators."""
        columns = {_normalize_heading(column): column for column in self.columns}
        return next((columns[name] for name in map(_normalize_heading, names) if name in columns), None)

    def is_numeric(self, name: str) -> bool:
        """Return whether a column has any number. In the first column, a cell such as 7B is a name."""
        is_first = name == next(iter(self.columns)) and not name_heuristics.counter_rank(name)
        return any(_is_number(cell if is_first else _strip_spread(cell)) for cell in self.columns[name])

    def parse_numbers(self, names: Sequence[str]) -> dict[str, list[float | None]]:
        """Parse these columns as numbers, with None for an empty cell."""
        texts = {name: list(map(_strip_spread, self.columns[name])) for name in names}
        try:
            parsed = parse_columns(texts)
        except ValueError as error:
            problem, _, hint = str(error).rpartition("; ")
            raise self.error(problem, hint) from None
        return {
            name: [self._check_number(parsed[name][cell], name, row) for row, cell in enumerate(texts[name])]
            for name in names
        }

    def _check_number(self, value: float | str | None, name: str, row: int) -> float | None:
        if isinstance(value, str) and value.strip("-\u2013\u2014"):
            hint = "fix the cell, or leave it empty"
            raise self.error(f"{self.columns[name][row]!r} under {name} is not a number", hint, row)
        return value if isinstance(value, float) else None


def read_spreadsheet(file: str, default_header: Sequence[str] = ()) -> Spreadsheet:
    """Read a CSV file. A file with no header gets `default_header`, if the widths match."""
    try:
        lines = split_csv(read_text(Path(file), MAX_BYTES, "keep fewer steps or tasks in it"))
    except csv.Error as error:
        raise HtsweepError(f"{file} is not a CSV file: {error}", "save it as CSV") from None
    header, rows = _split_header(file, lines, default_header)
    names = [cell.strip() for cell in header]
    for name, count in Counter(filter(None, names)).items():
        if count > 1:
            raise HtsweepError(f"{file}: {count} columns are called {name!r}", "give each column a different name")
    width = max(index for index, name in enumerate(names, 1) if name)
    for row in rows:
        if _width(row) > width:
            hint = "give each column a heading, and put quotes around a cell that holds the separator"
            raise HtsweepError(f"{file}:{row.number}: this row has more cells than the header", hint)
    padded = [[cell.strip() for cell in row.cells] + [""] * width for row in rows]
    columns = {name: [row[index] for row in padded] for index, name in enumerate(names[:width])}
    if "" in columns and all(cell.isdecimal() or not cell for cell in columns[""]):  # pandas numbers the rows
        del columns[""]
    return Spreadsheet(file, [row.number for row in rows], columns, _find_short_rows(rows))


def _find_short_rows(rows: list[CsvLine]) -> set[int]:
    """Return the rows that lack a numeric cell, so that their cells cannot be matched to columns.

    A row may lack a last cell of text, such as a remark.
    """
    needed = max((index for row in rows for index, cell in enumerate(row.cells, 1) if _is_number(cell)), default=0)
    return {index for index, row in enumerate(rows) if len(row.cells) < needed}


def _split_header(
    file: str, lines: list[CsvLine], default_header: Sequence[str]
) -> tuple[Sequence[str], list[CsvLine]]:
    """Return the header and the rows. The header is the widest line with no number; lines above it are a title."""
    top = lines[:MAX_TITLE_LINES]
    if not any(map(_has_number, top)):
        raise HtsweepError(f"{file} has no numbers", _SEE_THE_MANUAL)
    header = max((line for line in top if not _has_number(line)), key=_width, default=None)
    widest = max(map(_width, top))
    if header and _width(header) >= min(widest, 2):
        return header.cells, [line for line in lines if line.number > header.number and line.cells != header.cells]
    if widest != len(default_header):
        raise HtsweepError(f"{file} has no header line", _SEE_THE_MANUAL)
    return default_header, list(filter(_has_number, lines))


def _width(line: CsvLine) -> int:
    return max(index for index, cell in enumerate(line.cells, 1) if cell.strip())


def _has_number(line: CsvLine) -> bool:
    return any(map(_is_number, line.cells))


def _is_number(cell: str) -> bool:
    return looks_like_number(_SPREAD.sub("", cell))


def _strip_spread(cell: str) -> str:
    """Return a cell without its spread, and with a number such as 100k written out."""
    text = _SPREAD.sub("", cell).strip()
    return repr(units.parse_amount(text)) if re.fullmatch(r"-?\d+(\.\d+)? ?[kmb]", text, re.I) else text


def _normalize_heading(name: str) -> str:
    return parameters.normalize_name("-".join(name.split()))


class TaskMatcher:
    """The tasks of a dataset, found by value or display name. Letter case and the marks between words are ignored."""

    def __init__(self, data: Dataset) -> None:
        self.parameters = data.task_params
        tasks = group_by(data.unfiltered, data.task_params)
        self.names = {key: " ".join(map(parameters.format_value, key)) for key in tasks}
        self._exact = {name: key for key, name in self.names.items()}
        self._loose: dict[str, set[GroupKey]] = defaultdict(set)
        for key, name in self.names.items():
            for spelling in (name, data.display_names.join_labels(data.task_params, key)):
                self._loose[_normalize_task_name(spelling)].add(key)

    def find(self, name: str) -> GroupKey | None:
        if name in self._exact:
            return self._exact[name]
        matches = self._loose.get(_normalize_task_name(name), set())
        return next(iter(matches)) if len(matches) == 1 else None

    def find_columns(self, sheet: Spreadsheet) -> list[str]:
        """Return the columns that name the task, found by their headings or else by their cells."""
        by_parameter = [column for column in map(sheet.find_column, self.parameters) if column is not None]
        if by_parameter and len(by_parameter) == len(self.parameters):
            return by_parameter
        named = [name for name in sheet.columns if parameters.is_task_name("-".join(name.split()))]
        text_columns = [name for name in sheet.columns if not sheet.is_numeric(name)]
        holding = [name for name in text_columns if any(map(self.find, set(sheet.columns[name])))]
        return (holding or named)[:1]

    def read_names(self, sheet: Spreadsheet, columns: list[str]) -> list[str]:
        return [" ".join(cells).strip() for cells in zip(*(sheet.columns[name] for name in columns))]

    def describe_unknown(self, row_tasks: list[str]) -> str:
        """List the names that match no task. Likely typos come first, each with the closest task."""
        unknown = [name for name in dict.fromkeys(row_tasks) if name and self.find(name) is None]
        unmatched = set(self.names) - set(map(self.find, set(row_tasks)))
        closest = {name: closest_match(name, [self.names[key] for key in unmatched or self.names]) for name in unknown}
        typos = [f"{name!r} (did you mean {closest[name]!r}?)" for name in unknown if closest[name]]
        return notes.short_list([*typos, *(repr(name) for name in unknown if not closest[name])])


def _normalize_task_name(name: str) -> str:
    words = re.split(r"(?<=\w)[-\s_/,]+", name.strip().casefold())
    values = map(parameters.parse_value, words)
    return " ".join(f"{value:g}" if isinstance(value, float) else word for word, value in zip(words, values))
