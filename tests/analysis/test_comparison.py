"""Tables and comparisons of known scores, checked against answers that were worked out in advance."""

import numpy as np
import pytest

from htsweep.analysis.dataset import Dataset
from htsweep.analysis.run_result import RunResult
from htsweep.analysis.stats import estimates
from htsweep.analysis.tables import summary
from htsweep.analysis.tables.comparison import ComparedGroups, two_group_table
from htsweep.analysis.tables.table import ScoreCell
from htsweep.model.errors import HtsweepError

NOISE = [0, 30, 10, 40, 20]


def runs(scores, first_seed=0, **params):
    """None is a run that was lost to a machine's fault."""
    return [(params, seed, score) for seed, score in enumerate(scores, first_seed)]


def dataset(*groups, goal="max", apart=()) -> Dataset:
    data = Dataset("s", [], goal=goal)
    data.metric, data.curves = "return", {}
    for params, seed, score in (run for group in groups for run in group):
        record = RunResult("s", len(data.runs), seed, "failed" if score is None else "done", params, never_pooled=apart)
        data.runs.append(record)
        if score is not None:
            data.curves[record] = (np.array([0, 100]), np.array([0.0, score]))
    return data


def compared(*groups, paired=False, task=(), apart=(), **options):
    data = dataset(*groups, apart=("algo",) if paired else apart, **options)
    data.task_option = data.resolve_params(task) if task else None
    a, b = ([record for record in data.runs if record.params["algo"] == algo] for algo in "ab")
    return two_group_table(data, ComparedGroups(a, b, ("a", "b"), ["algo"]))


def values(table):
    rows = [[cell.estimate if isinstance(cell, ScoreCell) else cell for cell in row] for row in table.rows]
    rows = [[cell.value if isinstance(cell, estimates.Estimate) else cell for cell in row] for row in rows]
    return [[round(cell, 9) if isinstance(cell, float) else cell for cell in row] for row in rows]


def plus(amount, scores=NOISE):
    return [score + amount for score in scores]


@pytest.mark.parametrize(
    ("gain", "goal", "verdict", "chance"),
    [
        (100, "max", "B is better: the 95% interval of B-A leaves out 0", 1),
        (100, "min", "A is better: the 95% interval of B-A leaves out 0", 0),
        (-100, "max", "A is better: the 95% interval of B-A leaves out 0", 0),
        (-100, "min", "B is better: the 95% interval of B-A leaves out 0", 1),
        (
            5,
            "max",
            "these seeds cannot tell A from B; a difference of this size would take about 170 seeds each",
            15 / 25,
        ),
        (
            5,
            "min",
            "these seeds cannot tell A from B; a difference of this size would take about 170 seeds each",
            10 / 25,
        ),
    ],
)
def test_one_task_is_judged_by_the_difference(gain, goal, verdict, chance):
    table = compared(runs(NOISE, algo="a"), runs(plus(gain), algo="b"), goal=goal)
    assert values(table) == [["5/5", 20, 20 + gain, gain, chance]] and table.notes == [verdict]
    assert ("lower is better" if goal == "min" else "higher is better") in table.caption
    assert "A: a, B: b; 95% intervals: Welch t" in table.caption


@pytest.mark.parametrize("paired", [False, True])
def test_equal_scores_favour_neither(paired):
    assert "cannot tell" in compared(runs(NOISE, algo="a"), runs(NOISE, algo="b"), paired=paired).notes[0]


def test_unpaired_groups_need_not_share_seeds():
    table = compared(runs(NOISE, algo="a"), runs([*NOISE, 80], 3, algo="b"))
    assert values(table)[0][:4] == ["5/6", 20, 30, 10]


def test_one_group_with_few_seeds_gives_no_verdict():
    table = compared(runs([*NOISE[:4], None], algo="a"), runs(plus(100), algo="b"))
    assert table.notes[0].startswith("too few seeds to tell: a group has 4") and "1 failed" in table.notes[1]


@pytest.mark.parametrize(("sign", "winner"), [(1, "B"), (-1, "A")])
def test_several_tasks_are_judged_by_ranks_and_not_by_the_largest_scale(sign, winner):
    gains = {"big": -10_000, "p": 50, "q": 50, "r": 50}
    groups = [
        runs(NOISE, algo="a", env=env) + runs(plus(sign * gain), algo="b", env=env) for env, gain in gains.items()
    ]
    table = compared(*groups)
    mean_gain = sign * -9850 / 4
    assert values(table)[-1] == ["all", "20/20", 20, 20 + mean_gain, mean_gain, 0.5 + sign / 4]
    assert table.notes == [f"{winner} is better: the 95% interval of P(B better) leaves out 0.5"]


def test_two_tasks_are_judged_like_many():
    groups = [runs(NOISE, algo="a", env=env) + runs(plus(100), algo="b", env=env) for env in "pq"]
    assert "P(B better) leaves out 0.5" in compared(*groups).notes[0]


def test_tasks_that_disagree_decide_nothing():
    groups = [
        runs(NOISE, algo="a", env=env) + runs(plus(gain), algo="b", env=env) for env, gain in (("p", 5), ("q", -5))
    ]
    assert "cannot tell" in compared(*groups).notes[0]


def test_pairing_finds_a_small_gain_that_every_seed_has():
    sides = runs(NOISE, algo="a"), runs([*plus(1), 999], algo="b")[::-1]
    table = compared(*sides, paired=True)
    assert table.rows[0][0] == "5/5" and table.rows[0][3] == (1, 1, 1)
    assert table.notes[0].startswith("B is better") and "runs are paired by seed" in table.notes
    assert "cannot tell" in compared(sides[0], runs(plus(1), algo="b")).notes[0]


def test_the_order_of_runs_changes_no_interval():
    a, b = (runs(np.random.default_rng(seed).normal(size=12), algo=algo) for seed, algo in enumerate("ab"))
    assert compared(a, b).rows == compared(a[::-1], b[::-1]).rows
    assert (
        summary.configuration_table(dataset(a, b)).rows == summary.configuration_table(dataset(a[::-1], b[::-1])).rows
    )


def test_a_task_of_one_group_is_left_out_and_not_pooled():
    table = compared(runs(NOISE, algo="a", env="p"), runs(plus(900), algo="a", env="q"), runs(NOISE, algo="b", env="p"))
    assert values(table) == [["p", "5/5", 20, 20, 0, 0.5]]
    assert table.notes[1:] == ["left out: 1 task with results in only one group"]


def test_another_parameter_of_one_group_is_pooled_with_a_note():
    a = runs(NOISE, algo="a", env="p", lr=1) + runs(plus(10), algo="a", env="p", lr=2)
    table = compared(a, runs(NOISE, algo="b", env="p", lr=1))
    assert values(table)[0][:3] == ["10/5", 25, 20] and "pools several values of lr" in table.notes[1]
    with pytest.raises(HtsweepError, match="differ in lr are never pooled"):
        compared(a, runs(NOISE, algo="b", env="p", lr=1), apart=("lr",))


def test_the_row_of_all_tasks_has_a_cell_for_each_label():
    table = compared(*(runs(NOISE, algo=algo, env=env, lr=lr) for algo in "ab" for env in "pq" for lr in (1, 2)))
    assert table.labels == ["env", "lr"] and table.rows[-1][:3] == ["all", "", "20/20"]


def test_groups_with_nothing_in_common_are_refused():
    with pytest.raises(HtsweepError, match="a and b have no finished task in common"):
        compared(runs(NOISE, algo="a"), runs([None], algo="b"))


def test_a_row_for_each_configuration():
    groups = runs([0, 2, 3, 4, 91], lr=10), runs([None], lr=1), runs(NOISE, lr=2)
    table = summary.configuration_table(dataset(*groups))
    assert (table.labels, table.columns) == (["lr"], ["seeds", "mean", "iqm"])
    assert values(table) == [[1, 0, None, None], [2, 5, 20, 20], [10, 5, 20, 3]] and len(table.notes) == 1
    for goal, order in (("max", [2, 10, 1]), ("min", [10, 2, 1])):
        table = summary.configuration_table(dataset(*groups, goal=goal))
        table.sort("iqm", goal == "min")
        assert [row[0] for row in table.rows] == order
    table.sort("lr", False)
    assert [row[0] for row in table.rows] == [1, 2, 10]


def test_a_pooled_row_weighs_configurations_alike_and_says_so():
    data = dataset(runs([-1, 1], lr=1, env="p"), runs([7, 8, 8, 8, 8, 9], lr=1, env="q"), runs(NOISE, lr=2, env="p"))
    table = summary.configuration_table(data, ["lr"])
    assert table.columns[0] == "runs" and values(table) == [[1, 8, 4, 7.75], [2, 5, 20, 20]]
    assert [note[:20] for note in table.notes] == ["rows span env: the m", "with fewer than 5 se"]


def test_a_baseline_shows_only_where_the_runs_agree_on_it():
    data = dataset(runs([1, 2], lr=1), runs([1, 2], lr=2))
    for record, baseline in zip(data.runs, (7, 7, 7, 8)):
        record.facts["baseline"] = {"final return": baseline, "best return": 0}
    table = summary.configuration_table(data)
    assert table.columns[-1] == "baseline" and [row[-1] for row in table.rows] == [7, None]


def test_a_row_for_each_run():
    assert summary.run_table(dataset(runs([5, None], 3))).rows == [[0, 3, "done", 100, 5], [1, 4, "failed", None, None]]


def tuned(task, rates, gain=100):
    """Each method with its own rate for each task. B is better on all tasks but those where the rates are the same."""
    groups = []
    for value, (of_a, of_b) in rates.items():
        groups.append(runs(NOISE, algo="a", lr=of_a, **{task: value}))
        groups.append(runs(plus(-gain if of_a == of_b else gain), algo="b", lr=of_b, **{task: value}))
    return groups


@pytest.mark.parametrize(("task", "names"), [("env", "pqrs"), ("problem", "pqrs"), ("size", (10, 20, 30, 40))])
def test_methods_with_their_own_rate_for_each_task_are_compared_task_by_task(task, names):
    table = compared(*tuned(task, dict(zip(names, [(1, 2), (2, 1), (1, 1), (3, 2)]))))
    assert table.labels == [task] and [row[0] for row in table.rows] == [*names, "all"]
    assert table.notes[0].startswith("B is better") and table.notes[1:] == [
        f"each group has its own lr for each {task}"
    ]


def test_the_user_must_choose_between_two_possible_task_parameters():
    groups = tuned("size", {10: (1, 2), 20: (2, 1)})
    with pytest.raises(HtsweepError, match="the task could be lr or size"):
        compared(*groups)
    assert [row[0] for row in compared(*groups, task=["size"]).rows] == [10, 20, "all"]


def test_grids_that_only_overlap_get_no_verdict_until_the_user_says_what_the_task_is():
    grids = (("a", (1, 2), 0), ("b", (2, 3), 50))
    groups = [runs(plus(1000 / n + gain), algo=algo, n=n) for algo, sizes, gain in grids for n in sizes]
    assert compared(*groups).notes[0].startswith("no verdict, since the groups have different values of n")
    assert compared(*groups, task=["n"]).notes[0].startswith("B is better")


def test_a_verdict_says_what_it_leaves_out_and_what_else_differs():
    table = compared(runs(NOISE, algo="a", net="p"), runs([*plus(100), np.nan, None], algo="b", net="q"))
    assert table.rows[0][2].survivors == "5 of 6" and table.notes[1].startswith("left out of 12 runs: 1 with NaN")
    assert table.notes[-1] == "the groups also differ in net"


def test_tasks_that_clearly_disagree_do_not_ask_for_more_seeds():
    groups = [runs(NOISE, algo="a", env=gain) + runs(plus(gain), algo="b", env=gain) for gain in (100, -100)]
    assert compared(*groups).notes[0].startswith("it depends on the task: A is better on 1, B on 1")


@pytest.mark.parametrize(("task", "of_a", "of_b"), [("env", "p", "q"), ("env", "pq", "rs"), ("problem", "pq", "rs")])
def test_groups_with_other_tasks_get_no_verdict_unless_the_user_pools_them(task, of_a, of_b):
    groups = [runs(NOISE, algo=algo, **{task: one}) for algo, own in (("a", of_a), ("b", of_b)) for one in own]
    with pytest.raises(HtsweepError, match=f"no verdict: one has {task}=p, the other {task}={of_b[0]}"):
        compared(*groups)
    assert "cannot tell" in compared(*groups, task=["none"]).notes[0]


def test_runs_stay_paired_when_the_task_pools_their_configurations():
    a = runs([None, *NOISE[1:]], algo="a", lr=1) + runs(plus(500), algo="a", lr=2)
    b = runs(plus(501), algo="b", lr=2) + runs(plus(1), algo="b", lr=1)
    row = compared(a, b, paired=True, task=["none"]).rows[0]
    assert (row[0], row[3]) == ("9/9", (1, 1, 1))


def test_a_row_spans_a_parameter_only_if_it_has_several_of_its_values():
    table = summary.configuration_table(dataset(runs(NOISE, lr=1, env="p"), runs(NOISE, lr=2, env="q")), ["env"])
    assert table.columns[0] == "seeds" and table.notes == []
