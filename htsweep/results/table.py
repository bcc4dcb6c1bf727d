"""A table, as rows of plain values."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from htsweep import params
from htsweep.config.wording import Wording
from htsweep.results.ranking import Merit, Results
from htsweep.results.runs import in_order
from htsweep.results.statistics import Estimate


class Score(NamedTuple):
    """An estimate that stands against others."""

    estimate: Estimate
    survivors: str = ""  # such as "5 of 10", if some of its runs failed
    merit: Merit | None = None  # its rank
    best: bool | None = None  # whether no other is significantly better; None where cells are not marked
    scale: float | None = None  # they all have the decimals that three digits of this number would


def mean_cell(results: Results) -> float | Score:
    """Return the mean of the surviving runs, which says how many they are if some failed."""
    return Score(Estimate(results.mean, math.nan, math.nan), results.survivors) if results.failed else results.mean


@dataclass
class Table:
    caption: str
    labels: list[str]  # the columns that say what a row is
    columns: list[str]
    rows: list[list[Any]]  # a cell is a parameter's value, a number, an Estimate or a Score
    notes: list[str] = field(default_factory=list)
    reading: str = ""  # where its numbers are from
    wording: Wording = field(default_factory=Wording)
    titles: dict[str, str] = field(default_factory=dict)  # of columns, where a reader is shown more than the name
    provenance: str = ""  # one line, for the formats that can hold it unseen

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
        is_ranked = all(isinstance(row[index], Score) and row[index].merit for row in filled)

        def rank(row: list[Any]) -> Any:
            cell = row[index]
            return cell.merit if is_ranked else (self.wording.position(name, cell), in_order((cell,)))

        falling = is_ranked or (name == "score" and not lower)
        self.rows = sorted(filled, key=rank, reverse=falling) + empty
