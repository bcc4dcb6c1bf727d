"""Recognise tables without steps, whose rows are examples, classes or folds. Their last row is not the result."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from htsweep.results.sheets import RawTable
from htsweep.worker.metrics import vocabulary

MAX_PARTS = 100  # the most curves into which one label column splits a metric


class SteplessTable:
    """What the rows of a table without steps are.

    `examples` names the columns that show that the rows are examples. `total` is the label of its summary rows.
    """

    def __init__(self, table: RawTable) -> None:
        self.examples = _find_example_columns(table)
        self.total, self.total_rows = "", np.zeros(table.length, bool)
        for name, cells in table.texts.items():
            if self.examples and not vocabulary.is_id_column(name):
                continue  # "all" may be the answer to a question
            if len(labels := set(cells)) > 1 and (total := vocabulary.find_total_label(labels)):
                self.total, self.total_rows = total, cells == total
                break


def has_row_per_item(table: RawTable) -> bool:
    """Return whether each row is a different example, or one of a few folds, tasks or the like."""
    few = table.length <= MAX_PARTS
    return any(
        _find_key_columns(
            table, lambda name: vocabulary.is_example_column(name) or (few and vocabulary.is_group_or_task_column(name))
        )
    )


def _find_key_columns(table: RawTable, fits: Callable[[str], bool]) -> Iterator[str]:
    """Yield the columns whose name `fits` and whose integer or text differs in every row, except checkpoints."""
    integers = {
        name: column.values for name, column in table.numbers.items() if fits(name) and not (column.values % 1).any()
    }
    for name, cells in (integers | table.texts).items():
        if fits(name) and 1 < table.length == len(set(cells)) and not vocabulary.is_checkpoint_path(str(cells[0])):
            yield name


def _find_example_columns(table: RawTable) -> str:
    """Name the columns that show the rows to be examples: a unique key, or two of id, prediction and truth."""
    if key := next(_find_key_columns(table, vocabulary.is_example_column), ""):
        return key
    signs = {vocabulary.guess_example_field(name): name for name in (*table.numbers, *table.texts)}
    signs.pop("", None)
    return " and ".join(signs.values()) if len(signs) > 1 else ""
