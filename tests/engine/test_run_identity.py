"""Which sweep a name refers to, and which runs count as the same run."""

import json
import shutil

import pytest
from helpers.projects import copy_released_project, run_python

from htsweep.config.project import Project
from htsweep.store import harvest
from htsweep.store.sweep_folder import Store

TRAIN = """
import os, sys
score = int(os.environ.get("BASE", 0)) + int(os.environ["HTSWEEP_SEED"])
open("results/model.pt", "w").write(str(score))
open("results/log.csv", "w").write(f"step,return\\n1,0\\n2,{score}\\n")
"""
EVALUATE = """
import sys
open("results/eval.csv", "w").write(f"step,return\\n1,{open(sys.argv[1]).read()}\\n")
"""
TUNE = "command: w.py\nsweep_params: {lr: [1, 2], gamma: [0.9]}\n"


@pytest.fixture
def project(local):
    local.write("w.py", TRAIN)
    return local


@pytest.fixture
def evaluated(project):
    project.write("e.py", EVALUATE)
    project.write("experiments/e.yaml", "sources: s\ncommand: e.py {checkpoint}")
    project.sweep("w.py")
    project.cli("submit", "s", 2)
    project.cli("submit", "e")
    assert project.scores("e") == [0, 1]
    return project


def sweeps(lab):
    return {path.parent.name for path in lab.root.glob("results/*/records")}


@pytest.mark.slow
def test_the_evaluation_of_a_run_that_was_repeated_is_out_of_date(evaluated):
    evaluated.cli("submit", "s", "--rerun-stale", "--run", 1, "-s", "env.BASE=100")
    assert [run["state"] for run in evaluated.runs("e")] == ["done", "new"]
    assert "out of date: s/1 has been resubmitted" in evaluated.said("status", "e")
    assert evaluated.scores("e") == [0] and "1 outdated (run 1)" in evaluated.said("table", "e")
    evaluated.cli("submit", "e")
    assert [run[0] for run in evaluated.batches("e")[-1]["runs"]] == [1]
    assert evaluated.scores("e") == [0, 101]
    assert "nothing to submit" in evaluated.cli("submit", "e")


@pytest.mark.slow
def test_deleted_training_undoes_no_evaluation_until_it_is_made_again(evaluated):
    shutil.rmtree(evaluated.results("s"))
    assert evaluated.scores("e") == [0, 1]
    evaluated.cli("submit", "s", 2, "-s", "env.BASE=100")
    assert evaluated.counts("e") == {"new": 2}
    evaluated.cli("submit", "e")
    assert evaluated.scores("e") == [100, 101]


@pytest.mark.slow
def test_training_that_is_made_again_with_fewer_runs_outdates_every_evaluation(evaluated):
    shutil.rmtree(evaluated.results("s"))
    evaluated.cli("submit", "s", "-s", "env.BASE=100")
    evaluated.cli("submit", "e")
    assert evaluated.scores("e") == [100]
    said = evaluated.said("status", "e")
    assert "run 1 is out of date" in said and "submits the" not in said


def test_status_offers_to_submit_only_what_submit_would(evaluated):
    evaluated.cli("submit", "s", "--rerun")
    evaluated.write("experiments/e.yaml", "sources: {sweep: s, where: {seed: 1}}\ncommand: e.py {checkpoint}")
    said = evaluated.said("status", "e")
    assert "submits the 1 new" in said and "evaluates only sources" in said


@pytest.mark.slow
def test_what_was_made_from_an_outdated_run_is_out_of_date_too(evaluated):
    evaluated.write("experiments/f.yaml", "sources: e\ncommand: cp {source}/eval.csv results/again.csv\nseed_args: []")
    evaluated.cli("submit", "f")
    evaluated.cli("submit", "s", "--rerun-stale", "--run", 1, "-s", "env.BASE=100")
    assert evaluated.scores("f") == [0] and "s/1 has been resubmitted" in evaluated.said("status", "f")


@pytest.mark.slow
def test_an_evaluation_with_sides_keeps_the_sides_of_its_training_apart(project):
    project.write("e.py", EVALUATE)
    project.write("experiments/s.yaml", "command: w.py\nsides: {x: {}, y: {}}")
    project.write("experiments/e.yaml", "sources: s\ncommand: e.py {checkpoint}\nsides: {x: {}, z: {}}")
    project.cli("submit", "s")
    project.cli("submit", "e")
    project.cli("table", "e", "--group", "side", "--format", "json")
    rows = [(row["side"], row["train.side"], row["seeds"]) for row in json.loads(project.stdout)["rows"]]
    assert sorted(rows) == [("x", "x", 1), ("x", "y", 1), ("z", "x", 1), ("z", "y", 1)]


@pytest.mark.slow
def test_a_released_evaluation_goes_out_of_date_too(local):
    before = [run["state"] for run in copy_released_project(local).runs("evaluation")]
    local.cli("submit", "local", "--rerun", "--run", 0)
    assert before[0] == "done" and [run["state"] for run in local.runs("evaluation")] == ["new", *before[1:]]


@pytest.mark.parametrize(
    ("file", "text"), [("experiments/tune.yaml", TUNE), ("commands/tune.txt", "w.py --lr 1\nw.py --lr 2")]
)
@pytest.mark.slow
def test_a_sweep_named_on_the_command_line_is_that_sweep_from_then_on(project, file, text):
    project.write(file, text)
    project.cli("submit", "tune", "-s", "name=foo", "-s", "env.BASE=10")
    assert "nothing to submit" in project.cli("submit", "foo")
    project.cli("submit", "foo", 2)
    assert sweeps(project) == {"foo"} and sorted(project.scores("foo")) == [10, 10, 11, 11]
    for name in ("../foo", "LATEST"):
        assert "valid folder name" in project.cli("submit", "tune", "-s", f"name={name}", status=2)


@pytest.mark.slow
def test_a_sweep_continues_under_its_name_when_its_file_is_given_another(project):
    project.write("experiments/tune.yaml", "name: first\n" + TUNE)
    project.cli("submit", "tune")
    project.write("experiments/tune.yaml", "name: second\n" + TUNE)
    project.cli("submit", "first", 2)
    assert sweeps(project) == {"first"} and project.counts("first") == {"done": 4}


@pytest.mark.parametrize(
    "text",
    [
        "{name: foo, command: w.py}",
        "name:\n  foo\ncommand: w.py",
        '"name": foo\ncommand: w.py',
        "template: mine\ncommand: w.py",
    ],
)
@pytest.mark.slow
def test_a_name_counts_however_the_file_gives_it(project, text):
    project.write("templates/mine.yaml", "name: foo")
    project.write("experiments/tune.yaml", text)
    project.cli("submit", "tune")
    assert sweeps(project) == {"foo"} and project.counts("tune") == {"done": 1}


@pytest.mark.slow
@pytest.mark.parametrize("typed", ["foo", "tune", "experiments/tune.yaml", "results/foo", "results/foo/", "LATEST"])
def test_every_command_takes_every_spelling_of_a_sweep(project, typed):
    project.write("experiments/tune.yaml", "name: foo\n" + TUNE)
    project.cli("submit", "foo", 2)
    assert "nothing to submit" in project.cli("submit", typed)
    assert len(project.json("show", typed)["runs"]) == len(project.runs(typed)) == len(project.scores(typed)) == 4
    assert "w.py" in project.cli("export", typed)
    for command, *options in (["retry"], ["cancel"], ["collect"], ["logs", 0], ["plot"], ["report"], ["harvest"]):
        project.cli(command, typed, *options)
    assert [path.name for path in project.root.glob("results/*") if path.is_dir()] == ["foo"]


@pytest.mark.slow
def test_reordered_keys_are_the_same_runs(project):
    project.write("experiments/tune.yaml", TUNE)
    project.cli("submit", "tune", 2)
    project.write("experiments/tune.yaml", "command: w.py\nsweep_params: {gamma: [0.9], lr: [1, 2]}\n")
    said = project.said("submit", "tune", 2)
    assert "only the order of the arguments differs" in said and "nothing to submit" in said
    project.cli("submit", "tune", 3)
    assert sorted(project.scores("tune")) == [0, 0, 1, 1, 2, 2]
    assert {run["argv"].index("--lr") for run in project.runs("tune")} == {2}


@pytest.mark.slow
def test_a_function_sweep_with_reordered_keys_repeats_nothing(local):
    script = "import htsweep\nhtsweep.sweep_function(lambda *_: None, {}, 'f', add_date_to_logname=False)"
    for params in ({"a": [1, 2], "b": [3]}, {"b": [3], "a": [1, 2]}):
        local.write("launch.py", script.format(params))
        run_python(local, "launch.py")
    assert local.counts("f") == {"done": 2} and len(local.batches("f")) == 1


@pytest.mark.slow
def test_one_seed_never_counts_twice(project):
    project.sweep("w.py --lr 1 --gamma 0.9", "w.py --gamma 0.9 --lr 1")
    project.cli("submit", "s", 2)
    assert project.counts() == {"done": 4}
    assert "left out as duplicates: 2 runs" in project.said("table", "s")
    assert project.scores() == [0, 1]


@pytest.mark.slow
def test_what_was_harvested_holds_for_any_order(project):
    project.sweep("w.py --lr 1 --gamma 0.9", resources="8,8")
    project.cli("submit", "s")
    project.sweep("w.py --gamma 0.9 --lr 1", resources="8,8")
    project.cli("harvest", "s", "--write")
    project.write("experiments/tune.yaml", "command: w.py\nbase_params: {gamma: 0.9, lr: 1}")
    assert all(project.json("show", name, 2)["runs"][1]["memory_gb"] < 1 for name in ("s", "tune"))


@pytest.mark.slow
def test_a_run_or_a_manifest_takes_every_spelling_of_its_sweep(evaluated):
    evaluated.cli("db", "sync")
    for typed in ("commands/s.txt", "results/s"):
        assert len(json.loads(evaluated.cli("db", "export", "--training-run", typed))) == 2
        (row,) = json.loads(evaluated.cli("db", "export", "--training-run", f"{typed}/1"))
        assert row["training_run"] == "s/1"
    assert evaluated.json("status", "--manifest", "LATEST/1")["sweep"] == "e"


def test_a_name_that_submit_would_take_for_another_file_is_pointed_out(project):
    project.write("experiments/tune.yaml", TUNE)
    project.write("experiments/foo.yaml", "name: bar\n" + TUNE)
    assert "say results/foo" in project.said("show", "tune", "-s", "name=foo")


def test_a_name_that_another_file_has_is_pointed_out(project):
    project.sweep("w.py")
    project.write("experiments/tune.yaml", TUNE)
    assert "commands/s.txt is the sweep s too" in project.said("show", "tune", "-s", "name=s")


@pytest.mark.slow
def test_submit_says_when_a_forgotten_option_makes_other_runs(project):
    def warned(*words):
        return project.said("submit", *words, "--dry-run").partition("was last submitted as ")[2].partition(";")[0]

    project.write("experiments/tune.yaml", TUNE)
    project.cli("submit", "tune", "-s", "timeout=1h")
    assert not warned("tune", 2)
    project.cli("submit", "tune", "-s", "name=other", "-s", "gamma=0.5", "--limit", 1)
    project.write("experiments/second.yaml", "command: w.py")
    assert warned("second", "-s", "name=other") == "`experiments/tune.yaml -s gamma=0.5`"
    assert warned("tune", "-s", "name=other") and not warned("other")


def test_what_the_release_harvested_for_a_side_is_found(local):
    command = Store.for_sweep(Project(copy_released_project(local).root), "ab").batches()[0].runs[0].command
    key = json.dumps([list(command.argv), "a", None])
    local.write("harvest.json", json.dumps({"format": 1, "configurations": {key: {"budget": 7}}}))
    assert harvest.read(Project(local.root)).lookup(command) == {"budget": 7}


@pytest.mark.parametrize(
    "change", [{"runs": "all"}, {"commands": [{"argv": 3}]}, {"runs": [[0, 9, 0]]}, {"jobs": [[9]]}, {"payload": None}]
)
def test_a_manifest_of_the_wrong_shape_is_named(project, change):
    project.sweep("w.py")
    project.cli("submit", "s")
    path = project.results() / "records/batch_1/manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    assert "batch_1/manifest.json" in project.cli("status", "s", status=2)
