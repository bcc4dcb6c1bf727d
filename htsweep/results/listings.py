"""Tables with no steps whose rows are examples, classes or folds. The last row of such is no result."""

from __future__ import annotations

import numpy as np

from htsweep.results import vocabulary
from htsweep.results.curves import Array, Series, counted
from htsweep.results.sheets import Sheet


class Listing:
    def __init__(self, sheet: Sheet) -> None:
        self.examples = _signs_of_examples(sheet)
        self.total, self.total_rows = "", np.zeros(sheet.length, bool)
        for name, cells in sheet.texts.items():
            if self.examples and not vocabulary.identifies(name):
                continue  # the answer to a question may well be "all"
            if len(labels := set(cells)) > 1 and (total := vocabulary.total_among(labels)):
                self.total, self.total_rows = total, cells == total
                break

    def whole(self, rows: Array, values: Array) -> Series | None:
        """The table's own total, or else the mean of its examples. None if it shows neither."""
        if len(totals := values[self.total_rows[rows]]):
            return counted(totals).noting(f"its row {self.total!r} counts for all; --step row reads the others too")
        if not self.examples or len(values) < 2:
            return None
        note = f"its rows are examples, to judge by {self.examples}, and are averaged; --step row keeps them apart"
        return counted(values.mean(keepdims=True)).noting(note)


def _signs_of_examples(sheet: Sheet) -> str:
    """A column that names another example in each row; or two of an id, a prediction and the truth."""
    whole = {name: column.values for name, column in sheet.numbers.items() if not (column.values % 1).any()}
    for name, cells in (whole | sheet.texts).items():
        differs = vocabulary.names_examples(name) and len(set(cells)) == sheet.length
        if differs and not vocabulary.is_a_checkpoint(str(cells[0])):
            return name
    signs = {vocabulary.part_of_an_example(name): name for name in (*sheet.numbers, *sheet.texts)}
    signs.pop("", None)
    return " and ".join(signs.values()) if len(signs) > 1 else ""
