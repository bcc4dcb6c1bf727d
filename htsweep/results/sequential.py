"""Pocock's group-sequential level, for a test that is repeated as the seeds grow."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np
from scipy import special

# The chance of a false verdict for normal scores. The rest of the documented 5% is a margin for other distributions.
RISK = 0.03
_GRID_POINTS = 400  # grid points for integrating a density


@functools.cache
def pocock_level(seed_counts: tuple[int, ...], tests: int) -> float:
    """Return the p-value below which an interim test decides.

    `seed_counts` has the number of seeds at each interim test. The risk is divided among `tests` comparisons.
    """
    low, high = 0.0, 10.0
    for _ in range(24):
        bound = (low + high) / 2
        if _crossing_probability(seed_counts, bound) > RISK / tests:
            low = bound
        else:
            high = bound
    return float(2 * special.ndtr(-high))


def _crossing_probability(seed_counts: Sequence[int], bound: float) -> float:
    """Return the chance that a sum of standard normals is over `bound` deviations from 0 at any seed count."""
    sums, weights, before, crossed = np.zeros(1), np.ones(1), 0, 0.0
    for count in seed_counts:
        limit, spread = bound * np.sqrt(count), np.sqrt(count - before)
        crossed += 2 * weights @ special.ndtr((sums - limit) / spread)
        edges = np.linspace(-limit, limit, _GRID_POINTS + 1)
        weights = np.diff(special.ndtr((edges[:, None] - sums) / spread), axis=0) @ weights
        sums, before = (edges[1:] + edges[:-1]) / 2, count
    return crossed
