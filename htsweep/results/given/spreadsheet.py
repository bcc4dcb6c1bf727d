"""A table that a person typed or saved. Unlike a run's log, it must be understood whole."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from htsweep import params, units
from htsweep.errors import HtsweepError
from htsweep.files import read_text
from htsweep.results.metric_files import cells
from htsweep.worker.metrics import csv_lines, spelling, vocabulary
from htsweep.worker.metrics.csv_lines import Line

MAX_BYTES = 64 * 1024**2
_SEE_THE_MANUAL = "docs/figures.md shows what it should hold"
_SPREAD = re.compile(r"(?<=[\d%])\s*(±|\+/?-|\$?\\pm|\(|\[).*")  # as in 812 ± 20


@dataclass
class Spreadsheet:
    file: str
    lines: list[int]  # each row's number in the file
    columns: dict[str, list[str]]
    short: set[int]  # the rows that have too few cells

    def error(self, problem: str, hint: str, row: int | None = None) -> HtsweepError:
        place = self.file if row is None else f"{self.file}:{self.lines[row]}"
        return HtsweepError(f"{place}: {problem}", hint)

    def called(self, *names: str) -> str | None:
        """The column with the first of these names that one has."""
        plain = {_plain(column): column for column in self.columns}
        return next((plain[_plain(name)] for name in names if _plain(name) in plain), None)

    def is_numeric(self, name: str) -> bool:
        """In the first column, 7B is a name."""
        is_first = name == next(iter(self.columns)) and not vocabulary.counter_rank(name)
        return any(_is_number(cell if is_first else _bare(cell)) for cell in self.columns[name])

    def numbers(self, names: Sequence[str]) -> dict[str, list[float | None]]:
        """None is an empty cell."""
        bare = {name: list(map(_bare, self.columns[name])) for name in names}
        try:
            meanings = cells.meanings_of(bare)
        except ValueError as problem:
            raise self.error(*str(problem).rsplit("; ", 1)) from None  # type: ignore[arg-type]
        return {
            name: [self._number(meanings[name][cell], name, row) for row, cell in enumerate(bare[name])]
            for name in names
        }

    def _number(self, meaning: float | str | None, name: str, row: int) -> float | None:
        if isinstance(meaning, str) and meaning.strip("-\u2013\u2014"):
            raise self.error(
                f"{self.columns[name][row]!r} under {name} is no number", "mend it, or leave it empty", row
            )
        return meaning if isinstance(meaning, float) else None


def read(file: str, plain_header: Sequence[str] = ()) -> Spreadsheet:
    """A file that has no header is given the plain one, if it is as wide."""
    if Path(file).stat().st_size > MAX_BYTES:
        raise HtsweepError(f"{file} is over the limit of {MAX_BYTES >> 20} MB", "keep fewer steps or tasks in it")
    try:
        lines = csv_lines.split(read_text(Path(file)))
    except csv.Error as problem:
        raise HtsweepError(f"{file} is not a CSV file: {problem}", "save it as CSV") from None
    header, rows = _parted(file, lines, plain_header)
    names = [cell.strip() for cell in header]
    for name, count in Counter(filter(None, names)).items():
        if count > 1:
            raise HtsweepError(f"{file}: {count} columns are called {name!r}", "give each a name of its own")
    width = max(index for index, name in enumerate(names, 1) if name)
    for row in rows:
        if _width(row) > width:
            hint = "give each column a heading, and put quotes around a cell that holds the separator"
            raise HtsweepError(f"{file}:{row.number}: this row has more cells than the header", hint)
    padded = [[cell.strip() for cell in row.cells] + [""] * width for row in rows]
    columns = {name: [row[index] for row in padded] for index, name in enumerate(names[:width])}
    if "" in columns and all(cell.isdecimal() or not cell for cell in columns[""]):  # pandas numbers the rows
        del columns[""]
    return Spreadsheet(file, [row.number for row in rows], columns, _short_rows(rows))


def _short_rows(rows: list[Line]) -> set[int]:
    """A row may lack a last cell of words, such as a remark. If it lacks a number, nothing says which."""
    needed = max((index for row in rows for index, cell in enumerate(row.cells, 1) if _is_number(cell)), default=0)
    return {index for index, row in enumerate(rows) if len(row.cells) < needed}


def _parted(file: str, lines: list[Line], plain_header: Sequence[str]) -> tuple[Sequence[str], list[Line]]:
    """The header is the widest line without a number. What stands over it is a title."""
    top = lines[: csv_lines.TITLE_LINES]
    if not any(map(_has_a_number, top)):
        raise HtsweepError(f"{file} has no numbers", _SEE_THE_MANUAL)
    header = max((line for line in top if not _has_a_number(line)), key=_width, default=None)
    widest = max(map(_width, top))
    if header and _width(header) >= min(widest, 2):
        return header.cells, [line for line in lines if line.number > header.number and line.cells != header.cells]
    if widest != len(plain_header):
        raise HtsweepError(f"{file} has no header line", _SEE_THE_MANUAL)
    return plain_header, list(filter(_has_a_number, lines))


def _width(line: Line) -> int:
    return max(index for index, cell in enumerate(line.cells, 1) if cell.strip())


def _has_a_number(line: Line) -> bool:
    return any(map(_is_number, line.cells))


def _is_number(cell: str) -> bool:
    return spelling.is_number(_SPREAD.sub("", cell))


def _bare(cell: str) -> str:
    """Without its spread, and with 100k spelled out."""
    text = _SPREAD.sub("", cell).strip()
    return repr(units.amount(text)) if re.fullmatch(r"-?\d+(\.\d+)? ?[kmb]", text, re.I) else text


def _plain(name: str) -> str:
    return params.plain_name("-".join(name.split()))
