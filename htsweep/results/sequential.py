"""Pocock's group-sequential level, for a test that is repeated as the seeds grow."""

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
