"""Tuning by successive halving, tested through the planner alone. A function stands in for the runs."""

import math
import random
from dataclasses import replace

import landscapes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from replay import Replay, search_of

from htsweep import planners
from htsweep.config.settings import read_settings
from htsweep.model.errors import HtsweepError
from htsweep.model.values import NO_SEED, Command, JobState
from htsweep.planners import searches
from htsweep.planners.base import PlannerInput
from htsweep.run_status import RunStatus
from htsweep.sweeps.sweep import Sweep


def lines(count, start=0, task="a"):
    return [f"t --env {task} --x {x}" for x in range(start, start + count)]


def x_of(command):
    return int(command.argv[-1])


def tuning(some, **tune):
    return search_of(some, {"tune": tune})


class Pool(Replay):
    """A simulated pool. `fates` gives some runs, by x and seed, a state or a failure. The others score their x."""

    def __init__(self, fates=(), program=lambda command, seed: x_of(command), **more):
        super().__init__(program, **more)
        self.fates = dict(fates)

    def ending(self, run):
        fate = self.fates.get((x_of(run.command), run.seed), self.fates.get((x_of(run.command), None), "done"))
        outcome = {"ended": self.now, "seconds": 100}
        if fate == "done":
            return super().ending(run)._replace(outcome=outcome)
        if fate in ("queued", "running", "held", "cancelled"):
            return RunStatus(run, fate, seen=JobState(fate, since=self.now))
        return RunStatus(run, "failed", fate, outcome=outcome)

    def redo(self, x, seed):
        (key,) = [key for key, item in self.runs.items() if (x_of(item.run.command), item.run.seed) == (x, seed)]
        self.sendings[key] += 1
        self.runs[key] = self.ending(self.runs[key].run)

    def seeds(self, x):
        return sorted(item.run.seed for item in self.runs.values() if x_of(item.run.command) == x)

    def winner(self, search):
        (progress,) = self.finish(search)
        return progress.winner and x_of(progress.winner)


FRESH = list(range(1000, 1010))


def test_128_configurations_take_the_runs_that_the_plan_says():
    search, pool = tuning(lines(128)), Pool()
    assert pool.winner(search) == 127
    assert [pool.seeds(x) for x in (111, 112, 122, 123, 127)] == [
        [0], [0, 1, 2], [0, 1, 2], [0, 1, 2, 3, 4], [0, 1, 2, 3, 4, *FRESH],
    ]  # fmt: skip
    assert [stage[1:] for stage in searches.outline_search(search)] == [
        (128, 1, 128),
        (16, 3, 32),
        (5, 5, 10),
        (1, 10, 10),
    ]
    assert len(pool.runs) == 180 and set(pool.sendings.values()) == {1}


@given(st.integers(1, 40), st.sets(st.integers(1, 9), min_size=1, max_size=4), st.integers(0, 3))
def test_the_plan_gives_the_exact_number_of_runs(count, seeds, confirm):
    search, pool = tuning(lines(count), seeds=list(map(str, sorted(seeds))), confirm=str(confirm)), Pool()
    assert pool.winner(search) == count - 1
    assert len(pool.runs) == sum(stage.runs for stage in searches.outline_search(search))


def test_a_lucky_first_seed_does_not_win():
    pool = Pool(program=lambda command, seed: 30 if (x_of(command), seed) == (0, 0) else x_of(command))
    assert pool.winner(tuning(lines(20))) == 19 and pool.seeds(0) == [0, 1, 2]


def test_a_lower_score_can_be_the_better_and_keep_says_how_many_continue():
    pool = Pool(lower=True)
    assert pool.winner(tuning(lines(20), keep="7, 3", confirm="0")) == 0
    assert [len(pool.seeds(x)) for x in range(8)] == [5, 5, 5, 3, 3, 3, 3, 1]


def test_confirming_seeds_do_not_affect_the_choice():
    pool = Pool(program=lambda command, seed: -1e9 if seed >= 1000 else x_of(command))
    assert pool.winner(tuning(lines(8))) == 7 and pool.seeds(6) == [0, 1, 2, 3, 4]


def test_a_sweeps_own_seeds_choose_and_never_confirm():
    sweep = Sweep("s", [Command(("t",))], read_settings({"tune": {"confirm": "3"}}), seeds=[1001, 999])
    search = planners.plan_sweep(sweep, 2, PlannerInput()).search
    assert (search.seeds, search.fresh) == ((1001, 999, 1002, 1003, 1004), (1000, 1005, 1006))


@pytest.mark.parametrize("fate", ["crash", "timeout", "out_of_memory"])
@pytest.mark.parametrize("seed", [0, 2, 4])
def test_a_configurations_own_failure_counts_against_it(fate, seed):
    pool = Pool({(19, seed): fate})
    assert pool.winner(tuning(lines(20))) == 18 and set(pool.sendings.values()) == {1}


@pytest.mark.parametrize("score", [math.nan, math.inf])
def test_a_nan_score_counts_against_its_configuration(score):
    pool = Pool(program=lambda command, seed: score if (x_of(command), seed) == (19, 3) else x_of(command))
    assert pool.winner(tuning(lines(20))) == 18


@pytest.mark.parametrize("fate", ["infrastructure", "bad_output", "setup"])
@pytest.mark.parametrize("seed", [0, 2, 4, 1003])
def test_a_machine_failure_is_resubmitted_and_does_not_count(fate, seed):
    pool = Pool({(19, seed): fate})
    assert pool.winner(tuning(lines(20))) == 19
    assert [(key[1], count) for key, count in pool.sendings.items() if count > 1] == [(seed, 3)]


def test_a_configuration_that_no_machine_would_run_takes_nobodys_place_and_cannot_win():
    pool = Pool({(19, None): "infrastructure"})
    assert pool.winner(tuning(lines(20))) == 18
    assert [len(pool.seeds(x)) for x in (14, 15, 16, 17)] == [1, 3, 3, 5]


def test_a_configuration_cannot_win_on_a_single_seed():
    assert Pool({(19, None): "infrastructure", (19, 0): "done"}).winner(tuning(lines(20))) == 18


def test_a_configuration_whose_runs_were_cancelled_is_dropped():
    pool = Pool({(19, 1): "cancelled", (19, 2): "cancelled", (18, 0): "cancelled"})
    assert pool.winner(tuning(lines(20))) == 17
    assert (pool.seeds(19), pool.seeds(18)) == ([0, 1, 2], [0])


def test_groups_do_not_wait_for_each_other():
    pool = Pool({(3, 0): "running"})
    first, second = pool.finish(tuning([*lines(8, task="a"), *lines(8, 10, task="b")]))
    assert (first.stage, len(first.awaited), first.is_finished) == ("round 1 of 3", 1, False)
    assert (second.group.values, x_of(second.winner), second.is_finished) == ({"env": "b"}, 17, True)


@pytest.mark.parametrize(
    ("fates", "patience", "seconds"),
    [
        ({(3, 0): "running"}, "0", 600),
        ({(3, 0): "held"}, "0", 600),
        ({(3, 0): "queued"}, "0", 12 * 3600),
        ({(x, 0): "running" for x in (1, 2, 3)}, "0", 12 * 3600),
        ({(3, 0): "queued"}, "1m", 60),
    ],
)
def test_a_straggler_is_waited_for_only_until_the_patience_ends(fates, patience, seconds):
    search, pool = tuning(lines(20), patience=patience), Pool(fates)
    assert pool.winner(search) is None
    pool.now = seconds
    assert pool.winner(search) is None
    pool.now += 1
    pool.wake(search)
    assert pool.seeds(19) == pool.seeds(3) == [0, 1, 2] and pool.seeds(15) == [0]


def test_long_runs_are_waited_for_three_times_as_long():
    search, pool = tuning(lines(20)), Pool({(3, 0): "running"})
    pool.wake(search)
    next(iter(pool.runs.values())).outcome["seconds"] = 5000
    for pool.now, seeds in ((15000, [0]), (15001, [0, 1, 2])):
        pool.wake(search)
        assert pool.seeds(19) == seeds


def test_a_configuration_that_is_only_slow_is_waited_for_before_the_winner_is_named():
    search, pool = tuning(lines(20)), Pool({(19, None): "running"})
    for pool.now in range(0, 10 * 3600, 601):
        assert pool.winner(search) is None
    pool.fates = {}
    for seed in range(5):
        pool.redo(19, seed)
    assert pool.winner(search) == 19


def test_a_straggler_holds_up_only_its_own_round():
    search, pool = tuning(lines(20), patience="1"), Pool({(3, 0): "running"})
    pool.finish(search)
    pool.now = 2
    assert pool.winner(search) == 19


@pytest.mark.parametrize(("xs", "seeds", "decisions"), [(range(11), [0], 0), ([18, 19], [3, 4], 2)])
def test_a_round_that_has_hardly_begun_is_never_cut(xs, seeds, decisions):
    search, pool = tuning(lines(20), patience="1"), Pool({(x, seed): "queued" for x in xs for seed in seeds})
    pool.finish(search)
    pool.now = 1e9
    (progress,) = pool.finish(search)
    assert len(pool.decisions) == decisions and not progress.error


def test_a_decision_stands_whatever_arrives_later():
    search, pool = tuning(lines(20), patience="1"), Pool({(18, 4): "running"})
    pool.finish(search)
    pool.now = 2
    assert pool.winner(search) == 19
    before = dict(pool.decisions)
    pool.fates, pool.program = {}, lambda command, seed: 1e9
    pool.redo(18, 4)
    assert pool.winner(search) == 19 and pool.decisions == before


def test_a_decision_has_its_reasons():
    pool = Pool({(2, 0): "crash"})
    pool.finish(tuning(lines(3), keep="1,1"))
    first = next(iter(pool.decisions.values()))
    assert first.reason == "round 1 of 3: the best 1 of 3 configurations continue"
    assert [(one.entry.scores, one.goes_on, one.why) for one in first.rulings] == [
        ({0: 1}, True, "place 1, with a mean of 1"),
        ({0: 0}, False, "place 2, with a mean of 0"),
        ({}, False, "it has no score"),
    ]


def test_reordering_the_lines_needs_no_new_decision():
    pool = Pool()
    pool.finish(tuning(lines(20)))
    decisions, runs = dict(pool.decisions), dict(pool.runs)
    assert pool.winner(tuning(random.Random(0).sample(lines(20), 20))) == 19
    assert (pool.decisions, pool.runs) == (decisions, runs)


def test_added_configurations_join_and_cost_only_their_own_runs():
    pool = Pool()
    pool.finish(tuning(lines(20, 10)))
    before = len(pool.runs)
    assert pool.winner(tuning([*lines(1), *lines(20, 10)])) == 29 and len(pool.runs) == before + 1
    assert pool.winner(tuning([*lines(21, 10), *lines(1)])) == 30 and len(pool.runs) == before + 1 + 15
    assert set(pool.sendings.values()) == {1}


def test_a_former_winner_is_not_pushed_out_by_lucky_newcomers():
    pool = Pool(program=lambda command, seed: x_of(command) if x_of(command) < 20 else [20, 0, 0, 0, 0][seed])
    pool.finish(tuning(lines(20)))
    assert pool.winner(tuning(lines(30))) == 19


def test_a_grid_that_is_done_gives_the_grids_answer_for_no_more_runs():
    pool = Pool(program=lambda command, seed: x_of(command) if x_of(command) else [0, 0, 0, 99, 99][seed % 5])
    pool.finish(tuning(lines(20), seeds="5", confirm="0"))
    assert pool.winner(tuning(lines(20), confirm="0")) == 0 and len(pool.runs) == 100


def test_a_crash_that_is_fixed_brings_its_configuration_back():
    search, pool = tuning(lines(20)), Pool({(19, 0): "crash"})
    assert pool.winner(search) == 18
    pool.fates = {(19, 0): "running"}
    pool.redo(19, 0)
    assert pool.winner(search) is None
    pool.fates = {}
    pool.redo(19, 0)
    assert pool.winner(search) == 19


def test_rerunning_a_nan_run_brings_its_configuration_back():
    search, pool = (
        tuning(lines(20)),
        Pool(program=lambda command, seed: math.nan if x_of(command) == 19 else x_of(command)),
    )
    assert pool.winner(search) == 18
    pool.program = lambda command, seed: x_of(command)
    pool.redo(19, 0)
    assert pool.winner(search) == 19


@pytest.mark.parametrize(
    ("fate", "said"), [("crash", "no run of round 1 of 3 has a score"), ("cancelled", "8 runs of round 1 of 3 were")]
)
def test_a_group_without_scores_stops_and_the_others_continue(fate, said):
    pool = Pool({(x, 0): fate for x in range(8)})
    first, second = pool.finish(tuning([*lines(8), *lines(8, 10, task="b")]))
    assert said in str(first.error) and pool.seeds(7) == [0] and second.is_finished


def test_which_parameters_define_the_groups():
    some = [f"t --env_id {task} --algo {algo} --x 1" for task in "ab" for algo in "pq"]

    def groups(settings):
        return [group.title for group in search_of(some, settings).groups]

    assert groups({"tune": "on"}) == ["env_id=a", "env_id=b"]
    assert groups({"tune": {"for_each": "env-id, algo"}})[:2] == ["env_id=a algo=p", "env_id=a algo=q"]
    assert groups({"tune": {"for_each": []}}) == [""]
    assert groups({"tune": "on", "sides": {"x": {}, "y": {}}})[1:3] == ["env_id=b side=x", "env_id=a side=y"]


def test_tasks_that_compete_with_each_other_get_a_warning():
    sweep = Sweep("s", [Command(("t", "--env", task)) for task in "ab"], read_settings({"tune": {"for_each": "none"}}))
    assert "tuning compares the values of env" in planners.plan_sweep(sweep, 1, PlannerInput()).warnings[0]
    assert not planners.plan_sweep(replace(sweep, settings=read_settings({"tune": "on"})), 1, PlannerInput()).warnings


@pytest.mark.parametrize(
    ("tune", "said"),
    [
        ({"for_each": "evn"}, "names 'evn', which is not a parameter"),
        ({"seeds": "3,1"}, "tune.seeds must rise"),
        ({"seeds": "1,1"}, "tune.seeds must rise"),
        ({"seeds": []}, "tune.seeds must rise"),
        ({"seeds": "0,1"}, "must be at least 1"),
        ({"keep": "4"}, "tune.keep must be 2 numbers"),
        ({"keep": "2,4"}, "that do not rise"),
        ({"confirm": "99999999999"}, "limit of 10,000 seeds"),
        ({"score": "lsat:5"}, "score cannot be"),
        ({"trials": "5"}, "are for a sampler"),
        ({"sampler": "optuna"}, "nothing to draw from"),
        ({"confrim": "5"}, "not a known key"),
        ("5", "must be `on`, `off`"),
    ],
)
def test_an_error_in_tune_is_named(tune, said):
    with pytest.raises(HtsweepError, match=said):
        search_of(lines(3), {"tune": tune})


def test_a_sweep_that_takes_no_seeds_cannot_be_tuned():
    with pytest.raises(HtsweepError, match="sets its own seed"):
        tuning(["t --seed 3"])
    sweep = Sweep("s", [Command(("e",))], read_settings({"tune": "on"}), seeds=[NO_SEED])
    with pytest.raises(HtsweepError, match="has a search, but has no seeds"):
        planners.plan_sweep(sweep, 1, PlannerInput())


@pytest.mark.slow
def test_on_synthetic_landscapes_tuning_chooses_as_well_as_the_grid():
    generator, found = np.random.default_rng(0), []
    for noise in (0.3, 0.6):
        for _ in range(10):
            scores = generator.exponential(size=(128, 1)) + noise * generator.normal(size=(128, 10))
            scores[generator.random(scores.shape) < 0.3 * (generator.random((128, 1)) < 0.1)] = np.nan
            found.append(landscapes.judged(scores, shuffles=10))
    mean = landscapes.Judged(*np.mean(found, axis=0))
    assert mean.share <= 0.3 and mean.tuned > mean.grid - 0.03
    assert mean.tuned - mean.one_seed > 0.9 * (mean.grid - mean.one_seed) > 0.02
