"""A test of two methods that may be repeated as their seeds grow: Welch's, at Pocock's group-sequential level."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np
from scipy import special

# Of a false verdict, for normal scores. The rest of the 5% that the manual states is room for scores that are not.
RISK = 0.03
_POINTS = 400  # of the grid over which a density is integrated


@functools.cache
def level(looks: tuple[int, ...], tests: int) -> float:
    """The p-value below which a look decides. `looks` are the seeds at each; so many `tests` share the risk."""
    low, high = 0.0, 10.0
    for _ in range(24):
        bound = (low + high) / 2
        if _chance_to_cross(looks, bound) > RISK / tests:
            low = bound
        else:
            high = bound
    return float(2 * special.ndtr(-high))


def _chance_to_cross(looks: Sequence[int], bound: float) -> float:
    """That a sum of standard normal terms lies more than `bound` deviations from 0 at any of the looks."""
    sums, weights, before, crossed = np.zeros(1), np.ones(1), 0, 0.0
    for count in looks:
        limit, spread = bound * np.sqrt(count), np.sqrt(count - before)
        crossed += 2 * weights @ special.ndtr((sums - limit) / spread)
        edges = np.linspace(-limit, limit, _POINTS + 1)
        weights = np.diff(special.ndtr((edges[:, None] - sums) / spread), axis=0) @ weights
        sums, before = (edges[1:] + edges[:-1]) / 2, count
    return crossed


def welch(a: Sequence[float], b: Sequence[float]) -> float:
    """The two-sided p-value for equal means."""
    if min(len(a), len(b)) < 2:
        return 1.0
    gap = abs(np.mean(a) - np.mean(b))
    variances = [np.var(side, ddof=1) / len(side) for side in (a, b)]
    if not (total := sum(variances)):
        return float(gap == 0)
    freedom = 1 / sum((variance / total) ** 2 / (len(side) - 1) for variance, side in zip(variances, (a, b)))
    return float(2 * special.stdtr(freedom, -gap / np.sqrt(total)))


def p_value(a: Sequence[float], b: Sequence[float]) -> float:
    """Welch's, but no less than the chance that a coin sends all of one side high and all of the other low.

    Runs often either learn or do not. A few of those can fall cleanly apart, which Welch's test takes for proof.
    """
    return max(welch(a, b), 2 * 0.5 ** (len(a) + len(b)))
