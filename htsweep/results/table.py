"""A table, as rows of plain values."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from htsweep import params
from htsweep.config.wording import Wording
from htsweep.results.runs import in_order
from htsweep.results.statistics import Estimate


class Ranked(NamedTuple):
    """An estimate that stands against others."""

    estimate: Estimate
    best: bool  # or not to be told from the best
    scale: float | None  # they all have the decimals that three digits of this number would


@dataclass
class Table:
    caption: str
    labels: list[str]  # the columns that say what a row is
    columns: list[str]
    rows: list[list[Any]]  # a cell is a parameter's value, a number, an Estimate or a Ranked
    notes: list[str] = field(default_factory=list)
    reading: str = ""  # where its numbers are from
    wording: Wording = field(default_factory=Wording)
    titles: dict[str, str] = field(default_factory=dict)  # of columns, where a reader is shown more than the name

    @property
    def remarks(self) -> list[str]:
        """All that stands under it."""
        return [*self.notes, self.reading] if self.reading else self.notes

    @property
    def headings(self) -> list[str]:
        return [*map(self.wording.name, self.labels), *(self.titles.get(name, name) for name in self.columns)]

    def labelled(self) -> list[list[Any]]:
        """The rows, with each value's label in its place."""
        count = len(self.labels)
        return [[*map(self.wording.value, self.labels, row), *row[count:]] for row in self.rows]

    def sort(self, typed: str, lower: bool) -> None:
        """Scores best first; anything else in the order of its labels, or rising."""
        names = [*self.labels, *self.columns]
        index = names.index(name := params.resolve(typed, names))
        filled = [row for row in self.rows if row[index] is not None]
        empty = [row for row in self.rows if row[index] is None]
        is_a_score = name == "score" or any(isinstance(row[index], (Estimate, Ranked)) for row in filled)

        def rank(row: list[Any]) -> Any:
            cell = row[index].estimate if isinstance(row[index], Ranked) else row[index]
            value = cell.value if isinstance(cell, Estimate) else cell
            return self.wording.position(name, value), in_order((value,))

        falling = is_a_score and not lower and name != "optimality_gap"
        self.rows = sorted(filled, key=rank, reverse=falling) + empty
