"""`Table`: the rows of plain values that every output format is made from."""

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
    """A table cell with an estimate that is compared with other cells."""

    estimate: Estimate
    survivors: str = ""  # such as "5 of 10", if some of its runs failed
    merit: Merit | None = None  # for sorting and for finding the best cell
    best: bool | None = None  # whether no other is significantly better; None where cells are not marked
    scale: float | None = None  # show as many decimals as three significant digits of this number need


def mean_cell(results: Results) -> float | Score:
    """Return a cell with the mean of the surviving runs, and their number if some runs failed."""
    return Score(Estimate(results.mean, math.nan, math.nan), results.survivors) if results.failed else results.mean


@dataclass
class Table:
    caption: str
    labels: list[str]  # the leading columns, which identify a row
    columns: list[str]
    rows: list[list[Any]]  # a cell is a parameter's value, a number, an Estimate or a Score
    notes: list[str] = field(default_factory=list)
    reading: str = ""  # the "read:" line
    wording: Wording = field(default_factory=Wording)
    titles: dict[str, str] = field(default_factory=dict)  # headings for columns whose names are not for display
    provenance: str = ""  # one line, for formats that can hold it as a comment or key

    @property
    def remarks(self) -> list[str]:
        """The lines below the table."""
        return [*self.notes, self.reading] if self.reading else self.notes

    @property
    def headings(self) -> list[str]:
        return [*map(self.wording.name, self.labels), *(self.titles.get(name, name) for name in self.columns)]

    def labelled(self) -> list[list[Any]]:
        """Return the rows with parameter values replaced by their labels."""
        count = len(self.labels)
        return [[*map(self.wording.value, self.labels, row), *row[count:]] for row in self.rows]

    def sort(self, typed: str, lower: bool) -> None:
        """Sort by a column: scores best first, and other values in the order of their labels or ascending."""
        names = [*self.labels, *self.columns]
        index = names.index(name := params.resolve(typed, names))
        filled = [row for row in self.rows if row[index] is not None]
        empty = [row for row in self.rows if row[index] is None]
        is_ranked = all(isinstance(row[index], Score) and row[index].merit for row in filled)

        def rank(row: list[Any]) -> Any:
            cell = row[index]
            return cell.merit if is_ranked else (self.wording.position(name, cell), in_order((cell,)))

        descending = is_ranked or (name == "score" and not lower)
        self.rows = sorted(filled, key=rank, reverse=descending) + empty
