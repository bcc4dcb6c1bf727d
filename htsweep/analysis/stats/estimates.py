"""Estimates, 95% intervals and tests, including Pocock's level for sequential tests.

Resampling is seeded, so every result is repeatable.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from htsweep.analysis.stats.distributions import normal_cdf, t_cdf, t_quantile
from htsweep.metrics.curve import Array

ALPHA = 0.05
# The chance that a sequential test gives a false verdict on normal scores. The rest of the documented 5% is a margin
# for other distributions.
RISK = 0.03
RESAMPLES = 2000
ENOUGH_SEEDS = 5  # with fewer, intervals and tests hold only for normally distributed scores
_VALUES_AT_ONCE = 2_000_000  # bounds the memory that resampling long curves takes
_GRID_POINTS = 400  # for integrating a density
_Z = 1.959963984540054  # the normal quantile of 1 - ALPHA / 2
Statistic = Callable[[list[Array]], Array]  # takes each task's values, with a leading axis of resamples


class Stratum(NamedTuple):
    """The independent repeats of one configuration on one task."""

    values: Array  # a row for each repeat
    block: Hashable = None  # strata with the same block are paired, row by row
    exact: bool = False  # no sampling error: a baseline's single score, or identical runs


Sample = Sequence[Stratum]  # the configurations that a group of runs has on one task


class Estimate(NamedTuple):
    """A value with its interval. The ends are NaN if there is no interval."""

    value: Array
    low: Array
    high: Array


class VarianceTerm(NamedTuple):
    """An independent part of an estimate's variance."""

    variance: Array
    dof: int


class TEstimate(NamedTuple):
    """An estimate with its sampling error, for Student's t. Without terms it is exact."""

    value: Array
    terms: Sequence[VarianceTerm]

    @property
    def standard_error(self) -> Array:
        """The standard error. It is NaN if a term has only one repeat."""
        return np.sqrt(sum(term.variance for term in self.terms))

    def minus(self, other: TEstimate) -> TEstimate:
        """Return the difference from an independent estimate."""
        return TEstimate(self.value - other.value, [*self.terms, *other.terms])

    def dof(self, for_a_test: bool = False) -> Array:
        """Return the Welch-Satterthwaite degrees of freedom, or the smaller sample's if there are few repeats.

        With few repeats, that formula fails for samples of unequal size, and in the far tails that Holm's method uses.
        """
        sizes = [term.dof for term in self.terms]
        is_small_pair = len(sizes) == 2 and min(sizes) + 1 < ENOUGH_SEEDS
        if len(sizes) == 1 or (is_small_pair and (for_a_test or sizes[0] != sizes[1])):
            return min(sizes)
        with np.errstate(all="ignore"):
            total = self.standard_error**2
            return np.where(total > 0, 1 / sum((term.variance / total) ** 2 / term.dof for term in self.terms), 1)

    def interval(self, level: float = ALPHA) -> Estimate:
        half_width = self.standard_error * t_quantile(self.dof(), 1 - level / 2) if self.terms else np.nan
        if sum(term.dof for term in self.terms) == 1:  # two equal repeats say nothing about the variance
            half_width = np.where(half_width > 0, half_width, np.nan)[()]
        return Estimate(self.value, self.value - half_width, self.value + half_width)

    def p_value(self) -> float:
        """Return the two-sided p-value for a true value of 0; NaN if the error is unknown."""
        if not self.terms:
            return float(self.value == 0)
        if self.standard_error == 0:
            return clean_split_probability(2 * min(term.dof + 1 for term in self.terms)) if self.value else 1.0
        return float(2 * t_cdf(self.dof(for_a_test=True), -abs(self.value) / self.standard_error))


def clean_split_probability(runs: int) -> float:
    """Return the chance that coin flips make all runs of one group high and all runs of the other low."""
    return 2 * 0.5**runs


def holm(p_values: Sequence[float], family: int = 0) -> list[bool]:
    """Return which tests are significant by Holm's method. `family` is the number of tests, if not all are given."""
    order = sorted((index for index, p in enumerate(p_values) if not np.isnan(p)), key=p_values.__getitem__)
    count, significant = max(family, len(order)), [False] * len(p_values)
    for passed, index in enumerate(order):
        if p_values[index] * (count - passed) >= ALPHA:
            break
        significant[index] = True
    return significant


# Statistics over tasks, as Agarwal et al. (2021) define them.


def mean(tasks: list[Array]) -> Array:
    """Return the mean, with equal weight for each task however many runs it has."""
    return sum(task.mean(axis=1) for task in tasks) / len(tasks)


def iqm(tasks: list[Array]) -> Array:
    """Return the interquartile mean: the mean of the middle half of all runs."""
    pooled = np.sort(np.concatenate(tasks, axis=1), axis=1)
    cut = pooled.shape[1] // 4
    return pooled[:, cut : pooled.shape[1] - cut].mean(axis=1)


def median(tasks: list[Array]) -> Array:
    """Return the median of all runs."""
    return np.median(np.concatenate(tasks, axis=1), axis=1)


def median_of_means(tasks: list[Array]) -> Array:
    return np.median([task.mean(axis=1) for task in tasks], axis=0)


def optimality_gap(tasks: list[Array]) -> Array:
    """Return how far a run falls short of 1 on average. Scores above 1 count as 1."""
    return 1 - mean([np.minimum(task, 1) for task in tasks])


def point_estimate(tasks: Sequence[Sample], statistic: Statistic) -> Array:
    return _flatten_statistic(tasks, statistic)([stratum.values[None] for task in tasks for stratum in task])[0]


def _flatten_statistic(tasks: Sequence[Sample], statistic: Statistic) -> Statistic:
    """Return the statistic as a function of a flat list of strata. On one task, configurations weigh the same."""
    if len(tasks) == 1:
        return mean if statistic is median_of_means else statistic
    ends = np.cumsum([0, *map(len, tasks)])
    if ends[-1] == len(tasks):
        return statistic
    return lambda strata: statistic([np.concatenate(strata[start:end], axis=1) for start, end in zip(ends, ends[1:])])


def estimate(tasks: Sequence[Sample], statistic: Statistic) -> Estimate:
    """Return a statistic with its 95% interval."""
    return _estimate_with_error(tasks, statistic)[0]


def _estimate_with_error(tasks: Sequence[Sample], statistic: Statistic) -> tuple[Estimate, TEstimate]:
    """Compute a statistic's interval and error: on one task by t (mean) or Yuen (IQM), else by bootstrap."""
    strata = [stratum for task in tasks for stratum in task]
    if len(tasks) == 1 and statistic in (mean, median_of_means):
        spread = _weighted_mean(strata, [1 / len(strata)] * len(strata))
    elif len(strata) == 1 and statistic is iqm:
        spread = _trimmed_mean(strata[0])
        value, *ends = spread.interval()
        hides_spread = (spread.standard_error == 0) & (np.ptp(strata[0].values, axis=0) > 0)  # only the middle runs tie
        return Estimate(value, *(np.where(hides_spread, np.nan, end)[()] for end in ends)), spread
    else:
        result, spread = _bootstrap(strata, _flatten_statistic(tasks, statistic), [1] * len(strata))
        if statistic is median_of_means:
            result = _widen_for_median(result, tasks)
        return _restrict_for_gap(result, strata) if statistic is optimality_gap else result, spread
    return spread.interval(), spread


def t_estimate(tasks: Sequence[Sample], statistic: Statistic) -> TEstimate:
    """Return a statistic with its sampling error. A mean needs no bootstrap for that."""
    return difference([], tasks) if statistic is mean else _estimate_with_error(tasks, statistic)[1]


def difference(a: Sequence[Sample], b: Sequence[Sample], statistic: Statistic = mean) -> TEstimate:
    """Return B's statistic minus A's. For means on one task, this gives Welch's t or the paired t."""
    strata = [stratum for task in (*a, *b) for stratum in task]
    weights = [sign / len(task) / len(tasks) for sign, tasks in ((-1, a), (1, b)) for task in tasks for _ in task]
    if statistic is mean:
        return _weighted_mean(strata, weights)
    statistic_a, statistic_b = _flatten_statistic(a, statistic), _flatten_statistic(b, statistic)
    count = sum(map(len, a))
    return _bootstrap(strata, lambda drawn: statistic_b(drawn[count:]) - statistic_a(drawn[:count]), weights)[1]


def _paired_blocks(strata: Sequence[Stratum]) -> list[list[int]]:
    """Return the indices of the strata that have a sampling error, with paired strata in one list."""
    blocks: dict[Hashable, list[int]] = defaultdict(list)
    for index, stratum in enumerate(strata):
        if not stratum.exact:
            blocks[index if stratum.block is None else stratum.block].append(index)
    return list(blocks.values())


def _weighted_mean(strata: Sequence[Stratum], weights: Sequence[float]) -> TEstimate:
    terms = []
    for block in _paired_blocks(strata):
        rows: Array = sum(weights[index] * strata[index].values for index in block)
        count = len(rows)
        terms.append(VarianceTerm((rows - rows[0]).var(axis=0, ddof=1) / count if count > 1 else np.nan, count - 1))
    return TEstimate(sum(weight * stratum.values.mean(axis=0) for weight, stratum in zip(weights, strata)), terms)


def _trimmed_mean(stratum: Stratum) -> TEstimate:
    """Return the IQM with Yuen's (1974) standard error, for which the outer quarters are clipped."""
    values, cut = np.sort(stratum.values, axis=0), len(stratum.values) // 4
    kept = len(values) - 2 * cut
    clipped = np.clip(values, values[cut], values[-cut - 1])
    variance = clipped.var(axis=0) * len(values) / (kept * (kept - 1)) if kept > 1 else np.nan
    return TEstimate(iqm([values[None]])[0], [] if stratum.exact else [VarianceTerm(variance, kept - 1)])


def _bootstrap(strata: Sequence[Stratum], statistic: Statistic, weights: Sequence[float]) -> tuple[Estimate, TEstimate]:
    """Bootstrap a statistic, resampling within each block. `weights` give the sign of each stratum's effect.

    Percentile intervals are too narrow for few seeds, so Hesterberg's (2015) expansion widens them as t widens z. They
    still cannot extend past the best and worst seed, and they miss that one task may dominate. So the interval is
    widened to contain Student's, from the bootstrap's standard error and bias, with degrees of freedom that follow each
    block's influence.
    """
    value, blocks = statistic([stratum.values[None] for stratum in strata])[0], _paired_blocks(strata)
    counts = [len(strata[block[0]].values) for block in blocks]
    if min(counts, default=1) < 2:
        spread = TEstimate(value, [VarianceTerm(np.nan, 0)] if counts else [])
        return spread.interval(), spread
    draws, moments = [], np.zeros((len(blocks), 2, *np.shape(value)))
    totals: list[Array] = [sum(weights[index] * strata[index].values for index in block) for block in blocks]
    for picks in _resample_indices(counts, sum(stratum.values.size for stratum in strata)):
        rows = {index: picked for block, picked in zip(blocks, picks) for index in block}
        zeros = np.zeros((len(picks[0]), 1), int)
        drawn = []
        for index, stratum in enumerate(strata):
            unchanged = zeros + np.arange(len(stratum.values))  # an exact stratum is the same in every resample
            drawn.append(stratum.values[rows.get(index, unchanged)])
        draws.append(statistic(drawn))
        for sums, total, picked in zip(moments, totals, picks):
            shift = (total - total.mean(axis=0))[picked].mean(axis=1)
            sums += (shift * (draws[-1] - value)).sum(axis=0), (shift**2).sum(axis=0)
    errors = np.concatenate(draws) - value
    influence = moments[:, 0] ** 2 / np.where(moments[:, 1] > 0, moments[:, 1], 1) + np.finfo(float).tiny
    variances = (errors**2).mean(axis=0) * (influence / influence.sum(axis=0))
    terms = [VarianceTerm(variance * count / (count - 1), count - 1) for variance, count in zip(variances, counts)]
    spread = TEstimate(value, terms)
    share = expanded_percentile(sum(counts), sum(counts) - len(counts))
    low, high = value + np.quantile(errors, [share, 1 - share], axis=0)
    student, bias = spread.interval(), abs(errors.mean(axis=0))
    return Estimate(value, np.minimum(low, student.low - bias), np.maximum(high, student.high + bias)), spread


def expanded_percentile(seeds: int, freedom: int) -> float:
    """Return the percentile at which Hesterberg's expanded interval begins."""
    return float(normal_cdf(np.sqrt(seeds / freedom) * t_quantile(freedom, ALPHA / 2)))


def _resample_indices(counts: list[int], values: int) -> Iterator[list[Array]]:
    """Yield each block's resampled row indices, for as many resamples at a time as memory allows.

    The indices depend only on the counts, so a curve and a table use the same resamples.
    """
    generator = np.random.default_rng(0)
    for size in map(len, _chunk_resamples(RESAMPLES, sum(counts))):
        picks = [generator.integers(count, size=(size, count)) for count in counts]
        yield from ([indices[part.start : part.stop] for indices in picks] for part in _chunk_resamples(size, values))


def _chunk_resamples(resamples: int, values: int) -> list[range]:
    at_once = max(1, _VALUES_AT_ONCE // values)
    return [range(first, min(first + at_once, resamples)) for first in range(0, resamples, at_once)]


def _widen_for_median(result: Estimate, tasks: Sequence[Sample]) -> Estimate:
    """Widen the interval of a median of means to contain the medians of the tasks' 85% interval ends.

    Noise moves a median of many means towards the side where they are sparser, and resampling does not show that.
    """
    spreads = (t_estimate([task], mean) for task in tasks)
    ends = [np.broadcast_arrays(*item.interval(0.15)[1:]) if item.terms else [item.value] * 2 for item in spreads]
    low, high = np.median(ends, axis=0)
    return Estimate(result.value, np.minimum(result.low, low), np.maximum(result.high, high))


def _restrict_for_gap(result: Estimate, strata: Sequence[Stratum]) -> Estimate:
    """Clip the interval of an optimality gap at 0. Drop it if too few runs fall short of 1 to estimate it."""
    short = np.concatenate([stratum.values for stratum in strata]) <= 1 + 1e-9
    if not short.all() and short.sum() < 3 * ENOUGH_SEEDS:
        return Estimate(result.value, np.nan, np.nan)
    return result._replace(low=np.maximum(result.low, 0))


class Proportion(NamedTuple):
    """A probability whose variance is at most that of `effective_n` coin flips. Its interval is Wilson's."""

    value: Array
    effective_n: float  # NaN if it is unknown
    step: float  # the smallest possible change of the estimate; half of it is the continuity correction

    def interval(self) -> Estimate:
        ends, weight = [], _Z**2 / self.effective_n
        for sign in (-1, 1):
            share = np.clip(self.value + sign * self.step / 2, 0, 1)
            margin = np.sqrt(weight * (share * (1 - share) + weight / 4))
            ends.append((share + weight / 2 + sign * margin) / (1 + weight))
        return Estimate(self.value, np.minimum(ends[0], self.value), np.maximum(ends[1], self.value))

    def p_value(self) -> float:
        """Return the two-sided p-value for a true probability of one half."""
        return float(2 * normal_cdf(-max(abs(self.value - 0.5) - self.step / 2, 0) * 2 * np.sqrt(self.effective_n)))


def mean_proportion(shares: Sequence[Proportion]) -> Proportion:
    count = len(shares)
    effective_n = count**2 / sum(1 / share.effective_n for share in shares)
    value = sum(share.value for share in shares) / count
    return Proportion(value, effective_n, min(share.step for share in shares) / count)


def estimate_proportion(sample: Sample) -> Proportion:
    """Return the mean of values that lie between 0 and 1."""
    effective_n = _effective_n(sample)
    return Proportion(point_estimate([sample], mean), effective_n, 1 / effective_n)


def improvement_probability(a: Sample, b: Sample, lower: bool) -> Proportion:
    """Return the chance that a run of B beats a run of A, or its own partner if runs are paired. Ties count half.

    Whatever the two variances are, the variance of this chance is at most that of one coin flip for each run of the
    smaller sample (Birnbaum and Klose, 1957).
    """
    blocks: dict[Hashable, tuple[list[Array], list[Array]]] = defaultdict(lambda: ([], []))
    for side, sample in enumerate((a, b)):
        for stratum in sample:
            blocks[stratum.block][side].append(stratum.values)
    paired = [map(np.transpose, sides) for block, sides in blocks.items() if block is not None and all(sides)]
    if rows := [pair for first, second in paired for pair in zip(first, second)]:
        chance, step = float(np.mean([_probability_above([first], [second]) for first, second in rows])), 1 / len(rows)
    else:
        first, second = ([stratum.values for stratum in side] for side in (a, b))
        chance, step = _probability_above(first, second), 1 / sum(map(len, first)) / sum(map(len, second))
    sampled = [_effective_n(side) for side in (a, b) if _paired_blocks(side)]
    return Proportion(float(1 - chance if lower else chance), float(np.min(sampled or 1)), step if sampled else 0)


def _probability_above(a: list[Array], b: list[Array]) -> float:
    """Return the chance that a value of B is above a value of A. The arrays of each group weigh the same."""
    values = np.concatenate(a)
    order = np.argsort(values)
    below = np.cumsum([0, *np.concatenate([np.full(len(array), 1 / len(array) / len(a)) for array in a])[order]])
    ranked = values[order]
    chances = [(below[ranked.searchsorted(array)] + below[ranked.searchsorted(array, "right")]).mean() for array in b]
    return round(float(np.mean(chances)) / 2, 12)


def _effective_n(sample: Sample) -> float:
    """Return a sample's effective number of repeats. It is NaN if a stratum has only one, or all are exact."""
    blocks = [(len(block) / len(sample), len(sample[block[0]].values)) for block in _paired_blocks(sample)]
    if min((count for _, count in blocks), default=1) < 2:
        return np.nan
    return 1 / sum(weight**2 / count for weight, count in blocks)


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
    return float(2 * normal_cdf(-high))


def _crossing_probability(seed_counts: Sequence[int], bound: float) -> float:
    """Return the chance that a sum of standard normals is over `bound` deviations from 0 at any seed count."""
    sums, weights, before, crossed = np.zeros(1), np.ones(1), 0, 0.0
    for count in seed_counts:
        limit, spread = bound * np.sqrt(count), np.sqrt(count - before)
        crossed += 2 * weights @ normal_cdf((sums - limit) / spread)
        edges = np.linspace(-limit, limit, _GRID_POINTS + 1)
        weights = np.diff(normal_cdf((edges[:, None] - sums) / spread), axis=0) @ weights
        sums, before = (edges[1:] + edges[:-1]) / 2, count
    return crossed
