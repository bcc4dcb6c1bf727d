"""The table that a reader fills from a file: columns of numbers and of text, with no step chosen yet."""

from __future__ import annotations

import bisect
import itertools
import math
import operator
import struct
from array import array
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

MAX_COLUMNS = 10_000
INDEX_COLUMN = "index column"  # the first column of a file from pandas, which has no name


class Column:
    """The cells of one column that hold a value, and the numbers of their rows."""

    def __init__(self, values: Any, rows: Sequence[int] | None = None) -> None:
        self.values = values  # an array of floats, or a list of texts
        self.rows: Any = range(len(values)) if rows is None else rows

    def extend(self, rows: Sequence[int], values: Any) -> None:
        if isinstance(self.values, array):
            self.values.frombytes(struct.pack(f"{len(values)}d", *values))  # three times faster than `extend`
        else:
            self.values += values
        start = self.rows[0] if self.rows else rows[0]
        if rows[-1] - start + 1 == len(self.values):  # a range takes no memory
            self.rows = range(start, rows[-1] + 1)
        else:
            self.rows = self.rows if isinstance(self.rows, array) else array("q", self.rows)
            self.rows.extend(rows)

    def at(self, rows: Sequence[int], missing: Any = math.nan) -> Any:
        """Return the value in each of these rows, or `missing`."""
        if rows == self.rows:
            return self.values
        if self._has_all(rows):
            indexes = map(operator.sub, rows, itertools.repeat(self.rows.start)) if self.rows.start else rows
            values: Iterable[Any] = map(self.values.__getitem__, indexes)
        else:
            values = (missing if index is None else self.values[index] for index in map(self._find, rows))
        return array("d", values) if isinstance(self.values, array) else list(values)

    def select(self, rows: Sequence[int]) -> Column:
        """Return the column with only those of its cells that are in these rows."""
        present = array("q", rows if self._has_all(rows) else (row for row in rows if self._find(row) is not None))
        return Column(self.at(present), present)

    def _has_all(self, rows: Sequence[int]) -> bool:
        return isinstance(self.rows, range) and bool(rows) and rows[0] in self.rows and rows[-1] in self.rows

    def _find(self, row: int) -> int | None:
        index = bisect.bisect_left(self.rows, row)
        return index if index < len(self.rows) and self.rows[index] == row else None


class Table:
    """The columns of a file, or of one part of a file. A column that mixes numbers and words is in both mappings."""

    def __init__(self, numbers: Mapping[str, Iterable[float]] | None = None, step: str = "") -> None:
        self.numbers = {name: Column(array("d", values)) for name, values in (numbers or {}).items()}
        self.texts: dict[str, Column] = {}
        self.length = max((len(column.rows) for column in self.numbers.values()), default=0)
        self.last_blanks: dict[str, int] = {}  # each column's last empty cell, which may mean NaN; NA never does
        # What the reader of a known format can tell:
        self.step = step  # the column that holds the steps
        self.own_steps: dict[str, str] = {}  # for a name or glob, a column that the program chose as its step
        self.is_printed = False  # then values at one step may be states of a progress bar, and rows are only lines
        self.prefix = ""  # for the names of its metrics
        self.locations: dict[str, str] = {}  # what the file calls a metric, if that is not its name
        self.role = ""  # of all its metrics
        self.is_minor = False  # whether it is a summary, or a part, of what another table holds
        self.window = 0  # if its rows are episodes of training: how many of the last ones make a score
        self.start_time = 0.0

    def add_column(self, name: str, rows: Sequence[int], values: Any, is_text: bool = False) -> None:
        columns = self.texts if is_text else self.numbers
        if rows and name not in columns:
            if len(columns) >= MAX_COLUMNS:
                raise ValueError(f"the file has over {MAX_COLUMNS:,} columns")
            columns[name] = Column([] if is_text else array("d"))
        if rows:
            columns[name].extend(rows, values)

    def add_rows(self, rows: Iterable[Mapping[str, Any]]) -> Table:
        """Add rows that may each have only some of the columns. None is an empty cell."""
        numbers: dict[str, dict[int, float]] = defaultdict(dict)
        texts: dict[str, dict[int, str]] = defaultdict(dict)
        for number, row in enumerate(rows, self.length):
            self.length = number + 1
            for name, cell in row.items():
                if isinstance(cell, (float, int)):
                    numbers[name][number] = cell
                elif cell is None:
                    self.last_blanks[name] = number
                elif isinstance(cell, str):
                    texts[name][number] = cell[:100]
        for name, values in numbers.items():
            self.add_column(name, list(values), list(values.values()))
        for name, words in texts.items():
            self.add_column(name, list(words), list(words.values()), is_text=True)
        return self


def step_name(metric: str) -> str:
    """Return a name for the step column of a table that holds one metric, which may itself be called `step`."""
    return "global_step" if metric == "step" else "step"
