"""The raw table that a reader returns: columns of numbers and text, with no step axis chosen yet."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from htsweep.metrics.curve import Array
from htsweep.worker.metrics import name_heuristics

MAX_BYTES = 256 * 1024**2
MAX_COLUMNS = 10_000
_NO_ROWS = np.zeros(0, int)


class NumberColumn(NamedTuple):
    """The numbers in one column of a raw table, which may skip rows."""

    rows: Array  # the rows that hold a number or NaN, in increasing order
    values: Array
    blanks: Array = _NO_ROWS  # the rows with an empty cell or null, which may mean NaN; NA never does
    notes: tuple[str, ...] = ()  # the guesses that the reader made

    @classmethod
    def from_values(cls, values: Any, *notes: str) -> NumberColumn:
        return cls(np.arange(len(values)), np.asarray(values, float), notes=notes)

    def to_dense(self, length: int) -> Array:
        """Return a value for every row, with NaN where the column has none."""
        values = np.full(length, np.nan)
        values[self.rows] = self.values
        return values

    def select_rows(self, rows: Array) -> NumberColumn:
        """Return the column as it would be in a table of only these rows."""
        indexes, has_value = _locate_rows(rows, self.rows)
        _, is_blank = _locate_rows(rows, self.blanks)
        values = self.values[indexes[has_value]]
        return NumberColumn(np.flatnonzero(has_value), values, np.flatnonzero(is_blank), self.notes)


def _locate_rows(wanted: Array, rows: Array) -> tuple[Array, Array]:
    """Return the position of each wanted row in the sorted `rows`, and whether it is there."""
    indexes = np.searchsorted(rows, wanted)
    return indexes, np.searchsorted(rows, wanted, "right") > indexes


class MonitorEpisodes(NamedTuple):
    """The episodes of a monitor file, one per row."""

    environment: str
    lengths: Array
    start_time: float  # in seconds, like `ends`
    ends: Array


@dataclass
class RawTable:
    """The columns that a reader found in a file, or in one part of a file."""

    length: int
    numbers: dict[str, NumberColumn]
    texts: dict[str, Array] = field(default_factory=dict)  # a text for each row
    prefix: str = ""  # for the names of its metrics
    own_step: tuple[str, Array] | None = None  # name and values of the step, if the format defines one
    episodes: MonitorEpisodes | None = None  # set if each row is an episode
    step_changes: Array | None = None  # for each row, how often the file's main counter changed before it
    errors: list[str] = field(default_factory=list)  # the parts of the file that could not be read

    def __post_init__(self) -> None:
        if len(self.numbers) > MAX_COLUMNS:
            raise ValueError(f"the file has over {MAX_COLUMNS:,} columns")

    def select_rows(self, rows: Array) -> RawTable:
        numbers = {name: column.select_rows(rows) for name, column in self.numbers.items()}
        texts = {name: column[rows] for name, column in self.texts.items()}
        step_changes = None if self.step_changes is None else self.step_changes[rows]
        return replace(self, length=len(rows), numbers=numbers, texts=texts, step_changes=step_changes)

    def split(self, labels: Array) -> Iterator[tuple[str, RawTable]]:
        """Yield each label with the table of its rows. `labels` has one label per row."""
        rows: dict[str, list[int]] = defaultdict(list)
        for row, label in enumerate(labels):
            rows[label].append(row)
        return ((label, self.select_rows(np.array(label_rows))) for label, label_rows in rows.items())


def is_label_column(name: str, numbers: Array, words: Iterable[str]) -> bool:
    """Return whether a column of numbers and words labels the rows, as the folds 1, 2, 3 and "mean" do."""
    if not name_heuristics.find_total_label(words) or name_heuristics.counter_rank(name):
        return False
    return name_heuristics.guess_kind(name) in ("", "bookkeeping") and not (numbers[np.isfinite(numbers)] % 1).any()


def rows_to_table(rows: Iterable[Mapping[str, Any]], prefix: str = "", notes: tuple[str, ...] = ()) -> RawTable:
    """Build a table from rows that may each have only some of the columns. None is a blank."""
    number_rows: dict[str, list[int]] = defaultdict(list)
    values: dict[str, list[float]] = defaultdict(list)
    blanks: dict[str, list[int]] = defaultdict(list)
    words: dict[str, dict[int, str]] = defaultdict(dict)
    length = 0
    for length, row in enumerate(rows, 1):
        for name, cell in row.items():
            if isinstance(cell, (int, float)):
                number_rows[name].append(length - 1)
                values[name].append(cell)
            elif cell is None:
                blanks[name].append(length - 1)
            elif isinstance(cell, str):
                words[name][length - 1] = cell
    for name in words.keys() & number_rows.keys():
        if is_label_column(name, np.array(values[name], float), words[name].values()):
            words[name] |= zip(number_rows.pop(name), map(str, values[name]))
    numbers = {
        name: NumberColumn(np.array(filled), np.array(values[name], float), np.array(blanks[name], int), notes)
        for name, filled in number_rows.items()
    }
    texts = {
        name: np.array([cells.get(row, "") for row in range(length)], object)
        for name, cells in words.items()
        if name not in numbers and 2 * len(cells) > length
    }
    return RawTable(length, numbers, texts, prefix)
