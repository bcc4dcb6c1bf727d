"""The curves of a run as analysis sees them, and where each came from."""

from __future__ import annotations

import struct
from array import array
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple, Union

import numpy as np

from htsweep.worker.metrics.name_heuristics import ROW as ROW

if TYPE_CHECKING:
    from htsweep.worker.metrics.curves import Series

Floats = Union[bytes, memoryview]  # the bytes of an array of doubles
Array = Any  # numpy's own array type needs parameters that differ between the versions we support
Curve = tuple[Array, Array]  # increasing steps, and values


class CurveSource(NamedTuple):
    """Where one curve came from, and how it was read."""

    file: str  # with a star where the names of joined files differ
    column: str
    axis: str
    notes: tuple[str, ...]
    location: str  # what its file calls it, if that is not `column`
    role: str  # as `name_heuristics.guess_roles` returns it
    is_minor: bool  # whether it is a summary, or a part, of another curve
    window: int  # how many of its last points make a score, if they are episodes of training
    single: bool  # whether it has one value
    episodic: bool  # whether its points may be the episodes of one evaluation
    in_file: bool  # whether it is from the file that the user named; true if none was named
    over_step: bool  # whether its axis is the step that the user named; true if none was named


class RunMetrics:
    """All the curves of one run."""

    def __init__(self, sources: list[CurveSource], skipped: list[str], arrays: list[tuple[Floats, Floats]]) -> None:
        self.sources = sources  # may be shared with other runs, and so must not be changed
        self.skipped = skipped  # a message for each file, or part of one, that could not be read
        self.arrays = arrays

    @staticmethod
    def from_curves(curves: Iterable[tuple[CurveSource, Series]] = (), skipped: Iterable[str] = ()) -> RunMetrics:
        by_source = dict(curves)
        distinct = {id(series.steps): series.steps for series in by_source.values()}
        steps = {key: _to_floats(numbers) for key, numbers in distinct.items()}
        arrays = [(steps[id(series.steps)], _to_floats(series.values)) for series in by_source.values()]
        return RunMetrics(list(by_source), list(skipped), arrays)

    def curve(self, index: int) -> Curve:
        """Return the steps and values of one of `sources`, as read-only arrays."""
        steps, values = self._read_arrays(index)
        return np.frombuffer(steps), np.frombuffer(values)

    def _read_arrays(self, index: int) -> tuple[Floats, Floats]:
        return self.arrays[index]


def _to_floats(numbers: Any) -> Floats:
    """Return the bytes of a list or an array of numbers. An array of floats is not copied."""
    if isinstance(numbers, (list, tuple, range)) or not len(numbers):
        return struct.pack(f"{len(numbers)}d", *numbers)
    view = memoryview(numbers)
    return (
        (view if view.format == "d" and view.c_contiguous else memoryview(array("d", numbers))).cast("B").toreadonly()
    )
