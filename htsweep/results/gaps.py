"""Which of a column's cells are no value, and which are divergence."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from htsweep.results.curves import Array
from htsweep.results.sheets import Column, Sheet


class Gaps:
    def __init__(self, sheet: Sheet, steps: Array) -> None:
        """`steps` are those of each row, or their numbers."""
        self.sheet, self.steps = sheet, steps
        self.columns = [column for column in sheet.numbers.values() if len(column.rows)]

    def logged(self, column: Column) -> Column:
        """NaN is no value before the first real one, or where it fills the rows between validations."""
        real = np.flatnonzero(~np.isnan(column.values))
        if not len(real):
            return Column(real, real)
        if _is_filler(column, real):
            notes = (*column.notes, "NaN between all of its values is taken for no value")
            return Column(column.rows[real], column.values[real], notes=notes)
        diverged = self._blanks_of_divergence(column)
        rows = np.concatenate([column.rows[real[0] :], diverged])
        values = np.concatenate([column.values[real[0] :], np.full(len(diverged), np.nan)])
        return Column(rows, values, notes=column.notes)

    def _blanks_of_divergence(self, column: Column) -> Array:
        """pandas writes NaN as a blank. A full column that stops has diverged, and so have sparse ones beside it."""
        after = self._blanks_after(column)
        if len(after) and (_is_full(column) or (self._some_diverged and len(after) >= np.diff(column.rows).max())):
            return after
        return after[:0]

    def _blanks_after(self, column: Column) -> Array:
        """At later steps than its last value, unless the rows after that are of another kind."""
        last = column.rows[-1]
        if len(column.rows) < 2 or not len(column.blanks) or self._something_starts_after[last]:
            return column.blanks[:0]
        after = column.blanks[column.blanks > last]
        return after[self.steps[after] > self.steps[last]]

    @cached_property
    def _some_diverged(self) -> bool:
        return any(_is_full(column) and len(self._blanks_after(column)) for column in self.columns)

    @cached_property
    def _something_starts_after(self) -> Array:
        """For each row, whether a column that it lacks has a value further down."""
        ends = np.sort([column.rows[-1] for column in self.columns])
        going_on = len(ends) - np.searchsorted(ends, np.arange(self.sheet.length), "right")
        with_a_later_value = np.concatenate([column.rows[:-1] for column in self.columns])
        return going_on > np.bincount(with_a_later_value, minlength=self.sheet.length)


def _is_full(column: Column) -> bool:
    """It has every row from its first to its last, and few rows come before those."""
    first, last = column.rows[0], column.rows[-1]
    return bool(len(column.rows) == last - first + 1 > 2 * first)


def _is_filler(column: Column, real: Array) -> bool:
    """The last validation may follow the one before it at once, and the first may be in the first row."""
    before_each = np.diff(real, prepend=-1) - 1
    at_the_end = len(column.values) - 1 - real[-1]
    regular = np.count_nonzero(before_each) > 1 and before_each[1:-1].all()
    has_no_other_gaps = len(column.rows) == column.rows[-1] - column.rows[0] + 1
    return bool(regular and has_no_other_gaps and at_the_end <= before_each.max())
