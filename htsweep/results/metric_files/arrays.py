"""Convert arrays from any file format to raw tables."""

from __future__ import annotations

import numpy as np

from htsweep.results import axes
from htsweep.results.curves import Array
from htsweep.results.sheets import Column, Sheet
from htsweep.worker.metrics import vocabulary
from htsweep.worker.metrics.json_rows import MAX_WIDTH

_AFTER_2001 = 1e9  # a Unix time


def columns(name: str, array: Array) -> dict[str, Column]:
    """Return the columns of an array with one row per step. Each row is averaged, like an evaluation's episodes."""
    matrix = array.reshape(len(array), -1).astype(float)
    mean, width = Column.full(matrix.mean(1)), matrix.shape[1]
    is_mean_and_spread = width == 2 and len(matrix) > 3 and (2 * matrix[:, 1] < np.abs(matrix[:, 0])).all()
    if width == 1 or (vocabulary.lists_episodes(name) and not is_mean_and_spread):
        return {name: mean}
    return _with_each(name, matrix, mean._replace(notes=(f"the {width} numbers at each step are averaged",)))


def _with_each(name: str, matrix: Array, combined: Column, start: int = 0) -> dict[str, Column]:
    """Return `combined`, which is a guess at the metric, and each column of the matrix from `start` on."""
    if matrix.shape[1] > MAX_WIDTH:
        return {name: combined}
    separate = {f"{name}[{index}]": Column.full(matrix[:, index]) for index in range(start, matrix.shape[1])}
    return {name: combined._replace(notes=(f"{combined.notes[0]}; --metrics lists each separately",)), **separate}


def of_matrix(name: str, matrix: Array) -> Sheet | None:
    """Guess the layout of a matrix that has no step array. Return None if it is too large to be a log."""
    matrix = matrix.astype(float)
    if 1 in matrix.shape:
        return Sheet(matrix.size, {name: Column.full(matrix.reshape(-1))})
    if min(matrix.shape) > MAX_WIDTH:
        return None
    line_kind = "row" if _runs_along_its_rows(matrix) else "column"
    if line_kind == "row":
        matrix = matrix.T
    step_index = int(matrix.shape[1] > 2 and matrix[:, 0].min() > _AFTER_2001)  # a timestamp may come before the step
    if not _are_steps(matrix[:, step_index], matrix[:, step_index + 1]):
        mean = Column.full(matrix.mean(1))._replace(notes=(f"the {matrix.shape[1]} {line_kind}s are averaged",))
        return Sheet(len(matrix), _with_each(name, matrix, mean))
    values = Column.full(matrix[:, step_index + 1])._replace(
        notes=(f"{line_kind} {step_index} is read as the steps, and {line_kind} {step_index + 1} as the values",)
    )
    numbers = _with_each(name, matrix, values, step_index + 2) if matrix.shape[1] > step_index + 2 else {name: values}
    return Sheet(len(matrix), numbers, own_step=(f"{line_kind} {step_index}", matrix[:, step_index]))


def _runs_along_its_rows(matrix: Array) -> bool:
    """Return whether steps run along the rows, as with one row per seed, or a row of steps and one of values."""
    wide = matrix.shape[1] > matrix.shape[0]
    return wide and bool(
        matrix.mean(0).var() > matrix.mean(1).var() or (matrix.shape[1] > 3 and _are_steps(*matrix[:2]))
    )


def _are_steps(numbers: Array, next_column: Array) -> bool:
    """Return whether numbers look like steps. If the next column is close to them, both are episode scores."""
    if not (np.isfinite(numbers).all() and 0 <= numbers[0] < numbers[-1]):
        return False
    is_round = not (numbers % 1).any() or (len(numbers) > 2 and axes.on_a_grid(numbers))
    are_close = np.allclose(numbers, next_column, rtol=0.3)
    return is_round and axes.can_count(numbers) and not are_close
