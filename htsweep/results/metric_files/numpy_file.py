"""Read NumPy files, such as Stable-Baselines3's evaluations.npz. Nothing is unpickled."""

from __future__ import annotations

import io
import zipfile
from typing import IO

import numpy as np

from htsweep.results.curves import Array
from htsweep.results.metric_files import arrays
from htsweep.results.sheets import MAX_BYTES, NumberColumn, RawTable
from htsweep.worker.metrics import vocabulary

MAX_BYTES_WITHOUT_STEPS = 16 * 1024**2  # without a step array, a larger file holds weights or data


def read_npz(file: IO[bytes]) -> list[RawTable]:
    """Read a .npz file's arrays that have one row per step. With no step array, read all if none is a matrix."""
    data = io.BytesIO(file.read())
    sizes = {member.filename.removesuffix(".npy"): member.file_size for member in zipfile.ZipFile(data).filelist}
    counters = [name for name in sizes if vocabulary.counter_rank(name)]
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
    """Make one table of each group of arrays with the same length."""
    tables: dict[int, dict[str, NumberColumn]] = {}
    for name, array in named.items():
        if _holds_numbers(array):
            tables.setdefault(len(array), {}).update(arrays.array_to_columns(name, array))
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
    table = arrays.matrix_to_table("", np.atleast_2d(array)) if array.ndim <= 2 and _holds_numbers(array) else None
    return [table] if table else []
