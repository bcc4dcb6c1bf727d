"""What a reader makes of a file: rows of numbers, with nothing decided yet about steps."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from htsweep.results.curves import Array
from htsweep.worker.metrics import vocabulary

MAX_BYTES = 256 * 1024**2
MAX_COLUMNS = 10_000
_NO_ROWS = np.zeros(0, int)


class Column(NamedTuple):
    rows: Array  # those that hold a number, NaN included, in rising order
    values: Array
    blanks: Array = _NO_ROWS  # those with an empty cell or a null, which may stand for NaN; NA never does
    notes: tuple[str, ...] = ()  # what the reader decided that the file does not say

    @classmethod
    def full(cls, values: Any) -> Column:
        return cls(np.arange(len(values)), np.asarray(values, float))

    def dense(self, length: int) -> Array:
        """A value for each row, NaN where there is none."""
        values = np.full(length, np.nan)
        values[self.rows] = self.values
        return values

    def within(self, rows: Array) -> Column:
        """As it would be in a sheet of these rows alone."""
        places, found = _among(rows, self.rows)
        return Column(
            np.flatnonzero(found), self.values[places[found]], np.flatnonzero(_among(rows, self.blanks)[1]), self.notes
        )


def _among(wanted: Array, rows: Array) -> tuple[Array, Array]:
    """Where each would stand among the rows, and whether it does."""
    places = np.searchsorted(rows, wanted)
    return places, np.searchsorted(rows, wanted, "right") > places


class Episodes(NamedTuple):
    environment: str
    lengths: Array
    began: float  # in seconds, as the ends are
    ends: Array


@dataclass
class Sheet:
    length: int
    numbers: dict[str, Column]
    texts: dict[str, Array] = field(default_factory=dict)  # a text for each row
    prefix: str = ""  # of its metrics' names
    own_step: tuple[str, Array] | None = None  # where the format itself gives each row a step: its name and values
    episodes: Episodes | None = None  # where each row is one
    moments: Array | None = None  # for each row, how often the whole file's step had changed before it
    faults: list[str] = field(default_factory=list)  # what could not be read of the file

    def __post_init__(self) -> None:
        if len(self.numbers) > MAX_COLUMNS:
            raise ValueError(f"it has over {MAX_COLUMNS:,} names")

    def within(self, rows: Array) -> Sheet:
        numbers = {name: column.within(rows) for name, column in self.numbers.items()}
        texts = {name: column[rows] for name, column in self.texts.items()}
        moments = None if self.moments is None else self.moments[rows]
        return replace(self, length=len(rows), numbers=numbers, texts=texts, moments=moments)

    def split(self, labels: Array) -> Iterator[tuple[str, Sheet]]:
        """`labels` has one for each row."""
        rows: dict[str, list[int]] = defaultdict(list)
        for row, label in enumerate(labels):
            rows[label].append(row)
        return ((label, self.within(np.array(own))) for label, own in rows.items())


def are_labels(name: str, numbers: Array, words: Iterable[str]) -> bool:
    """Whether a column of numbers and words labels the rows, as the folds 1, 2, 3 and "mean" do."""
    if not vocabulary.total_among(words) or vocabulary.counter_rank(name):
        return False
    return vocabulary.kind(name) in ("", "bookkeeping") and not (numbers[np.isfinite(numbers)] % 1).any()


def of_rows(rows: Iterable[Mapping[str, Any]], prefix: str = "", notes: tuple[str, ...] = ()) -> Sheet:
    """Each row has some of the columns. None is a blank."""
    places: dict[str, list[int]] = defaultdict(list)
    values: dict[str, list[float]] = defaultdict(list)
    blanks: dict[str, list[int]] = defaultdict(list)
    worded: dict[str, dict[int, str]] = defaultdict(dict)
    length = 0
    for length, row in enumerate(rows, 1):
        for name, cell in row.items():
            if isinstance(cell, (int, float)):
                places[name].append(length - 1)
                values[name].append(cell)
            elif cell is None:
                blanks[name].append(length - 1)
            elif isinstance(cell, str):
                worded[name][length - 1] = cell
    for name in worded.keys() & places.keys():
        if are_labels(name, np.array(values[name], float), worded[name].values()):
            worded[name] |= zip(places.pop(name), map(str, values[name]))
    numbers = {
        name: Column(np.array(places[name]), np.array(values[name], float), np.array(blanks[name], int), notes)
        for name in places
    }
    texts = {
        name: np.array([cells.get(row, "") for row in range(length)], object)
        for name, cells in worded.items()
        if name not in numbers and 2 * len(cells) > length
    }
    return Sheet(length, numbers, texts, prefix)
