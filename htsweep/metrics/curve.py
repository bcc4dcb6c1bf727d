"""A metric's curve as analysis sees it, and where it came from."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from htsweep.worker.metrics.name_heuristics import ROW as ROW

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


def estimate_last_step(steps: Array) -> float:
    """Return the step up to which a run may have continued without logging another point."""
    gaps = np.diff(steps[-_LAST_POINTS:])
    if not len(gaps):
        return float(steps[-1])
    share = _UNEVEN_REACH if gaps.max() > 1.05 * gaps.min() else _EVEN_REACH
    return float(steps[-1] + min(gaps.max(), share * abs(steps[-1])))


def values_agree(first: Array, second: Array) -> bool:
    """Return whether two arrays are equal to single precision."""
    return len(first) == len(second) and bool(np.allclose(first, second, rtol=1e-6, atol=0, equal_nan=True))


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
