"""The curves of a run as analysis sees them, and where each came from."""

from __future__ import annotations

import struct
from array import array
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Union

import numpy as np

from htsweep.worker.metrics.name_heuristics import ROW as ROW

if TYPE_CHECKING:
    from htsweep.worker.metrics.curves import Series

Floats = Union[bytes, memoryview]  # the bytes of an array of doubles
Array = Any  # numpy's own array type needs parameters that differ between the versions we support
Curve = tuple[Array, Array]  # increasing steps, and values

_STANDARD_ERRORS, _CLEAR_TREND = 2.5, 0.75  # the second applies when there are too few values to pass the first
_LAST_POINTS = 10
_EVEN_REACH, _UNEVEN_REACH = 0.01, 0.1  # shares of a run's steps; episodes are uneven, and the last is cut off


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


def estimate_last_step(steps: Array) -> float:
    """Return the step up to which a run may have continued without logging another point."""
    gaps = np.diff(steps[-_LAST_POINTS:])
    if not len(gaps):
        return float(steps[-1])
    share = _UNEVEN_REACH if gaps.max() > 1.05 * gaps.min() else _EVEN_REACH
    return float(steps[-1] + min(gaps.max(), share * abs(steps[-1])))


def has_trend(runs: Sequence[Array]) -> bool:
    """Return whether the runs' values rise or fall more than by chance, using the mean Spearman correlation."""
    correlations, weights = [], []
    for values in runs:
        distinct, index, counts = np.unique(values, return_inverse=True, return_counts=True)
        if len(distinct) > 1:
            ranks = (np.cumsum(counts) - counts / 2)[index]
            correlations.append(np.corrcoef(ranks, np.arange(len(values)))[0, 1])
            weights.append(len(values) - 1)
    if not weights:
        return False
    by_chance = _STANDARD_ERRORS / np.sqrt(sum(weights))
    return bool(abs(np.average(correlations, weights=weights)) > min(by_chance, _CLEAR_TREND))
