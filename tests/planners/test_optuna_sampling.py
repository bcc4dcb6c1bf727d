"""Tuning with configurations that Optuna samples, tested through the planner alone."""

import math
import statistics
import sys

import pytest
from replay import Replay

from htsweep import planners
from htsweep.config.project import Project
from htsweep.model import parameters
from htsweep.model.errors import HtsweepError
from htsweep.planners.base import PlannerInput
from htsweep.run_status import RunStatus
from htsweep.sweeps import loader

SWEEP = """
command: t
sweep_params: {env: [a]}
random:
  params:
    lr: {log_uniform: [1e-6, 1]}
    layers: {int_uniform: [1, 8]}
    act: {choice: [relu, tanh]}
derived: {width: "{{ layers * 10 }}"}
tune: {sampler: optuna, trials: 60, parallel: 10, confirm: 2}
"""


@pytest.fixture
def plan(tmp_path):
    def made(more="", **overrides):
        (tmp_path / "s.yaml").write_text(SWEEP + more)
        sweep = loader.load_sweep(Project(tmp_path), str(tmp_path / "s.yaml"), overrides)
        return planners.plan_sweep(sweep, 1, PlannerInput())

    return made


def params_of(command):
    return parameters.parse_configurations([command])[command]


def hill(command, seed):
    own = params_of(command)
    return -((math.log10(own["lr"]) + 4) ** 2) - abs(own["layers"] - 3) - 2 * (own["act"] == "relu")


def first_seeds(replay):
    return [item.run.command for item in replay.runs.values() if item.run.seed == 0]


def test_the_first_wave_is_the_sweeps_own_random_search(plan):
    drawn, plain = plan(), plan(tune="off")
    assert len(drawn.runs) == 10 and drawn.runs == plain.runs


@pytest.mark.parametrize("lower", [False, True])
def test_later_waves_go_where_scores_are_better_and_the_best_get_more_seeds(plan, lower):
    replay = Replay(lambda command, seed: hill(command, seed) * (-1 if lower else 1), lower)
    (progress,) = replay.finish(plan().search)
    commands = first_seeds(replay)
    at_random = [command for command, _ in plan(tune="off", samples="60").runs]
    assert len(commands) == 60 and len(replay.runs) == 60 + 8 * 2 + 3 * 2 + 2
    assert (
        statistics.fmean(hill(one, 0) for one in commands[30:])
        > statistics.fmean(hill(one, 0) for one in at_random) / 2
    )
    assert hill(progress.winner, 0) == max(hill(one, 0) for one in commands)
    assert all(type(own["layers"]) is int and own["width"] == 10 * own["layers"] for own in map(params_of, commands))


def test_the_same_records_give_the_same_samples(plan):
    one, other = Replay(hill), Replay(hill)
    for replay in (one, other):
        replay.finish(plan(**{"tune.trials": "20"}).search)
    assert one.decisions == other.decisions and any("Optuna" in made.reason for made in one.decisions.values())


def test_no_more_trials_are_active_than_parallel_allows(plan):
    class Slow(Replay):
        def ending(self, run):
            return RunStatus(run, "running")

    search, replay = plan().search, Slow(hill)
    for ended, expected in ((0, 10), (4, 10), (6, 16)):
        for item in list(replay.runs.values())[:ended]:
            replay.runs[item.run.key] = Replay.ending(replay, item.run)
        replay.finish(search)
        assert len(replay.runs) == expected


def test_configurations_that_fail_or_are_excluded_are_avoided(plan):
    def program(command, seed):
        return math.nan if params_of(command)["lr"] > 1e-3 else -params_of(command)["lr"]

    replay = Replay(program)
    replay.finish(plan("exclude: [{when: '{{ layers > 6 }}'}]").search)
    commands = list(map(params_of, first_seeds(replay)))
    assert max(own["layers"] for own in commands) <= 6 and len(commands) > 45
    assert sum(own["lr"] > 1e-3 for own in commands[-25:]) <= 5


def test_more_trials_and_a_wider_range_continue_from_earlier_samples(plan):
    replay = Replay(hill)
    replay.finish(plan(**{"tune.trials": "20"}).search)
    before = first_seeds(replay)
    replay.finish(plan(**{"tune.trials": "30", "random.params.layers.int_uniform": "[2, 20]"}).search)
    assert first_seeds(replay)[:20] == before and len(first_seeds(replay)) == 30


def test_each_group_samples_separately_and_a_fixed_configuration_joins(plan):
    more = "join: [{base_params: {env: a, lr: 1e-4, layers: 3, act: tanh}}]\n"
    replay = Replay(hill)
    first, second = replay.finish(
        plan(more, batch="[1, 2]", **{"sweep_params.env": "[a, b]", "tune.trials": "30"}).search
    )
    drawn = [(own["env"], own.get("batch")) for own in map(params_of, first_seeds(replay))]
    assert [sum(env == one for env, _ in drawn) for one in "ab"] == [31, 30] and len(set(drawn)) == 5
    assert params_of(first.winner)["lr"] == 1e-4 and params_of(second.winner)["env"] == "b"


def test_a_missing_metric_stops_the_sampling(plan):
    class Lacking(Replay):
        def _scores(self, search, runs):
            raise HtsweepError("there is no metric")

    replay = Lacking(hill)
    (progress,) = replay.finish(plan(**{"tune.parallel": "4"}).search)
    assert len(replay.runs) == 4 and "no metric" in str(progress.error)


def test_a_sampled_parameter_cannot_define_the_groups(plan):
    with pytest.raises(HtsweepError, match="act is drawn"):
        plan(**{"tune.for_each": "act"})


def test_a_missing_optuna_is_named(plan, monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    with pytest.raises(HtsweepError, match="needs Optuna") as caught:
        plan()
    assert caught.value.hint == "pip install optuna"


def test_whole_number_ranges_reach_both_ends(plan):
    ranges = {"random.params.n.int_log_uniform": "[1, 1000]", "samples": "4000", "tune": "off"}
    drawn = [params_of(command) for command, _ in plan(**ranges).runs]
    assert {own["layers"] for own in drawn} == set(range(1, 9))
    assert 0.45 < sum(own["n"] <= 31 for own in drawn) / len(drawn) < 0.55 and min(own["n"] for own in drawn) == 1
    with pytest.raises(HtsweepError, match="both whole numbers"):
        plan(**{"random.params.layers.int_uniform": "[1, 2.5]"})
