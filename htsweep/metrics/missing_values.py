"""Decide whether a blank or NaN cell is a missing value or a sign of divergence."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from htsweep.metrics.curve import Array
from htsweep.metrics.raw_table import NumberColumn, RawTable


class MissingValues:
    """Tells missing values from divergence in the columns of one table."""

    def __init__(self, table: RawTable, steps: Array) -> None:
        """`steps` has each row's step, or its row number."""
        self.table, self.steps = table, steps
        self.columns = [column for column in table.numbers.values() if len(column.rows)]

    def clean(self, column: NumberColumn) -> NumberColumn:
        """Return a column without its missing values, and with NaN where it diverged.

        NaN is a missing value before the first real value, or where it fills the rows between validations.
        """
        real = np.flatnonzero(~np.isnan(column.values))
        if not len(real):
            return NumberColumn(real, real)
        if _is_filler(column, real):
            notes = (*column.notes, "the NaN between each two values is read as missing, not as divergence")
            return NumberColumn(column.rows[real], column.values[real], notes=notes)
        diverged = self._find_diverged_rows(column)
        rows = np.concatenate([column.rows[real[0] :], diverged])
        values = np.concatenate([column.values[real[0] :], np.full(len(diverged), np.nan)])
        return NumberColumn(rows, values, notes=column.notes)

    def _find_diverged_rows(self, column: NumberColumn) -> Array:
        """Return the blank rows that mean NaN, which pandas writes as a blank.

        A full column that stops has diverged, and so have the sparse columns beside it.
        """
        after = self._find_trailing_blanks(column)
        if len(after) and (_is_full(column) or (self._any_diverged and len(after) >= np.diff(column.rows).max())):
            return after
        return after[:0]

    def _find_trailing_blanks(self, column: NumberColumn) -> Array:
        """Return the blank rows at later steps than a column's last value, unless other columns start there."""
        last = column.rows[-1]
        if len(column.rows) < 2 or not len(column.blanks) or self._has_later_column[last]:
            return column.blanks[:0]
        after = column.blanks[column.blanks > last]
        return after[self.steps[after] > self.steps[last]]

    @cached_property
    def _any_diverged(self) -> bool:
        return any(_is_full(column) and len(self._find_trailing_blanks(column)) for column in self.columns)

    @cached_property
    def _has_later_column(self) -> Array:
        """For each row, whether a column that is empty in that row has a later value."""
        ends = np.sort([column.rows[-1] for column in self.columns])
        unfinished = len(ends) - np.searchsorted(ends, np.arange(self.table.length), "right")
        with_a_later_value = np.concatenate([column.rows[:-1] for column in self.columns])
        return unfinished > np.bincount(with_a_later_value, minlength=self.table.length)


def _is_full(column: NumberColumn) -> bool:
    """Return whether a column starts early and has a value in every row from its first to its last."""
    first, last = column.rows[0], column.rows[-1]
    return bool(len(column.rows) == last - first + 1 > 2 * first)


def _is_filler(column: NumberColumn, real: Array) -> bool:
    """Return whether NaN only fills the rows between validations.

    The first validation may be in the first row, and the last may directly follow the one before it.
    """
    before_each = np.diff(real, prepend=-1) - 1
    at_the_end = len(column.values) - 1 - real[-1]
    regular = np.count_nonzero(before_each) > 1 and before_each[1:-1].all()
    has_no_other_gaps = len(column.rows) == column.rows[-1] - column.rows[0] + 1
    return bool(regular and has_no_other_gaps and at_the_end <= before_each.max())
