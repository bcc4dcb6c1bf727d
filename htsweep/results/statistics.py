"""Estimates with 95% bootstrap intervals, stratified as in Agarwal et al. (2021). Every interval is repeatable."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import special

from htsweep.results.curves import Array

RESAMPLES = 2000
ENOUGH_SEEDS = 5  # with fewer, the intervals hold the truth well under 90% of the time
_VALUES_AT_ONCE = 2_000_000  # bounds the memory that resampling long curves takes
Strata = Sequence[Array]  # the seeds of each stratum along the first axis
Statistic = Callable[[list[Array]], Array]  # takes each stratum with a leading axis of resamples


class Estimate(NamedTuple):
    value: Array
    low: Array
    high: Array

    def widened(self, factor: float) -> Estimate:
        value, low, high = self
        return Estimate(value, value - factor * (value - low), value + factor * (high - value))


@cache
def tail(seeds: int, freedom: int) -> float:
    """Percentile intervals are too narrow for few seeds; Hesterberg's (2015) expansion widens them as t widens z."""
    return float(special.ndtr(np.sqrt(seeds / freedom) * special.stdtrit(freedom, 0.025)))


def estimate(strata: Strata, statistic: Statistic) -> Estimate:
    """The interval is NaN where a stratum has a single seed, since its spread is then unknown."""
    strata = [np.asarray(stratum, float) for stratum in strata]
    value = statistic([stratum[None] for stratum in strata])[0]
    if min(map(len, strata)) < 2:
        return Estimate(value, value * np.nan, value * np.nan)
    seeds = sum(map(len, strata))
    share = tail(seeds, seeds - len(strata))
    low, high = np.quantile(_bootstrap(strata, statistic), [share, 1 - share], axis=0)
    return Estimate(value, low, high)


def one_of(count: int, found: Estimate, strata: Strata) -> Estimate:
    """The interval for one of so many estimates that are to hold together: Bonferroni's, by Student's t.

    Further tails of the bootstrap would not do, since they end at the best and the worst seed.
    """
    if count == 1:
        return found
    freedom = max(1, sum(len(stratum) - 1 for stratum in strata))
    return found.widened(special.stdtrit(freedom, 0.025 / count) / special.stdtrit(freedom, 0.025))


def _bootstrap(strata: Strata, statistic: Statistic) -> Array:
    """The statistic of each resample."""
    draws = []
    for picks in _picks(list(map(len, strata))):
        for part in _parts(len(picks[0]), sum(stratum.size for stratum in strata)):
            draws.append(statistic([stratum[own[part]] for stratum, own in zip(strata, picks)]))
    return np.concatenate(draws)


def _picks(counts: list[int]) -> Iterator[list[Array]]:
    """Which seeds the resamples take. It depends only on how many each stratum has, so a curve gets a table's picks."""
    generator = np.random.default_rng(0)
    for size in map(len, _parts(RESAMPLES, sum(counts))):
        yield [generator.integers(count, size=(size, count)) for count in counts]


def _parts(resamples: int, values: int) -> list[range]:
    """As many resamples at a time as memory allows, when each holds so many values."""
    at_once = max(1, _VALUES_AT_ONCE // values)
    return [range(first, min(first + at_once, resamples)) for first in range(0, resamples, at_once)]


def mean(strata: list[Array]) -> Array:
    """Each stratum weighs the same, however many seeds it has."""
    return sum(stratum.mean(axis=1) for stratum in strata) / len(strata)


def iqm(strata: list[Array]) -> Array:
    """The mean of the middle half of all runs."""
    pooled = np.sort(np.concatenate(strata, axis=1), axis=1)
    cut = pooled.shape[1] // 4
    return pooled[:, cut : pooled.shape[1] - cut].mean(axis=1)


def median(strata: list[Array]) -> Array:
    """Of all runs."""
    return np.median(np.concatenate(strata, axis=1), axis=1)


def median_of_means(strata: list[Array]) -> Array:
    return np.median([stratum.mean(axis=1) for stratum in strata], axis=0)


def optimality_gap(strata: list[Array]) -> Array:
    """How far a run falls short of 1, on average. What lies above 1 makes up for nothing."""
    return 1 - mean([np.minimum(stratum, 1) for stratum in strata])


def difference(strata: list[Array]) -> Array:
    """Strata alternate: a task's A, that task's B, and so on. This is B less A."""
    return mean(strata[1::2]) - mean(strata[::2])


def improvement(strata: list[Array]) -> Array:
    """The chance that a run of B scores above a run of A on a random task, ties counting half."""
    from scipy.stats import rankdata

    chances = []
    for a, b in zip(strata[::2], strata[1::2]):
        m, n = a.shape[1], b.shape[1]
        ranks = rankdata(np.concatenate([a, b], axis=1), axis=1)[:, m:]
        chances.append((ranks.sum(axis=1) - n * (n + 1) / 2) / (m * n))
    return sum(chances) / len(chances)
