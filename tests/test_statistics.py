import itertools

import numpy as np
import pytest
from interval_coverage import coverage, false_verdicts
from scipy import stats

from htsweep.errors import HtsweepError
from htsweep.results import statistics
from htsweep.results.scores import Scoring
from htsweep.results.statistics import estimate
from htsweep.results.suite import AGGREGATES

SAMPLE = np.random.default_rng(3).gamma(2, size=41)


def test_point_estimates():
    assert estimate([[1, 2, 3, 4, 5, 6, 7, 100]], statistics.iqm).value == 4.5
    assert estimate([SAMPLE[:20], SAMPLE[20:]], statistics.iqm).value == pytest.approx(stats.trim_mean(SAMPLE, 0.25))
    assert estimate([[0, 2], [10, 10, 10, 10]], statistics.mean).value == 5.5


def test_the_probability_of_improvement_counts_pairs_within_each_task():
    tasks = [([1, 2, 3], [2, 3, 3, 9]), ([100, 200], [50, 150])]
    by_hand = [np.mean([(y > x) + (y == x) / 2 for x, y in itertools.product(a, b)]) for a, b in tasks]
    assert estimate([side for task in tasks for side in task], statistics.improvement).value == pytest.approx(
        np.mean(by_hand)
    )


def test_intervals_agree_with_scipy_and_repeat():
    level = 1 - 2 * stats.norm.cdf(np.sqrt(41 / 40) * stats.t.ppf(0.025, 40))
    theirs = stats.bootstrap([SAMPLE], np.mean, confidence_level=level, method="percentile", random_state=0)
    ours = estimate([SAMPLE], statistics.mean)
    assert ours[1:] == pytest.approx(tuple(theirs.confidence_interval), abs=0.04)
    assert ours == estimate([SAMPLE], statistics.mean)


def test_an_interval_needs_two_seeds_of_every_task():
    assert np.isnan(estimate([[1, 2, 3], [1]], statistics.mean)[1:]).all()
    assert estimate([[1, 3]], statistics.mean) == (2, 1, 3)


def test_long_curves_are_resampled_a_part_at_a_time():
    sizes = []

    def counted(strata):
        sizes.append(len(strata[0]))
        return statistics.mean(strata)

    estimate([np.ones((5, 600))], counted)
    assert sum(sizes[1:]) == statistics.RESAMPLES and max(sizes) < statistics.RESAMPLES / 2


def test_resampling_stays_within_tasks():
    assert estimate([[0, 0, 0], [100, 100, 100]], statistics.mean) == (50, 50, 50)


@pytest.mark.parametrize("what", ["mean", "iqm", "difference"])
def test_coverage_with_ten_seeds(what):
    assert 0.91 <= coverage("normal", what, 10, trials=400) <= 0.98


def score(curve, kind, lower):
    return Scoring.parse(kind).of(curve, lower)


def test_scores():
    curve = (np.array([0, 10, 30]), np.array([0, 4, 2]))
    assert [score(curve, kind, False) for kind in ("final", "best", "auc")] == [2, 4, pytest.approx(80 / 30)]
    assert score(curve, "best", True) == 0
    assert score((np.array([5]), np.array([3])), "auc", False) == 3


def test_only_the_best_score_outlives_a_nan():
    ends_badly = (np.array([0, 1]), np.array([4, np.nan]))
    assert score(ends_badly, "best", False) == 4
    assert np.isnan([score(ends_badly, kind, False) for kind in ("final", "auc")]).all()
    assert np.isnan(score((np.array([0]), np.array([np.nan])), "best", False))


@pytest.mark.parametrize(
    ("kind", "expected"),
    [("last:2", 5), ("last:99", 3.25), ("last:50%", 6), ("LAST:70 %", 5), ("at:20", 3), ("at:0.01k", 2), ("at:100", 6)],
)
def test_scores_of_a_part_of_the_curve(kind, expected):
    assert score((np.array([0, 10, 30, 100]), np.array([1.0, 2, 4, 6])), kind, False) == expected


@pytest.mark.parametrize(
    ("steps", "counts"),
    [
        ([0, 500, 996], True),
        ([0, 500, 930], True),
        ([0, 475, 950], False),
        ([0, *range(500, 951, 10)], False),
        ([0, 500, 880], False),
        ([0, *range(1, 1000)], False),
    ],
)
def test_a_run_has_no_score_at_a_step_that_it_does_not_reach(steps, counts):
    curve = np.array(steps, float), np.ones(len(steps))
    assert np.isfinite(score(curve, "at:1,000", False)) == counts and np.isnan(score(curve, "at:-1", False))


@pytest.mark.parametrize("typed", ["last", "last:0", "last:0%", "last:101%", "last:1.5", "at:", "at:end", "mean"])
def test_a_score_that_is_none_is_refused(typed):
    with pytest.raises(HtsweepError, match="score cannot be"):
        Scoring.parse(typed)


def test_aggregates_over_tasks():
    tasks = [[0, 0.2, 1.6], [0.5, 0.5, 0.8], [2, 2, 5]]
    found = {name: estimate(tasks, statistic).value for name, statistic in AGGREGATES.items()}
    assert found == pytest.approx({"median": 0.6, "iqm": 5.4 / 5, "mean": 1.4, "optimality_gap": 3 / 9})


@pytest.mark.slow
def test_many_pairs_together_are_seldom_told_apart_by_chance():
    assert false_verdicts(4, 5, True, trials=300) < 0.08 < 0.15 < false_verdicts(4, 5, False, trials=300)
