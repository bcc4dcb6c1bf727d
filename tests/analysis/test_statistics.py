"""Estimates, intervals and scores, checked against scipy and known answers."""

import itertools

import numpy as np
import pytest
from interval_coverage import DESIGNS, simulated
from scipy import stats

from htsweep.analysis.scores import Scoring
from htsweep.analysis.stats import estimates
from htsweep.analysis.stats.estimates import Stratum
from htsweep.analysis.task_suite import AGGREGATES
from htsweep.model.errors import HtsweepError

SAMPLE = np.random.default_rng(3).gamma(2, size=41)


def task(values, block=None):
    return [Stratum(np.array(values, float), block)]


def estimate(tasks, statistic):
    return estimates.estimate(list(map(task, tasks)), statistic)


def test_point_estimates():
    assert estimate([[1, 2, 3, 4, 5, 6, 7, 100]], estimates.iqm).value == 4.5
    assert estimate([SAMPLE[:20], SAMPLE[20:]], estimates.iqm).value == pytest.approx(stats.trim_mean(SAMPLE, 0.25))
    assert estimate([[0, 2], [10, 10, 10, 10]], estimates.mean).value == 5.5


@pytest.mark.parametrize("seeds", [2, 3, 5, 41])
def test_the_interval_of_a_mean_is_scipys(seeds):
    theirs = stats.ttest_1samp(SAMPLE[:seeds], 0).confidence_interval()
    assert estimate([SAMPLE[:seeds]], estimates.mean)[1:] == pytest.approx(tuple(theirs))


@pytest.mark.parametrize(("sizes", "paired"), [((5, 5), False), ((5, 30), False), ((7, 7), True), ((2, 2), True)])
def test_a_difference_is_scipys_welch_or_paired_t(sizes, paired):
    a, b = SAMPLE[: sizes[0]], 3 * SAMPLE[-sizes[1] :]
    theirs = stats.ttest_rel(b, a) if paired else stats.ttest_ind(b, a, equal_var=False)
    ours = estimates.difference([task(a, paired or None)], [task(b, paired or None)])
    assert ours.p_value() == pytest.approx(theirs.pvalue)
    reach = stats.t.ppf(0.975, ours.dof()) * (b.mean() - a.mean()) / theirs.statistic
    assert ours.interval()[1:] == pytest.approx((ours.value - reach, ours.value + reach))


def test_two_seeds_against_ten_have_one_degree_of_freedom():
    assert estimates.difference([task([0, 0.1])], [task(SAMPLE[:10])]).dof() == 1


def test_the_iqm_has_yuens_standard_error():
    a, b = SAMPLE[:20], SAMPLE[20:]
    first, second = (estimates.t_estimate([task(one)], estimates.iqm) for one in (a, b))
    assert second.minus(first).p_value() == pytest.approx(stats.ttest_ind(a, b, equal_var=False, trim=0.25).pvalue)


def test_an_iqm_whose_middle_runs_tie_has_no_interval():
    assert np.isnan(estimate([[455, 500, 500, 500, 500]], estimates.iqm)[1:]).all()


def test_the_probability_of_improvement_counts_pairs_within_each_task():
    tasks = [([1, 2, 3], [2, 3, 3, 9]), ([100, 200], [50, 150])]
    by_hand = [np.mean([(y > x) + (y == x) / 2 for x, y in itertools.product(a, b)]) for a, b in tasks]
    found = estimates.mean_proportion(
        [estimates.improvement_probability(task(a), task(b), lower=False) for a, b in tasks]
    )
    assert found.value == pytest.approx(np.mean(by_hand))


@pytest.mark.parametrize("wins", [0, 3, 10])
def test_the_interval_of_paired_wins_is_scipys_wilson(wins):
    found = estimates.improvement_probability(
        task([0] * 10, "f"), task([1] * wins + [-1] * (10 - wins), "f"), lower=False
    )
    assert found.interval()[1:] == pytest.approx(tuple(stats.binomtest(wins, 10).proportion_ci(method="wilsoncc")))


@pytest.mark.parametrize(
    ("p_values", "family", "significant"),
    [
        ([0.04, 0.01, 0.02], 0, [True, True, True]),
        ([0.04, 0.01, 0.03], 0, [False, True, False]),
        ([0.04, np.nan], 0, [True, False]),
        ([0.01, 0.02], 4, [True, False]),
    ],
)
def test_holms_correction(p_values, family, significant):
    assert estimates.holm(p_values, family) == significant


def test_over_tasks_the_interval_is_the_widened_bootstraps_and_repeats():
    tasks = SAMPLE[:40].reshape(4, 10)
    level = 1 - 2 * stats.norm.cdf(np.sqrt(40 / 36) * stats.t.ppf(0.025, 36))
    theirs = stats.bootstrap(
        tasks, lambda *own: np.mean(own), vectorized=False, confidence_level=level, method="percentile", random_state=0
    )
    ours = estimate(tasks, estimates.mean)
    assert ours[1:] == pytest.approx(tuple(theirs.confidence_interval), abs=0.06)
    assert ours == estimate(tasks, estimates.mean)


def test_a_task_that_outweighs_the_others_gives_its_own_few_degrees_of_freedom():
    alone = estimate([1000 * SAMPLE[:3]], estimates.mean)
    found = estimate([1000 * SAMPLE[:3], *SAMPLE[3:24].reshape(7, 3)], estimates.mean)
    assert 8 * (found.high - found.low) == pytest.approx(alone.high - alone.low, rel=0.1)


def test_the_median_of_many_noisy_means_holds_its_level():
    """The bootstrap alone holds this one in 84% of trials."""
    generator = np.random.default_rng(3)
    levels = generator.lognormal(-0.3, 1, (57, 1))
    deviations = levels * generator.uniform(0.05, 0.4, (57, 1))
    found = [
        estimate(levels + deviations * generator.normal(size=(57, 3)), estimates.median_of_means) for _ in range(60)
    ]
    assert sum(low <= np.median(levels) <= high for _, low, high in found) >= 57


def test_an_interval_needs_two_seeds_of_every_task():
    assert np.isnan(estimate([[1, 2, 3], [1]], estimates.mean)[1:]).all()


def test_a_gap_that_rests_on_few_runs_has_no_interval():
    assert np.isnan(estimate([[2, 3, 4], [0.9, 2, 3]], estimates.optimality_gap)[1:]).all()


def test_long_curves_are_resampled_a_part_at_a_time():
    sizes = []

    def counted(strata):
        sizes.append(len(strata[0]))
        return estimates.mean(strata)

    estimate([np.ones((5, 600))], counted)
    assert sum(sizes[1:]) == estimates.RESAMPLES and max(sizes) < estimates.RESAMPLES / 2


def test_resampling_stays_within_tasks():
    assert estimate([[0, 0, 0], [100, 100, 100]], estimates.mean) == (50, 50, 50)


def score(curve, kind, lower):
    return Scoring.parse(kind).score_curve(curve, lower)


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
def test_an_invalid_score_option_is_refused(typed):
    with pytest.raises(HtsweepError, match="score cannot be"):
        Scoring.parse(typed)


def test_aggregates_over_tasks():
    tasks = [[0, 0.2, 1.6], [0.5, 0.5, 0.8], [2, 2, 5]]
    found = {name: estimate(tasks, statistic).value for name, statistic in AGGREGATES.items()}
    assert found == pytest.approx({"median": 0.6, "iqm": 5.4 / 5, "mean": 1.4, "optimality_gap": 3 / 9})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "seeds"), [("one task", 2), ("spreads 1 and 5", 5), ("paired folds", 5), ("4 methods", 5)]
)
def test_a_small_part_of_the_simulation(name, seeds):
    (design,) = (one for one in DESIGNS if one.name == name)
    for measure, outcomes in simulated(design, "normal", seeds, 200).items():
        assert np.mean(outcomes) < 0.09 if measure in ("verdict", "lone bold") else np.mean(outcomes) > 0.9, measure
