"""Test whether one group of runs is significantly better than another, for verdicts and bold cells."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeVar

from htsweep.analysis import ranking
from htsweep.analysis.dataset import Dataset
from htsweep.analysis.ranking import RankKey
from htsweep.analysis.run_result import RunResult
from htsweep.analysis.stats import estimates, samples
from htsweep.analysis.stats.estimates import Sample, Statistic, TEstimate, VarianceTerm

K = TypeVar("K", bound=Hashable)
MAX_METHODS = 20  # the most methods that are tested pair by pair
_SHORTER_FRACTION = 0.9  # a run with less than this fraction of another's steps counts as shorter


class SignificanceResult(NamedTuple):
    p_value: float  # NaN if no valid test is possible
    favours: int  # 1 for B, -1 for A; 0 if the leading group failed too often to win


def make_result(p_value: float, gain: float, a: RankKey, b: RankKey) -> SignificanceResult:
    """Return a test result with the group that it favours. `gain` is positive if the scores favour B."""
    b_ranks_first = a._replace(score=0) < b._replace(score=gain)
    return SignificanceResult(p_value, (1 if gain > 0 else -1) if gain and b_ranks_first == (gain > 0) else 0)


def significant_winners(tests: Sequence[SignificanceResult], family: int = 0) -> list[int]:
    """Return the group that each test favours, or 0 if it is not significant after Holm's correction."""
    significant = estimates.holm([test.p_value for test in tests], family)
    return [test.favours if passed else 0 for test, passed in zip(tests, significant)]


def family_size(tests: int, tasks: int) -> int:
    """Return the number of tests for Holm's correction to assume.

    With unequal variances, Welch's test errs over twice as often as its nominal level at the small levels that many
    tasks need. The number is tripled to allow for that.
    """
    return tests if tasks <= 3 else 3 * tests


class GroupPair(NamedTuple):
    """Two groups of runs on one task, as they are compared."""

    runs: tuple[list[RunResult], list[RunResult]]
    a: Sample
    b: Sample
    paired_by: str
    is_exact: bool  # whether neither group has a sampling error
    ends: tuple[float, float] | None  # the groups' last steps, if those differ and no --score was given


@dataclass
class SignificanceTester:
    """Significance tests on a dataset's scores. A failed run has its task's worst score."""

    data: Dataset
    task_params: Sequence[str]

    def __post_init__(self) -> None:
        self._samples: dict[Hashable, Sample] = {}
        self._t_estimates: dict[Hashable, TEstimate] = {}

    @cached_property
    def scores(self) -> dict[RunResult, float]:
        return self.data.penalized_scores(self.task_params)

    def scored(self, runs: Iterable[RunResult]) -> list[RunResult]:
        """Return the runs that can be tested: those with a score, and those that failed on a task that has one."""
        return [run for run in runs if run in self.scores]

    def sample(self, runs: Sequence[RunResult], by_seed: bool = False) -> Sample:
        if (key := (tuple(runs), by_seed)) not in self._samples:
            self._samples[key] = samples.make_sample(self.data, runs, self.scores, by_seed)
        return self._samples[key]

    def rank_key(self, runs: Sequence[RunResult], score: float = 0, lower: bool = False) -> RankKey:
        return ranking.rank_key(score, len(self.data.failed.intersection(runs)), len(runs), lower)

    def make_pair(self, a: list[RunResult], b: list[RunResult]) -> GroupPair:
        data = self.data
        a, b, name = samples.pair_runs(data, a, b)
        sample_a, sample_b = (self.sample(runs, name == samples.SEED) for runs in (a, b))
        are_baselines = a[0].is_baseline and b[0].is_baseline
        is_exact = all(stratum.exact for stratum in (*sample_a, *sample_b)) and not are_baselines
        return GroupPair((a, b), sample_a, sample_b, name, is_exact, find_uneven_ends(data, a, b))

    def test(self, pairs: Sequence[GroupPair], statistic: Statistic, lower: bool) -> SignificanceResult:
        if all(pair.is_exact for pair in pairs) or any(pair.ends for pair in pairs):
            return SignificanceResult(math.nan, 0)
        gap = self._difference(pairs, statistic, lower)
        return self.make_result(pairs, gap.p_value(), -gap.value if lower else gap.value)

    def make_result(self, pairs: Sequence[GroupPair], p_value: float, gain: float) -> SignificanceResult:
        a, b = ([run for pair in pairs for run in pair.runs[side]] for side in (0, 1))
        return make_result(p_value, gain, self.rank_key(a), self.rank_key(b))

    def _difference(self, pairs: Sequence[GroupPair], statistic: Statistic, lower: bool) -> TEstimate:
        if any(pair.paired_by for pair in pairs):
            gap = estimates.difference([pair.a for pair in pairs], [pair.b for pair in pairs], statistic)
            if not math.isnan(gap.standard_error):
                return gap
        a, b = (self._t_estimate([pair.runs[side] for pair in pairs], statistic) for side in (0, 1))
        if math.isnan(a.standard_error) == math.isnan(b.standard_error):
            return b.minus(a)
        # A single run is assumed to vary as a run of the other group does. It can then lose, but never win.
        sampled, single = (b, a) if math.isnan(a.standard_error) else (a, b)
        terms = [VarianceTerm(term.variance * (term.dof + 2), term.dof) for term in sampled.terms]
        if (single.value < sampled.value) == lower:
            terms = [VarianceTerm(math.inf, 1)]
        return TEstimate(b.value - a.value, terms) if sampled.terms else b.minus(a)

    def _t_estimate(self, tasks: list[list[RunResult]], statistic: Statistic) -> TEstimate:
        if (key := (tuple(map(tuple, tasks)), statistic)) not in self._t_estimates:
            self._t_estimates[key] = estimates.t_estimate(list(map(self.sample, tasks)), statistic)
        return self._t_estimates[key]


def find_uneven_ends(data: Dataset, a: Sequence[RunResult], b: Sequence[RunResult]) -> tuple[float, float] | None:
    """Return two groups' last steps if one group ends well before the other and no --score was given."""
    if data.score_given:
        return None
    all_steps = ([data.curves[run][0] for run in runs if run in data.scores and run in data.curves] for runs in (a, b))
    ends_a, ends_b = ([float(steps[-1]) for steps in group_steps if len(steps) > 1] for group_steps in all_steps)
    if not (ends_a and ends_b):
        return None
    if max(ends_a) < _SHORTER_FRACTION * min(ends_b) or max(ends_b) < _SHORTER_FRACTION * min(ends_a):
        return min(ends_a), min(ends_b)
    return None


def find_unbeaten(contests: Sequence[Mapping[K, RankKey]], test: Callable[[K, K], SignificanceResult]) -> set[K]:
    """Return the entries that no other entry of their contest beats, with one correction over all contests.

    A contest is a set of cells that are compared, such as those of one task. Nothing is returned for a contest whose
    leader cannot be tested against one of the unbeaten entries.
    """
    leaders = [max(contest, key=contest.__getitem__) for contest in contests]
    tests: dict[tuple[K, K], SignificanceResult] = {}
    for contest, leader in zip(contests, leaders):
        others = [key for key in contest if key != leader]
        pairs = [(leader, other) for other in others]
        if len(contest) <= MAX_METHODS:
            pairs += itertools.combinations(others, 2)
        tests |= {pair: test(*pair) for pair in pairs}
    family = family_size(sum(math.comb(len(contest), 2) for contest in contests), len(contests))
    winners = significant_winners(list(tests.values()), family)
    beaten = {a if winner > 0 else b for (a, b), winner in zip(tests, winners) if winner}
    best: set[K] = set()
    for contest, leader in zip(contests, leaders):
        is_reliable = contest[leader].is_reliable
        remaining = [key for key in contest if key not in beaten and contest[key].is_reliable == is_reliable]
        if len(contest) > 1 and not any(math.isnan(tests[leader, key].p_value) for key in remaining if key != leader):
            best.update(remaining)
    return best
