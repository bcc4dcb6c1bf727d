"""Convert arrays to raw tables, and read NumPy files such as evaluations.npz. Nothing is unpickled."""

from __future__ import annotations

import io
import zipfile
from typing import IO

import numpy as np

from htsweep.metrics import step_axis
from htsweep.metrics.curve import Array
from htsweep.metrics.raw_table import MAX_BYTES, NumberColumn, RawTable
from htsweep.worker.metrics import name_heuristics
from htsweep.worker.metrics.parse_text import MAX_LIST_METRICS

_AFTER_2001 = 1e9  # a Unix time
MAX_BYTES_WITHOUT_STEPS = 16 * 1024**2  # without a step array, a larger file holds weights or data


def array_to_columns(name: str, array: Array) -> dict[str, NumberColumn]:
    """Return the columns of an array with one row per step. Each row is averaged, like an evaluation's episodes."""
    matrix = array.reshape(len(array), -1).astype(float)
    mean, width = NumberColumn.from_values(matrix.mean(1)), matrix.shape[1]
    is_mean_and_spread = width == 2 and len(matrix) > 3 and (2 * matrix[:, 1] < np.abs(matrix[:, 0])).all()
    if width == 1 or (name_heuristics.is_episode_list(name) and not is_mean_and_spread):
        return {name: mean}
    return _add_matrix_columns(name, matrix, mean._replace(notes=(f"the {width} numbers at each step are averaged",)))


def _add_matrix_columns(name: str, matrix: Array, combined: NumberColumn, start: int = 0) -> dict[str, NumberColumn]:
    """Return `combined`, which is a guess at the metric, and each column of the matrix from `start` on."""
    if not start < matrix.shape[1] <= MAX_LIST_METRICS:
        return {name: combined}
    separate = {f"{name}[{i}]": NumberColumn.from_values(matrix[:, i]) for i in range(start, matrix.shape[1])}
    return {name: combined._replace(notes=(f"{combined.notes[0]}; --metrics lists each separately",)), **separate}


def matrix_to_table(name: str, matrix: Array) -> RawTable | None:
    """Guess the layout of a matrix that has no step array. Return None if it is too large to be a log."""
    matrix = matrix.astype(float)
    if 1 in matrix.shape:
        return RawTable(matrix.size, {name: NumberColumn.from_values(matrix.reshape(-1))})
    if min(matrix.shape) > MAX_LIST_METRICS:
        return None
    line_kind = "row" if _is_transposed(matrix) else "column"
    if line_kind == "row":
        matrix = matrix.T
    step_index = int(matrix.shape[1] > 2 and matrix[:, 0].min() > _AFTER_2001)  # a timestamp may come before the step
    if not _are_steps(matrix[:, step_index], matrix[:, step_index + 1]):
        mean = NumberColumn.from_values(matrix.mean(1), f"the {matrix.shape[1]} {line_kind}s are averaged")
        return RawTable(len(matrix), _add_matrix_columns(name, matrix, mean))
    note = f"{line_kind} {step_index} is read as the steps, and {line_kind} {step_index + 1} as the values"
    values = NumberColumn.from_values(matrix[:, step_index + 1], note)
    numbers = _add_matrix_columns(name, matrix, values, step_index + 2)
    return RawTable(len(matrix), numbers, own_step=(f"{line_kind} {step_index}", matrix[:, step_index]))


def _is_transposed(matrix: Array) -> bool:
    """Return whether steps run along the rows, as with one row per seed, or a row of steps and one of values."""
    height, width = matrix.shape
    if width <= height:
        return False
    return bool(matrix.mean(0).var() > matrix.mean(1).var() or (width > 3 and _are_steps(*matrix[:2])))


def _are_steps(numbers: Array, next_column: Array) -> bool:
    """Return whether numbers look like steps. If the next column is close to them, both are episode scores."""
    if not (np.isfinite(numbers).all() and 0 <= numbers[0] < numbers[-1]):
        return False
    is_round = not (numbers % 1).any() or (len(numbers) > 2 and step_axis.is_on_grid(numbers))
    are_close = np.allclose(numbers, next_column, rtol=0.3)
    return is_round and step_axis.could_be_steps(numbers) and not are_close


def read_npz(file: IO[bytes]) -> list[RawTable]:
    """Read a .npz file's arrays that have one row per step. With no step array, read all if none is a matrix."""
    data = io.BytesIO(file.read())
    sizes = {member.filename.removesuffix(".npy"): member.file_size for member in zipfile.ZipFile(data).filelist}
    counters = [name for name in sizes if name_heuristics.counter_rank(name)]
    if not counters and sum(sizes.values()) > MAX_BYTES_WITHOUT_STEPS:
        return []
    if sum(sizes.values()) > MAX_BYTES:
        raise ValueError(f"the arrays hold more than {MAX_BYTES >> 20} MB")
    loaded = {}
    with np.load(io.BytesIO(data.getvalue()), allow_pickle=False) as archive:
        for name in sizes:
            try:
                loaded["return" if name == "results" else name] = np.atleast_1d(archive[name])
            except ValueError:
                raise ValueError(f"{name!r} holds pickled objects, which are never loaded") from None
    lengths = {len(loaded[name]) for name in counters}
    if not counters and any(array.ndim > 1 for array in loaded.values()):
        return []
    return _group_by_length({name: array for name, array in loaded.items() if array.ndim == 1 or len(array) in lengths})


def _group_by_length(named: dict[str, Array]) -> list[RawTable]:
    tables: dict[int, dict[str, NumberColumn]] = {}
    for name, array in named.items():
        if _holds_numbers(array):
            tables.setdefault(len(array), {}).update(array_to_columns(name, array))
    return [RawTable(length, numbers) for length, numbers in tables.items()]


def _holds_numbers(array: Array) -> bool:
    return array.dtype.kind in "biuf" and array.size > 0


def read_npy(file: IO[bytes]) -> list[RawTable]:
    """Read a .npy file. The array has no name, so its metric is later named after the file."""
    data = file.read(MAX_BYTES_WITHOUT_STEPS + 1)
    if len(data) > MAX_BYTES_WITHOUT_STEPS:
        return []
    if b"'|O'" in data[:4096].partition(b"\n")[0]:
        raise ValueError("the file holds pickled objects, which are never loaded")
    array: Array = np.atleast_1d(np.lib.format.read_array(io.BytesIO(data), allow_pickle=False))
    if array.dtype.names:
        return _group_by_length({name: array[name] for name in array.dtype.names})
    table = matrix_to_table("", np.atleast_2d(array)) if array.ndim <= 2 and _holds_numbers(array) else None
    return [table] if table else []
