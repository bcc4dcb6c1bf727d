"""Tables with no steps whose rows are examples, classes or folds. The last row of such is no result."""

from __future__ import annotations

import numpy as np

from htsweep.results import vocabulary
from htsweep.results.curves import Array, Series, counted
from htsweep.results.sheets import Sheet


class Listing:
    def __init__(self, sheet: Sheet) -> None:
        self.summaries = _summaries(sheet)
        self.examples = _column_of_examples(sheet)

    def entries(self, rows: Array) -> Array:
        """Which of these rows do not sum up the others."""
        return ~np.isin(rows, list(self.summaries.values()))

    def whole(self, rows: Array, values: Array) -> Series | None:
        """The table's own total, or else the mean of its examples. None if it shows neither."""
        totals = [label for label, row in self.summaries.items() if vocabulary.total_rank(label) and row in rows]
        if totals:
            label = min(totals, key=vocabulary.total_rank)
            return counted(values[rows == self.summaries[label]]).noting(f"its row {label!r} counts for all")
        entries = values[self.entries(rows)]
        if not self.examples or len(entries) < 2:
            return None
        note = f"its rows are examples, to judge by {self.examples}, and are averaged; --step row keeps them apart"
        return counted(entries.mean(keepdims=True)).noting(note)


def _summaries(sheet: Sheet) -> dict[str, int]:
    """Rows such as `mean` and `std`, by their labels. A label that comes again is of a part of the table only."""
    for cells in sheet.texts.values():
        labels = set(filter(vocabulary.sums_up, set(cells)))
        rows = [row for row, cell in enumerate(cells) if cell in labels]
        if labels and len(labels) == len(rows) < sheet.length:
            return {cells[row]: row for row in rows}
    return {}


def _column_of_examples(sheet: Sheet) -> str | None:
    """One that holds predictions, or names another example in each row."""
    columns = {name: column.values for name, column in sheet.numbers.items()} | sheet.texts
    for name, cells in columns.items():
        if vocabulary.holds_predictions(name):
            return name
        if vocabulary.names_examples(name) and len(set(cells)) == sheet.length > 1:
            return None if vocabulary.is_a_checkpoint(str(cells[0])) else name
    return None
