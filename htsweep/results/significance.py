"""Whether one group of runs is better than another by more than chance. Verdicts and bold cells both come from here."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeVar

from htsweep.results import ranking, samples, statistics
from htsweep.results.dataset import Dataset
from htsweep.results.ranking import Merit
from htsweep.results.runs import Record
from htsweep.results.statistics import Sample, Spread, Statistic, Term

K = TypeVar("K", bound=Hashable)
MAX_METHODS = 20  # up to which each is tested against each
_SHORTER = 0.9  # of another run's steps, below which a run is not of the same length


class Test(NamedTuple):
    p_value: float  # NaN if there is no sound test
    favours: int  # 1 for B, -1 for A, and 0 if the one that leads has failed too often to win


def with_direction(p_value: float, gain: float, a: Merit, b: Merit) -> Test:
    """Return a test with the side that it favours. `gain` is positive if the scores favour B."""
    b_ranks_first = a._replace(score=0) < b._replace(score=gain)
    return Test(p_value, (1 if gain > 0 else -1) if gain and b_ranks_first == (gain > 0) else 0)


def winners(tests: Sequence[Test], family: int = 0) -> list[int]:
    """Return whom each test favours, or 0 if it is not significant after Holm's correction over all of them."""
    significant = statistics.holm([test.p_value for test in tests], family)
    return [test.favours if passed else 0 for test, passed in zip(tests, significant)]


def family_size(tests: int, tasks: int) -> int:
    """Return the family that so many t-tests count as.

    With unequal spreads, Welch's test errs over twice as often as it says at the levels that many tasks need.
    """
    return tests if tasks <= 3 else 3 * tests


class Pair(NamedTuple):
    """Two groups of runs on one task, as they are compared."""

    runs: tuple[list[Record], list[Record]]
    a: Sample
    b: Sample
    paired_by: str
    ignores_seeds: bool  # whether both do
    ends: tuple[float, float] | None  # their last steps, if those differ and the user has not said which score is meant


@dataclass
class Judge:
    """Tests on the scores of a dataset, in which a failed run has its task's worst score."""

    data: Dataset
    tasks: Sequence[str]

    def __post_init__(self) -> None:
        self._samples: dict[Hashable, Sample] = {}
        self._spreads: dict[Hashable, Spread] = {}

    @cached_property
    def scores(self) -> dict[Record, float]:
        return self.data.penalized(self.tasks)

    def sample(self, runs: Sequence[Record], by_seed: bool = False) -> Sample:
        if (key := (tuple(runs), by_seed)) not in self._samples:
            self._samples[key] = samples.sample(self.data, runs, self.scores, by_seed)
        return self._samples[key]

    def merit(self, runs: Sequence[Record], score: float = 0, lower: bool = False) -> Merit:
        return ranking.merit(score, len(self.data.failed.intersection(runs)), len(runs), lower)

    def pair(self, a: list[Record], b: list[Record]) -> Pair:
        data = self.data
        a, b, name = samples.paired(data, a, b)
        of_a, of_b = (self.sample(runs, name == samples.SEED) for runs in (a, b))
        is_fixed = all(stratum.exact for stratum in (*of_a, *of_b)) and not (a[0].published and b[0].published)
        return Pair((a, b), of_a, of_b, name, is_fixed, uneven_ends(data, a, b))

    def test(self, pairs: Sequence[Pair], statistic: Statistic, lower: bool) -> Test:
        """Test a statistic over the tasks of these pairs."""
        if all(pair.ignores_seeds for pair in pairs) or any(pair.ends for pair in pairs):
            return Test(math.nan, 0)
        gap = self._difference(pairs, statistic, lower)
        return self.of_pairs(pairs, gap.p_value(), -gap.value if lower else gap.value)

    def of_pairs(self, pairs: Sequence[Pair], p_value: float, gain: float) -> Test:
        a, b = ([record for pair in pairs for record in pair.runs[side]] for side in (0, 1))
        return with_direction(p_value, gain, self.merit(a), self.merit(b))

    def _difference(self, pairs: Sequence[Pair], statistic: Statistic, lower: bool) -> Spread:
        if any(pair.paired_by for pair in pairs):
            gap = statistics.difference([pair.a for pair in pairs], [pair.b for pair in pairs], statistic)
            if not math.isnan(gap.error):
                return gap
        a, b = (self._spread([pair.runs[side] for pair in pairs], statistic) for side in (0, 1))
        if math.isnan(a.error) == math.isnan(b.error):
            return b.minus(a)
        # A single run is taken to vary as one run of its rival does. It can lose by that, but never win.
        sampled, single = (b, a) if math.isnan(a.error) else (a, b)
        terms = [Term(term.variance * (term.freedom + 2), term.freedom) for term in sampled.terms]
        if (single.value < sampled.value) == lower:
            terms = [Term(math.inf, 1)]
        return Spread(b.value - a.value, terms) if sampled.terms else b.minus(a)

    def _spread(self, tasks: list[list[Record]], statistic: Statistic) -> Spread:
        if (key := (tuple(map(tuple, tasks)), statistic)) not in self._spreads:
            self._spreads[key] = statistics.spread_of(list(map(self.sample, tasks)), statistic)
        return self._spreads[key]


def uneven_ends(data: Dataset, a: Sequence[Record], b: Sequence[Record]) -> tuple[float, float] | None:
    """Return where two groups end, if all of one ends well before all of the other and no score was asked for."""
    if data.score_given:
        return None
    curves = ([data.curves[one][0] for one in runs if one in data.scores and one in data.curves] for runs in (a, b))
    of_a, of_b = ([float(steps[-1]) for steps in own if len(steps) > 1] for own in curves)
    if of_a and of_b and (max(of_a) < _SHORTER * min(of_b) or max(of_b) < _SHORTER * min(of_a)):
        return min(of_a), min(of_b)
    return None


def unbeaten(contests: Sequence[Mapping[K, Merit]], test: Callable[[K, K], Test]) -> set[K]:
    """Return the entrants that no rival in their own contest beats, with one correction over all contests.

    A contest has none if its leader cannot be tested against one of them.
    """
    leaders = [max(contest, key=contest.__getitem__) for contest in contests]
    tests: dict[tuple[K, K], Test] = {}
    for contest, leader in zip(contests, leaders):
        others = [key for key in contest if key != leader]
        pairs = [(leader, other) for other in others]
        if len(contest) <= MAX_METHODS:
            pairs += itertools.combinations(others, 2)
        tests |= {pair: test(*pair) for pair in pairs}
    family = family_size(sum(math.comb(len(contest), 2) for contest in contests), len(contests))
    beaten = {a if won > 0 else b for (a, b), won in zip(tests, winners(list(tests.values()), family)) if won}
    found: set[K] = set()
    for contest, leader in zip(contests, leaders):
        left = [key for key in contest if key not in beaten and contest[key].is_reliable == contest[leader].is_reliable]
        if len(contest) > 1 and not any(math.isnan(tests[leader, key].p_value) for key in left if key != leader):
            found.update(left)
    return found
