"""Arrays as sheets, whichever format held them."""

from __future__ import annotations

import numpy as np

from htsweep.results import axes
from htsweep.results.curves import Array
from htsweep.results.sheets import Column, Sheet
from htsweep.worker.metrics import vocabulary
from htsweep.worker.metrics.json_rows import MAX_WIDTH

_AFTER_2001 = 1e9  # seconds


def columns(name: str, array: Array) -> dict[str, Column]:
    """Of an array with a row for each step. The numbers in a row are averaged, as an evaluation's episodes."""
    matrix = array.reshape(len(array), -1).astype(float)
    mean, width = Column.full(matrix.mean(1)), matrix.shape[1]
    is_a_pair = width == 2 and len(matrix) > 3 and (2 * matrix[:, 1] < np.abs(matrix[:, 0])).all()  # mean and spread
    if width == 1 or (vocabulary.lists_episodes(name) and not is_a_pair):
        return {name: mean}
    return _with_each(name, matrix, mean._replace(notes=(f"the {width} numbers at each step are averaged",)))


def _with_each(name: str, matrix: Array, whole: Column, start: int = 0) -> dict[str, Column]:
    """`whole` is what we make of a matrix. Since that is a guess, each of its columns can be asked for too."""
    if matrix.shape[1] > MAX_WIDTH:
        return {name: whole}
    each = {f"{name}[{index}]": Column.full(matrix[:, index]) for index in range(start, matrix.shape[1])}
    return {name: whole._replace(notes=(f"{whole.notes[0]}; --metrics lists each by itself",)), **each}


def of_matrix(name: str, matrix: Array) -> Sheet | None:
    """Nothing but its numbers says what a matrix with no step array holds. None if it is too large to be a log."""
    matrix = matrix.astype(float)
    if 1 in matrix.shape:
        return Sheet(matrix.size, {name: Column.full(matrix.reshape(-1))})
    if min(matrix.shape) > MAX_WIDTH:
        return None
    lines = "row" if _runs_along_its_rows(matrix) else "column"
    if lines == "row":
        matrix = matrix.T
    at = int(matrix.shape[1] > 2 and matrix[:, 0].min() > _AFTER_2001)  # a time may stand before the step
    if not _are_steps(matrix[:, at], matrix[:, at + 1]):
        mean = Column.full(matrix.mean(1))._replace(notes=(f"its {matrix.shape[1]} {lines}s are averaged",))
        return Sheet(len(matrix), _with_each(name, matrix, mean))
    values = Column.full(matrix[:, at + 1])._replace(
        notes=(f"{lines} {at} is taken for the steps, and {lines} {at + 1} for the values",)
    )
    numbers = _with_each(name, matrix, values, at + 2) if matrix.shape[1] > at + 2 else {name: values}
    return Sheet(len(matrix), numbers, own_step=(f"{lines} {at}", matrix[:, at]))


def _runs_along_its_rows(matrix: Array) -> bool:
    """As with a row for each seed, or one of steps and one of values."""
    wide = matrix.shape[1] > matrix.shape[0]
    return wide and bool(
        matrix.mean(0).var() > matrix.mean(1).var() or (matrix.shape[1] > 3 and _are_steps(*matrix[:2]))
    )


def _are_steps(numbers: Array, following: Array) -> bool:
    """Two episodes of one evaluation can pass for a counter too, but they go along with each other."""
    if not (np.isfinite(numbers).all() and 0 <= numbers[0] < numbers[-1]):
        return False
    is_round = not (numbers % 1).any() or (len(numbers) > 2 and axes.on_a_grid(numbers))
    go_along = np.allclose(numbers, following, rtol=0.3)
    return is_round and axes.can_count(numbers) and not go_along
