"""Tables with no steps whose rows are examples, classes or folds. The last row of such is no result."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from htsweep.results.sheets import Sheet
from htsweep.worker.metrics import vocabulary

MAX_PARTS = 100  # curves that one column of labels makes of a metric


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


def has_a_row_for_each(sheet: Sheet) -> bool:
    """Whether each row is of another example, or of another of a few folds, tasks or the like."""
    few = sheet.length <= MAX_PARTS
    return any(_keys(sheet, lambda name: vocabulary.names_examples(name) or (few and vocabulary.names_parts(name))))


def _keys(sheet: Sheet, fits: Callable[[str], bool]) -> Iterator[str]:
    """The columns with a fitting name that have another whole number or text in each row, and list no checkpoints."""
    whole = {name: one.values for name, one in sheet.numbers.items() if fits(name) and not (one.values % 1).any()}
    for name, cells in (whole | sheet.texts).items():
        if fits(name) and 1 < sheet.length == len(set(cells)) and not vocabulary.is_a_checkpoint(str(cells[0])):
            yield name


def _signs_of_examples(sheet: Sheet) -> str:
    """A column that names another example in each row; or two of an id, a prediction and the truth."""
    if key := next(_keys(sheet, vocabulary.names_examples), ""):
        return key
    signs = {vocabulary.part_of_an_example(name): name for name in (*sheet.numbers, *sheet.texts)}
    signs.pop("", None)
    return " and ".join(signs.values()) if len(signs) > 1 else ""
