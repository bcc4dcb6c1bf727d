"""Named arrays as sheets, whichever format held them."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from htsweep.results.curves import Array
from htsweep.results.sheets import Column, Sheet


def sheets(arrays: Mapping[str, Array], prefix: str = "") -> list[Sheet]:
    """Arrays of one length are one sheet. A row of several numbers, such as an evaluation's episodes, is their mean."""
    by_length: dict[int, dict[str, Column]] = {}
    for name, array in arrays.items():
        array = np.atleast_1d(array)
        if array.dtype.kind in "biuf" and array.size:
            by_length.setdefault(len(array), {})[name] = Column.full(array.reshape(len(array), -1).mean(1, float))
    return [Sheet(length, numbers, prefix=prefix) for length, numbers in by_length.items()]


def of_points(name: str, array: Array, prefix: str = "") -> Sheet | None:
    """If each of its rows is a step and a value, with or without a time in front."""
    if array.ndim != 2 or array.shape[1] not in (2, 3) or len(array) < 2 or array.dtype.kind not in "iuf":
        return None
    steps, values = array[:, -2].astype(float), array[:, -1]
    timed = array.shape[1] == 2 or array[:, 0].min() > 1e9
    if not (timed and (np.diff(steps) > 0).all() and (steps % 1 == 0).all() and steps[0] >= 0):
        return None
    return Sheet(len(array), {name: Column.full(values)}, prefix=prefix, own_step=("first column", steps))
