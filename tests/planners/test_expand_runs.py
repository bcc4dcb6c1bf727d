"""The planners that expand a sweep into runs. They are pure, so the tests use plain values."""

import pytest

from htsweep import planners
from htsweep.config.settings import read_settings
from htsweep.model.errors import HtsweepError
from htsweep.model.values import Command, Label, Resources, Run
from htsweep.planners import function_variants
from htsweep.planners.base import PlannerInput, SelectedRuns
from htsweep.run_status import RunStatus
from htsweep.sweeps.sweep import SourceRuns, Sweep

SIDES = {"sides": {"old": {"commit": "v1"}, "new": {"commit": "v2", "image": "docker://new"}}}


def command(line):
    return Command(tuple(line.split()))


def sweep(*lines, settings=None, **more):
    return Sweep("s", list(map(command, lines)), read_settings(settings or {}), **more)


def planned(described, count=1, known=None):
    return planners.plan_sweep(described, count, known or PlannerInput())


def as_text(plan):
    return [(" ".join(one.argv), seed) for one, seed in plan.runs]


def submitted(plan, *states):
    states = states or ["done"] * len(plan.runs)
    return [RunStatus(Run(number, *run), state) for number, (run, state) in enumerate(zip(plan.runs, states))]


def evaluation(training, *lines, count=1, settings=None):
    source = SourceRuns("train", "", ())
    known = PlannerInput(sources=[SelectedRuns(source, "train", training)])
    return planned(sweep(*lines, sources=[source], settings=settings), count, known)


def after(earlier, described, count=1):
    return planned(described, count, PlannerInput({item.run.key: item for item in submitted(planned(earlier))}))


def test_each_command_gets_each_seed():
    assert as_text(planned(sweep("a", "b"), 2)) == [("a", 0), ("a", 1), ("b", 0), ("b", 1)]


def test_named_seeds_come_first_and_are_not_repeated():
    assert [seed for _, seed in planned(sweep("a", seeds=[7, 1]), 4).runs] == [7, 1, 0, 2]


def test_a_command_with_its_own_seed_is_one_run():
    assert as_text(planned(sweep("a --seed 5"))) == [("a --seed 5", 5)]
    assert as_text(planned(sweep("a --seed random"))) == [("a --seed random", 0)]
    with pytest.raises(HtsweepError, match="sets its own seed"):
        planned(sweep("a --seed 5"), 2)


def test_sides_are_other_runs_of_the_same_command_with_other_settings():
    plan = planned(sweep("a", settings=SIDES), 2)
    assert [(one.identifying_labels, seed) for one, seed in plan.runs] == [
        ({"side": side}, seed) for side in ("old", "new") for seed in (0, 1)
    ]
    assert len({one.key for one, _ in plan.runs}) == 2
    assert plan.settings == {
        Label("side", "old", identifies=True): {"commit": "v1"},
        Label("side", "new", identifies=True): {"commit": "v2", "environment": {"container": "docker://new"}},
    }


def test_a_side_with_no_revision_of_its_own_keeps_the_sweeps():
    plan = planned(sweep("a", settings={"commit": "v1", "sides": {"x": {"image": "x.sif"}, "y": {"commit": "v2"}}}))
    assert [changes.get("commit") for changes in plan.settings.values()] == [None, "v2"] and not plan.warnings


def test_a_revision_that_no_side_uses_is_pointed_out():
    assert "v3 is not used" in planned(sweep("a", settings={"commit": "v3", **SIDES})).warnings[0]


def test_an_evaluation_follows_each_run_that_is_done_or_active():
    training = submitted(planned(sweep("t", seeds=[5, 6, 7, 8]), 4), "done", "failed", "running", "cancelled")
    plan = evaluation(training, "e --greedy", "e")
    assert [(one.argv[-1], seed, [given.name for given in one.inputs]) for one, seed in plan.runs] == [
        (word, seed, [name]) for word in ("--greedy", "e") for seed, name in ((5, "train/0"), (7, "train/2"))
    ]
    assert plan.warnings == (
        "not evaluated: 1 failed training run, such as train/1",
        "not evaluated: 1 cancelled training run, such as train/3",
    )


def test_evaluations_keep_the_side_of_their_training():
    plan = evaluation(submitted(planned(sweep("t", settings=SIDES))), "e")
    assert [one.identifying_labels for one, _ in plan.runs] == [{"side": "old"}, {"side": "new"}]


def test_an_evaluations_own_side_outranks_its_trainings():
    plan = evaluation(submitted(planned(sweep("t", settings=SIDES)))[:1], "e", settings=SIDES)
    assert [one.identifying_labels for one, _ in plan.runs] == [{"side": "old"}, {"side": "new"}]


def test_an_evaluation_of_an_evaluation_names_only_its_own_source():
    first = evaluation(submitted(planned(sweep("t"))), "e")
    ((second, _),) = evaluation(submitted(first), "f").runs
    assert second.labels == (Label("training_run", "train/0"),)


def test_too_many_runs_are_refused_before_they_are_made():
    lines = [f"t {number}" for number in range(1001)]
    with pytest.raises(HtsweepError, match="1,001,000 runs"):
        planned(sweep(*lines), 1000)
    with pytest.raises(HtsweepError, match="1,001,000 runs"):
        planned(sweep(*lines, settings=SIDES), 500)
    with pytest.raises(HtsweepError, match="1,001,000 runs"):
        evaluation(submitted(planned(sweep("t"), 1000)), *lines)


def test_a_stage_with_seeds_of_its_own_gives_each_source_all_of_them():
    plan = evaluation(submitted(planned(sweep("t", seeds=[5, 6]), 2)), "e", count=2)
    assert sorted((one.source.seed, seed) for one, seed in plan.runs) == [(5, 0), (5, 1), (6, 0), (6, 1)]


def test_if_every_source_has_failed_the_stage_is_planned_for_their_next_attempt():
    assert len(evaluation(submitted(planned(sweep("t")), "failed"), "e").runs) == 1


def test_a_reordered_command_is_the_one_that_was_submitted():
    plan = after(sweep("t --a 1 --b 2"), sweep("t --b 2 --a 1", "t --b 3 --a 1"))
    assert as_text(plan) == [("t --a 1 --b 2", 0), ("t --b 3 --a 1", 0)]
    assert "in 1 configuration" in plan.warnings[0]


def test_reordering_a_failed_command_makes_a_new_run():
    failed = {item.run.key: item for item in submitted(planned(sweep("t --a 1 --b 2")), "failed")}
    assert as_text(planned(sweep("t --b 2 --a 1"), 1, PlannerInput(failed))) == [("t --b 2 --a 1", 0)]


def test_a_command_that_was_submitted_itself_is_not_taken_for_its_reordered_twin():
    plan = after(sweep("t --a 1 --b 2", "t --b 2 --a 1"), sweep("t --b 2 --a 1"))
    assert as_text(plan) == [("t --b 2 --a 1", 0)] and not plan.warnings


def test_a_reordered_command_on_another_side_is_a_new_run():
    plan = after(sweep("t --a 1 --b 2"), sweep("t --b 2 --a 1", settings=SIDES))
    assert as_text(plan) == [("t --b 2 --a 1", 0)] * 2


@pytest.mark.parametrize(
    ("earlier", "now"),
    [
        ("t --a 1 --b 2", ["t --a 2 --b 1"]),
        ("t --a 1 --b 2", ["t --a 1 --b 2", "t --b 2 --a 1"]),
        ("t --layers 64 32", ["t --layers 32 64"]),
        ("t --a 1 --a 2", ["t --a 2 --a 1"]),
        ("cp from to", ["cp to from"]),
    ],
)
def test_an_order_that_means_something_makes_a_new_run(earlier, now):
    plan = after(sweep(earlier), sweep(*now))
    assert as_text(plan) == [(line, 0) for line in now] and not plan.warnings


def test_a_function_has_a_command_for_each_variant_even_if_they_read_alike():
    variants = function_variants.make_variants({"net.f": [lambda: 1, lambda: 2]}, {"net": {"width": 8}})
    assert [variant["net"]["f"]() for variant in variants] == [1, 2]
    first, second = (one.argv for one in function_variants.make_commands(variants, Resources()))
    assert "--net.width=8" in first and second == (*first, "--repeat=2")
