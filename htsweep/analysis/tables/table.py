"""`Table`: the rows of plain values that every output format is made from."""

from __future__ import annotations

import math
from collections.abc import Container
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any, NamedTuple

from htsweep.analysis.ranking import ConfigScores, RankKey
from htsweep.analysis.run_result import value_sort_key
from htsweep.analysis.stats.estimates import Estimate
from htsweep.config.analysis_settings import DisplayNames


class ScoreCell(NamedTuple):
    """A table cell with an estimate that is compared with other cells."""

    estimate: Estimate
    survivors: str = ""  # such as "5 of 10", if some of its runs failed
    rank_key: RankKey | None = None  # for sorting and for finding the best cell
    best: bool | None = None  # whether no other is significantly better; None where cells are not marked
    scale: float | None = None  # show as many decimals as three significant digits of this number need


def mean_cell(results: ConfigScores) -> float | ScoreCell:
    """Return a cell with the mean of the surviving runs, and their number if some runs failed."""
    return ScoreCell(Estimate(results.mean, math.nan, math.nan), results.survivors) if results.failed else results.mean


class MetricColumn(NamedTuple):
    """What one column of a table of several metrics holds."""

    metric: str
    column: str  # its name in that metric's own table, such as `mean`


@dataclass
class Table:
    caption: str
    labels: list[str]  # the leading columns, which identify a row
    columns: list[str]
    rows: list[list[Any]]  # a cell is a parameter's value, a number, an Estimate or a ScoreCell
    notes: list[str] = field(default_factory=list)
    read_line: str = ""  # the "read:" line
    display_names: DisplayNames = field(default_factory=DisplayNames)
    titles: dict[str, str] = field(default_factory=dict)  # headings for columns whose names are not for display
    provenance: str = ""  # one line, for formats that can hold it as a comment or key
    hidden: set[str] = field(default_factory=set)  # columns that only CSV, JSON and DataFrames have
    is_plain: bool = False  # whether each cell is from one run, and so has no interval
    # How the table is joined with those of other metrics:
    score_column: str = ""  # the column that takes the metric's name
    details: set[str] = field(default_factory=set)  # columns that only JSON then has
    has_counts: bool = False  # whether `seeds`, `runs` and `unfinished` count runs; in a pivot they could be values
    short_method: str = ""  # the end of the caption, if it changes without the details
    metric_columns: dict[str, MetricColumn] = field(default_factory=dict)  # set once it is joined

    def without(self, columns: Container[str]) -> Table:
        kept = [True] * len(self.labels) + [name not in columns for name in self.columns]
        rows = [list(compress(row, kept)) for row in self.rows]
        return replace(self, columns=[name for name in self.columns if name not in columns], rows=rows)

    @property
    def footer(self) -> list[str]:
        return [*self.notes, self.read_line] if self.read_line else self.notes

    @property
    def headings(self) -> list[str]:
        titles = [self.titles.get(name, name) for name in self.columns]
        return [*map(self.display_names.name_label, self.labels), *titles]

    def labelled_rows(self) -> list[list[Any]]:
        count = len(self.labels)
        return [[*map(self.display_names.value_label, self.labels, row), *row[count:]] for row in self.rows]

    def sort(self, name: str, lower: bool) -> None:
        """Sort by a column: scores best first, and other values in the order of their labels or ascending."""
        index = [*self.labels, *self.columns].index(name)
        filled = [row for row in self.rows if row[index] is not None]
        empty = [row for row in self.rows if row[index] is None]
        is_ranked = all(isinstance(row[index], ScoreCell) and row[index].rank_key for row in filled)

        def rank(row: list[Any]) -> Any:
            cell = row[index]
            return cell.rank_key if is_ranked else (self.display_names.position(name, cell), value_sort_key((cell,)))

        descending = is_ranked or (name == "score" and not lower)
        self.rows = sorted(filled, key=rank, reverse=descending) + empty
