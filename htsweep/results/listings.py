"""Recognise tables without steps, whose rows are examples, classes or folds. Their last row is not the result."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from htsweep.results.sheets import Sheet
from htsweep.worker.metrics import vocabulary

MAX_PARTS = 100  # the most curves into which one label column splits a metric


class Listing:
    """What the rows of a table without steps are.

    `examples` names the columns that show that the rows are examples. `total` is the label of its summary rows.
    """

    def __init__(self, table: Sheet) -> None:
        self.examples = _signs_of_examples(table)
        self.total, self.total_rows = "", np.zeros(table.length, bool)
        for name, cells in table.texts.items():
            if self.examples and not vocabulary.identifies(name):
                continue  # "all" may be the answer to a question
            if len(labels := set(cells)) > 1 and (total := vocabulary.total_among(labels)):
                self.total, self.total_rows = total, cells == total
                break


def has_a_row_for_each(table: Sheet) -> bool:
    """Return whether each row is a different example, or one of a few folds, tasks or the like."""
    few = table.length <= MAX_PARTS
    return any(_keys(table, lambda name: vocabulary.names_examples(name) or (few and vocabulary.names_parts(name))))


def _keys(table: Sheet, fits: Callable[[str], bool]) -> Iterator[str]:
    """Yield the columns whose name `fits` and whose integer or text differs in every row, except checkpoints."""
    integers = {
        name: column.values for name, column in table.numbers.items() if fits(name) and not (column.values % 1).any()
    }
    for name, cells in (integers | table.texts).items():
        if fits(name) and 1 < table.length == len(set(cells)) and not vocabulary.is_a_checkpoint(str(cells[0])):
            yield name


def _signs_of_examples(table: Sheet) -> str:
    """Name the columns that show the rows to be examples: a unique key, or two of id, prediction and truth."""
    if key := next(_keys(table, vocabulary.names_examples), ""):
        return key
    signs = {vocabulary.part_of_an_example(name): name for name in (*table.numbers, *table.texts)}
    signs.pop("", None)
    return " and ".join(signs.values()) if len(signs) > 1 else ""
