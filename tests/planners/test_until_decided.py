"""Adding seeds until a comparison is decided, tested through the planner alone."""

import math
import random

import pytest
import until_decided
from replay import Replay, search_of

from htsweep import planners
from htsweep.analysis.stats import estimates
from htsweep.config.settings import read_settings
from htsweep.model.errors import HtsweepError
from htsweep.model.values import Command, JobState
from htsweep.planners.base import PlannerInput
from htsweep.run_status import RunStatus
from htsweep.sweeps.sweep import Sweep


def search(lines, seeds=5, **rules):
    return search_of(lines, {"until_decided": {"between": "algo", **rules}}, seeds)


def grid(tasks, methods):
    return [f"t --env {task} --algo {method}" for task in tasks for method in methods]


def program(means):
    """Equal methods get the very same scores."""
    return lambda command, seed: means.get(command.argv[2] + command.argv[4], 0) + random.Random(seed).gauss(0, 1)


def seeds(replay):
    found = {}
    for item in replay.runs.values():
        found.setdefault(item.run.command.argv[2] + item.run.command.argv[4], []).append(item.run.seed)
    assert all(own == list(range(len(own))) for own in found.values())
    return {name: len(own) for name, own in found.items()}


def better(replay):
    return sorted(
        "".join(made.rulings[one.better].entry.command.argv[2:5:2])
        for made in replay.decisions.values()
        for one in made.verdicts
        if one.better is not None
    )


def test_seeds_go_only_where_the_methods_cannot_be_told_apart():
    replay = Replay(program({"aq": 20, "bp": 1.2}))
    replay.finish(search(grid("abc", "pq"), max_seeds="28"))
    counts = seeds(replay)
    assert (counts["ap"], counts["aq"], counts["cp"], counts["cq"]) == (5, 5, 28, 28)
    assert 5 < counts["bp"] == counts["bq"] < 28 and better(replay) == ["aq", "bp"]


def test_a_method_stops_once_it_is_told_from_all_others():
    replay = Replay(program({"ar": 20}), lower=True)
    replay.finish(search(grid("a", "pqr") + grid("b", "p")))
    assert seeds(replay) == {"ap": 30, "aq": 30, "ar": 5, "bp": 5} and better(replay) == ["ap", "aq"]


def test_failures_count_as_the_worst_score():
    def flaky(command, seed):
        if command.argv[4] == "p":
            return 5 + seed % 5
        return 10 if seed % 5 == 0 else math.nan

    replay = Replay(lambda command, seed: 0 if seed == 1 and command.argv[4] == "p" else flaky(command, seed))
    replay.finish(search(grid("a", "pq")))
    assert better(replay) == ["ap"]


def test_a_few_runs_that_do_not_overlap_prove_nothing():
    replay = Replay(lambda command, seed: command.argv[4] == "p")
    replay.finish(search(grid("a", "pq"), seeds=2))
    assert seeds(replay) == {"ap": 6, "aq": 6}


@pytest.mark.parametrize(("fate", "said"), [("running", "None"), ("cancelled", "5 runs of look 1 of 6 were cancelled")])
def test_no_decision_is_made_while_one_method_is_missing(fate, said):
    class Pool(Replay):
        def ending(self, run):
            if run.command.argv[4] == "q":
                return RunStatus(run, fate, seen=JobState(fate, since=0))
            return super().ending(run)._replace(outcome={"ended": 0, "seconds": 1})

    replay, described = Pool(program({})), search(grid("a", "pq"))
    replay.finish(described)
    replay.now = 1e9
    (progress,) = replay.finish(described)
    assert not replay.decisions and said in str(progress.error)


def test_a_grid_that_passes_for_tasks_is_warned_of():
    def warnings(lines, **rules):
        settings = read_settings({"until_decided": {"between": "algo", **rules}})
        return planners.plan_sweep(
            Sweep("s", [Command(tuple(line.split())) for line in lines], settings), 5, PlannerInput()
        ).warnings

    lines = [f"{line} --lr {rate}" for line in grid("ab", "pq") for rate in (1, 2)]
    assert "compared at each value of lr," in warnings(lines)[0]
    assert not warnings(lines, for_each="env,lr") and not warnings(grid("ab", "pq"))


def test_what_was_tuned_for_each_method_is_no_task():
    lines = [f"t --maze {maze} --algo {algo} --lr {maze}{ord(algo)}" for maze in (1, 2) for algo in "pq"]
    assert [group.title for group in search(lines).groups] == ["maze=1", "maze=2"]


def test_sides_can_be_decided():
    settings = {"until_decided": {"between": "side"}, "sides": {"old": {}, "new": {}}}
    groups = search_of(grid("ab", "p"), settings, 5).groups
    assert [(group.title, [one.side for one in group.commands]) for group in groups] == [
        ("env=a", ["old", "new"]), ("env=b", ["old", "new"]),
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("lines", "options", "said"),
    [
        (grid("a", "pq"), {"between": "alg0"}, "not a parameter"),
        (grid("a", "pq"), {"between": []}, "is not named"),
        (grid("ab", "p"), {}, "nothing to decide"),
        (grid("a", "p") + grid("b", "q"), {}, "no task has two values"),
        (grid("a", "pq"), {"max_seeds": "4"}, "below the 5 seeds"),
        (grid("a", "pq"), {"max_seeds": "501"}, "limit of 100 looks"),
        (grid("a", "pq"), {"seeds": 1}, "at least 2 seeds"),
        (grid("a", range(21)), {}, "limit of 20"),
        (
            ["t --algo p --lr 1", "t --algo p --lr 2", "t --algo q --lr 3"],
            {},
            "algo=p has several configurations.* in lr",
        ),
    ],
)
def test_what_cannot_be_decided_is_refused(lines, options, said):
    with pytest.raises(HtsweepError, match=said):
        search(lines, **options)


@pytest.mark.parametrize(("rounds", "level"), [(1, 0.05), (2, 0.0294), (5, 0.0158), (10, 0.0106)])
def test_the_levels_are_those_of_pococks_table(monkeypatch, rounds, level):
    monkeypatch.setattr(estimates, "RISK", 0.05)
    assert estimates.pocock_level.__wrapped__(tuple(range(7, 7 * rounds + 1, 7)), 1) == pytest.approx(level, abs=6e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "tasks", "trials"), [("normal", 1, 2000), ("success or not", 1, 2000), ("normal", 3, 700)]
)
def test_equal_methods_are_seldom_told_apart(shape, tasks, trials):
    assert 0.01 < until_decided.simulated(shape, tasks=tasks, trials=trials).verdicts <= 0.05


def test_a_clear_gap_saves_most_of_the_seeds():
    found = until_decided.simulated("normal", gap=2, trials=100)
    assert found.verdicts == 1 and found.saving > 0.65
