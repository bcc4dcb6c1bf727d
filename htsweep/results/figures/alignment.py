"""Align the curves of several runs on common steps."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from htsweep.results.curves import Array, Curve, estimate_last_step

MAX_POINTS = 200
_GAP_TOLERANCE = 1.25  # runs still count as sharing their steps if each has missed a few


class AlignedCurves(NamedTuple):
    steps: Array
    values: Array  # a row for each run, with NaN outside the run's range of steps
    binned: bool


def smooth_curve(curve: Curve, points: int) -> Curve:
    """Replace each value by the mean of the last `points` values. The final value is then the score `last:N`."""
    if points < 2:
        return curve
    import pandas as pd

    steps, values = curve
    means = pd.Series(values).rolling(min(points, len(values)), min_periods=1).mean().to_numpy()
    return steps, np.where(np.isfinite(values), means, np.nan)


def crop_curve(curve: Curve, low: float | None, high: float | None) -> Curve:
    """Cut a curve to a range of steps. Keep one point beyond each end, so that the line reaches the edge."""
    steps, values = curve
    first = 0 if low is None else max(int(np.searchsorted(steps, low, "right")) - 1, 0)
    last = len(steps) if high is None else int(np.searchsorted(steps, high)) + 1
    return steps[first:last], values[first:last]


def align_curves(curves: Sequence[Curve], log: bool = False) -> AlignedCurves:
    """Put curves on common steps. Long curves, and curves with different steps, are averaged in even bins."""
    curves = [(steps, np.where(np.isfinite(values), values, np.nan)) for steps, values in curves]
    every_step = np.concatenate([steps for steps, _ in curves])
    shared, lengths = np.unique(every_step), [len(steps) for steps, _ in curves]
    if len(shared) <= min(_GAP_TOLERANCE * max(lengths), MAX_POINTS):
        return AlignedCurves(
            shared, np.array([np.interp(shared, *curve, left=np.nan, right=np.nan) for curve in curves]), False
        )
    count = min(max(lengths), MAX_POINTS)
    edges = (np.geomspace if log else np.linspace)(shared[0], shared[-1], count + 1)[1:-1]
    bins, steps, _ = _bin_curve((every_step, every_step), edges)
    rows = []
    for curve in curves:
        curve_bins, curve_steps, values = _bin_curve(curve, edges)
        reached = (curve_bins[0] <= bins) & ((bins <= curve_bins[-1]) | (steps < estimate_last_step(curve[0])))
        rows.append(np.where(reached, np.interp(steps, curve_steps, values), np.nan))
    return AlignedCurves(steps, np.array(rows), True)


def _bin_curve(curve: Curve, edges: Array) -> tuple[Array, Array, Array]:
    """Return the bins that hold a point, with each bin's mean step and the mean of its finite values."""
    bins, index, counts = np.unique(np.searchsorted(edges, curve[0]), return_inverse=True, return_counts=True)
    finite = np.isfinite(curve[1])
    sums, known = np.bincount(index, np.where(finite, curve[1], 0)), np.bincount(index, finite)
    return bins, np.bincount(index, curve[0]) / counts, sums / np.where(known, known, np.nan)
