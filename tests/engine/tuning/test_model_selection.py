"""Fair model selection: seeds that reach the program, tuning on validation and over folds, fresh seeds."""

import json
import math
import random

import pytest
from helpers.inspection import json_rows
from helpers.projects import write_at_second
from replay import Replay, search_of

import htsweep
from htsweep import planners
from htsweep.config.project import Project
from htsweep.config.settings import read_settings
from htsweep.engine.submit.preflight import refuse_lost_seeds
from htsweep.model import parameters
from htsweep.model.errors import HtsweepError
from htsweep.planners import searches
from htsweep.planners.base import PlannerInput
from htsweep.store import migrations
from htsweep.sweeps import loader
from htsweep.worker import CHECKPOINT_PATTERNS
from htsweep.worker.outputs.checkpoints import ambiguous_candidates, find_newest

# Takes pairs of a flag and a number; `body` makes the log's text of them.
PROGRAM = """
import sys
a = {name[2:]: float(value) for name, value in zip(sys.argv[1::2], sys.argv[2::2])}
%s
open("log.csv", "w").write(log)
"""


def write_sweep(lab, body, sweep):
    lab.write("p.py", PROGRAM % body)
    lab.write("experiments/s.yaml", f"command: python p.py\nruns_per_job: 50\n{sweep}")
    return lab


@pytest.mark.parametrize(
    ("line", "text", "is_lost"),
    [
        ("bash -c 'python t.py && echo ok'", "", True),
        ("env A=1 bash -lc 'cd x; ./train'", "", True),
        ("bash -c 'python t.py \"$@\"'", "", True),
        ("bash -c 'python t.py \"$@\"' _", "", False),
        ("bash -c 'python t.py --seed {seed}'", "", False),
        ("bash -c 'python t.py --seed $HTSWEEP_SEED'", "", False),
        ("bash -c 'python run.sh'", "os.environ['HTSWEEP_SEED']", False),
        ("bash run.sh 0.1", '# passes "$@"\npython t.py --lr $1', True),
        ("timeout 9 bash -e -o pipefail run.sh", "python -m pkg.train", True),
        ("./run.sh", "#!/usr/bin/env bash\n  torchrun t.py", True),
        ("bash run.sh 0.1", "python t.py --lr $1 --seed ${3}", False),
        ("bash run.sh", 'python t.py "${@:1}"', False),
        ("bash run.sh", "while getopts s: o; do :; done; python t.py", False),
        ("bash run.sh", '"$PYTHON" -u src/t.py', True),
        ("bash run.sh", "uv run t.py", True),
        ("bash run.sh", "cat lib.py > seen", False),
        ("bash run.sh", "echo $RANDOM > score.txt", False),
        ("./run.sh", "#!/usr/bin/env python\nimport t.py", False),
        ("python t.py --shell bash run.sh", "python t.py", False),
    ],
)
def test_a_seed_argument_that_a_shell_drops_is_detected(tmp_path, line, text, is_lost):
    (tmp_path / "run.sh").write_text(text)
    (command,) = htsweep.grid().commands(line)
    refuse_lost_seeds(tmp_path, [command], read_settings({"seed_args": []}))
    try:
        refuse_lost_seeds(tmp_path, [command], read_settings({}))
    except HtsweepError as problem:
        assert is_lost and "{seed}" in problem.hint
    else:
        assert not is_lost


def test_a_dropped_seed_is_refused_before_anything_is_submitted(local):
    local.write("p.py", "")
    local.sweep("bash -c 'python p.py && echo ok'")
    assert "{seed}" in local.cli("submit", "s", 5, "--limit", 1, status=2) and not local.batches()
    local.cli("submit", "s", 1)


@pytest.mark.parametrize(
    ("setting", "false"),
    [("", []), ("false_flag: --no-{name}", ["--no-a-b"]), ("false_flag: {a_b: '--{name} 0'}", ["--a-b", "0"])],
)
def test_a_false_switch_is_spelled_as_the_setting_says(local, monkeypatch, setting, false):
    local.settings(setting)
    local.write("experiments/s.yaml", "command: t.py\nseed_args: []\nsweep_params: {a-b: [true, false]}")
    assert [run["argv"][2:] for run in local.json("show", "s")["runs"]] == [["--a-b"], false]
    monkeypatch.chdir(local.root)
    assert [list(one.argv[2:]) for one in htsweep.grid(a_b=[True, False]).commands("t.py")] == [["--a-b"], false]


@pytest.mark.parametrize(
    ("name", "settings", "flag", "file", "stored"),
    [
        ("repeats", {}, "--repeats", "s.yaml", "sweep_params.repeats"),
        ("metric", {"metric": "acc"}, "--metric", "s.yml", "sweep_params.metric"),
        ("metric", {"metric": "3"}, "--metric", "s.txt", "metric"),
        ("metric", {"metric": "3"}, "--lr", "s.yaml", "metric"),
    ],
)
def test_an_option_that_a_release_stored_keeps_its_meaning(name, settings, flag, file, stored):
    old = {
        "format": 3,
        "settings": settings,
        "commands": [{"argv": ["t", flag, "3"]}],
        "request": {"file": file, "overrides": {name: "3"}},
    }
    assert migrations.upgrade("manifest", old, "manifest.json")["request"]["overrides"] == {stored: "3"}


CRASHING = """
if (a["lr"], a["seed"]) == (2, 1): sys.exit(1)
log = f"step,return\\n1,{10 * a['lr'] + a['seed']}\\n"
"""


@pytest.mark.slow
@pytest.mark.parametrize(("rates", "winner"), [("[1, 2]", 2), ("[-9, 1, 2]", 1)])
def test_every_command_ranks_a_crash_alike(local, rates, winner):
    write_sweep(local, CRASHING, f"sweep_params: {{lr: {rates}}}").cli("submit", "s", 3, status=None)
    local.cli("submit", "s", "-s", "name=raced", "-s", "tune={seeds: [3], confirm: 0}", status=None)
    assert [local.json("best", name)["best"][0]["params"] for name in ("s", "raced")] == [{"lr": winner}] * 2
    assert f"(lr={winner})" in local.said("table", "s", "--best-over", "lr")
    assert json_rows(local, "table", "s", "--sort", "mean")[0]["lr"] == winner


@pytest.mark.slow
def test_a_crash_counts_in_the_evaluation_and_the_index_until_a_retry_fixes_it(local):
    write_sweep(local, CRASHING, "sweep_params: {lr: [1, 2]}")
    local.write(
        "p.py", "import os\n" + (PROGRAM % CRASHING).replace("== (2, 1)", "== (2, 1) and not os.getenv('FIXED')")
    )
    local.cli("submit", "s", 3, status=None)
    local.write("experiments/e.yaml", "sources: s\nseed_args: []\ncommand: cp {source}/log.csv eval.csv")
    local.cli("submit", "e")
    local.cli("bundle", "e", "-o", "e.zip")
    for name in ("s", "e", "e.zip"):
        assert [row["mean_survivors"] for row in json_rows(local, "table", name)] == [None, "2 of 3"]
    assert len(json_rows(local, "table", "e", "--runs")) == 5
    local.cli("db", "sync", "s")
    assert local.said("db", "summary").endswith("s lr=1 return 3 0 11 10 12 s lr=2 return 2 1 21.0 (2 of 3) 20 22")
    assert "have another version" in local.said("retry", "s", "-s", "env.FIXED=1")
    assert sorted(row["seeds"] for row in json_rows(local, "table", "s")) == [1, 2, 3]
    local.cli("submit", "s", "--accept-changes")
    assert [(row["seeds"], row.get("mean_survivors")) for row in json_rows(local, "table", "s")] == [(3, None)] * 2


SUPERVISED = """
points = [(0.5, 0.7), (0.9, 0.8), (0.6, 0.88)] if a["lr"] == 1 else [(0.4, 0.9), (0.5, 0.95), (0.3, 0.99)]
log = "epoch,%s,test_acc\\n" + "".join(f"{n},{%s + a['seed'] / 1e6},{t}\\n" for n, (v, t) in enumerate(points))
"""
SMALL = "sweep_params: {lr: [1, 2]}\ntune: {seeds: [1, 2], confirm: 2, %s}\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("column", "settings", "winner", "score"),
    [
        (("val_loss", "-v"), SMALL % "", 1, 0.88),
        (("val_acc", "v"), SMALL % "metric: val_acc, score: best" + "metric: test_acc", 1, 0.8),
        (("val_acc", "v"), SMALL % "score: best" + "metric: test_acc\nselect_by: val_acc", 1, 0.8),
        (("val_acc", "v"), SMALL % "metric: test_acc", 2, 0.99),
    ],
)
def test_tuning_chooses_on_validation_and_tables_report_the_test_score(local, column, settings, winner, score):
    write_sweep(local, SUPERVISED % column, settings).cli("submit", "s")
    (found,) = local.json("best", "s")["best"]
    assert (found["params"], found["confirmed"]) == ({"lr": winner}, pytest.approx(score))
    local.cli("bundle", "s", "-o", "s.zip")
    for name in ("s", "s.zip"):
        assert [row["mean"] for row in json_rows(local, "table", name, "--aggregate")] == [pytest.approx(score)]


@pytest.mark.slow
def test_a_search_asks_for_the_goal(local):
    write_sweep(local, "log = f\"step,distance\\n1,{a['lr'] + a['seed']}\\n\"", SMALL % "")
    assert "higher or a lower distance" in local.said("submit", "s", status=2) and len(local.runs()) == 2
    assert "-s tune.goal=min" in local.said("submit", "s", "-s", "lr=[1, 2, 3]", status=2)
    assert local.counts()["done"] == 2 and "--goal" in local.cli("best", "s", status=2)
    local.cli("submit", "s", "-s", "tune.goal=min")
    assert local.json("best", "s")["best"][0]["params"] == {"lr": 1}


@pytest.mark.slow
def test_a_search_that_has_decided_keeps_its_metric_on_a_tie(local):
    log = "log = f\"step,val_acc,val_f1\\n1,{a['seed'] - a['lr']},{a['lr'] + a['seed']}\\n\""
    write_sweep(local, log, SMALL % "")
    assert "metric: val_acc" in local.said("submit", "s", status=2)
    local.cli("submit", "s", "-s", "tune.metric=val_f1")
    local.cli("submit", "s", "-s", "tune.metric=", "-s", "lr=[1, 2, 3]")
    (found,) = local.json("best", "s")["best"]
    assert found["params"] == {"lr": 3} and "final val_f1" in local.cli("table", "s")


@pytest.mark.slow
def test_the_option_that_a_tie_suggests_lets_a_search_go_on(local):
    write_sweep(local, "log = f\"step,val_acc,val_f1\\n1,{a['seed'] - a['lr']},{a['lr']}\\n\"", SMALL % "")
    option = local.said("submit", "s", status=2).partition(" pass ")[2].partition(",")[0]
    local.cli("submit", "s", *option.split())
    assert local.json("best", "s")["best"][0]["params"] == {"lr": 1}


# The worst rate has the best single fold.
FOLDED = """
acc = a["lr"] * (1 + 30 * (a["fold"] > 0)) + 50 * ((a["lr"], a["fold"]) == (0.1, 0)) + a["seed"] / 1e3
log = f"step,acc\\n1,{acc}\\n"
"""


@pytest.mark.slow
@pytest.mark.parametrize("tune", ["off", "{seeds: [1, 2], confirm: 1}"])
def test_the_winner_is_chosen_over_all_folds_and_run_on_fresh_seeds(local, tune):
    write_sweep(local, FOLDED, f"sweep_params: {{lr: [0.5, 1, 0.1], fold: [0, 1, 2]}}\ntune: {tune}")
    local.cli("submit", "s")
    (found,) = local.json("best", "s", "-o", "commands/final.txt")["best"]
    assert found["params"] == {"lr": 1} and found["confirming_seeds"] == (0 if tune == "off" else 3)
    local.cli("submit", "final", 2)
    assert [(run["params"]["fold"], run["seed"]) for run in local.runs("final")] == [
        (fold, seed) for fold in range(3) for seed in (100, 101)
    ]


def value(command, name):
    return parameters.parse_configurations([command])[command][name]


def test_tuning_over_folds_costs_what_its_plan_says():
    search = search_of(
        [f"t --x {x} --fold {fold} --out-dir {x}/{fold}" for x in range(16) for fold in range(3)], {"tune": "on"}
    )
    replay = Replay(lambda command, seed: value(command, "x") + 100 * value(command, "fold"))
    (progress,) = replay.finish(search)
    assert value(progress.winner, "x") == 15
    assert len(replay.runs) == sum(stage.runs for stage in searches.outline_search(search)) == 3 * (16 + 8 + 4 + 10)


def test_a_sampler_does_not_choose_the_fold(local):
    text = "command: t.py\nsweep_params: {fold: [0, 1]}\nrandom: {samples: 2, params: {lr: {uniform: [0, 1]}}}\n"
    replay = Replay(lambda command, seed: value(command, "lr") + value(command, "fold"))
    local.write("experiments/s.yaml", text + "tune: {sampler: optuna, trials: 8, parallel: 2, confirm: 0}")
    replay.finish(planners.plan_sweep(loader.load_sweep(Project(local.root), "s"), 1, PlannerInput()).search)
    tried = [
        {value(one.run.command, "lr") for one in replay.runs.values() if value(one.run.command, "fold") == n}
        for n in (0, 1)
    ]
    assert tried[0] == tried[1] and len(tried[0]) == 8


def decided(program, lines):
    replay = Replay(program)
    replay.finish(search_of(lines, {"until_decided": {"between": "algo"}}, 5))
    verdicts = [(made, one) for made in replay.decisions.values() for one in made.verdicts if one.better is not None]
    return [value(made.rulings[one.better].entry.command, "algo") for made, one in verdicts], len(replay.runs)


def test_seeds_until_decided_are_paired_by_fold():
    def program(command, seed):
        return (
            value(command, "fold")
            + (value(command, "algo") == "b") / 50
            + random.Random(str(command.argv) + str(seed)).random() / 1e3
        )

    assert decided(program, [f"t --algo {algo} --fold {fold}" for algo in "ab" for fold in range(5)]) == (["b"], 50)


def test_until_decided_never_picks_a_method_that_often_diverges():
    def program(command, seed):
        return 100 + seed % 3 if value(command, "algo") == "a" else math.nan if seed % 5 < 2 else 120

    assert decided(program, ["t --algo a", "t --algo b"])[0] == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "status", "said"),
    [
        ("log = f\"step,return\\n1,{a['algo']}\\n\"", 0, "no verdict: the seed had no effect"),
        ("log = f\"step,return\\n0,0\\n{a['algo']},{a['seed']}\\n\"", 2, "until_decided.score=at:1"),
    ],
)
def test_until_decided_stops_where_more_seeds_would_settle_nothing(local, body, status, said):
    printed = write_sweep(local, body, "sweep_params: {algo: [1, 9]}").said(
        "submit", "s", 5, "--until-decided", "algo", status=status
    )
    assert said in printed + local.said("compare", "s") and local.counts() == {"done": 10}


@pytest.mark.parametrize(
    ("names", "chosen", "is_unclear"),
    [
        (["model.pt", "optimizer.pt"], "model.pt", False),
        (["c-5/model.safetensors", "c-5/optimizer.pt", "c-5/rng_state.pth"], "c-5/model.safetensors", False),
        (["rl_model_100_steps.zip", "best_model.zip", "final.zip"], "final.zip", False),
        (["epoch=3-val_loss=0.2.ckpt", "last.ckpt"], "last.ckpt", False),
        (["model_and_optimizer.pt"], "model_and_optimizer.pt", False),
        (["model/step_9.pt", "optimizer/step_9.pt"], "model/step_9.pt", False),
        (["pytorch_model.bin", "optimizer.pt"], None, False),
        (["best_model.zip", "ppo_1000_steps.zip"], "ppo_1000_steps.zip", False),
        (["checkpoint-5/model.pt", "checkpoint-9/model.pt"], "checkpoint-9/model.pt", False),
        (["actor/model.pt", "critic/model.pt"], "critic/model.pt", True),
        (["model.pt", "data.zip"], "data.zip", True),
        (["fold0/model.pt", "fold1/model.pt"], "fold1/model.pt", True),
        (["vocab.pt", "model.pt"], "model.pt", False),
        (["G.pt", "D.pt"], "D.pt", True),
        (["actor.pt", "critic.pt"], "critic.pt", True),
        (["model.pt", "vocab.pt"], "vocab.pt", True),
    ],
)
def test_the_model_is_chosen_among_the_checkpoint_files(names, chosen, is_unclear):
    assert find_newest({name: time for time, name in enumerate(names)}, CHECKPOINT_PATTERNS) == chosen
    assert bool(
        ambiguous_candidates(chosen or "", names, [], CHECKPOINT_PATTERNS)
    ) == is_unclear and not ambiguous_candidates(names[-1], names, [], ["*.pt"])


@pytest.mark.slow
def test_unrelated_checkpoints_are_refused(local):
    saves = write_at_second("actor.pt", 1) + write_at_second("critic.pt", 2) + write_at_second("actor_optimizer.pt", 3)
    local.shell_sweep(saves, then={"copy": "cp {checkpoint} seen"})
    local.cli("submit", "s")
    assert "seen" not in local.files() and "could be actor.pt or critic.pt" in json.dumps(local.runs())
    local.settings("")
    local.write("experiments/e.yaml", "sources: s\nseed_args: []\ncommand: cp {checkpoint} results")
    assert "checkpoint: actor.pt" in local.said("submit", "e", status=2) and not local.batches("e")
    local.cli("submit", "e", "-s", "checkpoint=actor*")
    assert set(local.files("e")) == {"actor.pt"}


@pytest.mark.slow
def test_a_switch_that_works_for_a_loser_does_not_stop_the_search(local):
    local.write(
        "p.py",
        """
        import sys
        score = 50 if "ppo" in sys.argv else "--double" in sys.argv
        open("log.csv", "w").write(f"step,return\\n1,{score + int(sys.argv[-1])}\\n")
    """,
    )
    grid = "sweep_params: {algo: [ppo, dqn], double: [true, false]}"
    local.write("experiments/s.yaml", f"command: p.py\n{grid}\ntune: {{seeds: [1, 2], keep: [2], confirm: 0}}")
    local.cli("submit", "s")
    assert len(json_rows(local, "table", "s", "-w", "algo=ppo")) == 2


@pytest.mark.slow
def test_tuning_by_another_metric_does_not_affect_best(local):
    write_sweep(local, SUPERVISED % ("val_acc", "v"), SMALL % "metric: test_acc").cli("submit", "s")
    for words in (("best", "s"), ("table", "s", "--best-over", "lr")):
        assert "lr=2" in local.said(*words) and "lr=1" in local.said(*words, "--select-by", "val_acc")


@pytest.mark.slow
def test_tuning_that_chose_among_folds_confirms_nothing(local):
    sweep = "sweep_params: {lr: [0.1, 0.2], fold: [0, 1, 2]}\ntune: {seeds: [1], confirm: 2}\n"
    write_sweep(local, FOLDED, sweep + "repeats: []").cli("submit", "s")
    assert local.json("best", "s")["best"][0]["params"] == {"lr": 0.1, "fold": 0}
    (found,) = write_sweep(local, FOLDED, sweep).json("best", "s")["best"]
    assert (found["params"], found["confirmed"], found["seeds"]) == ({"lr": 0.1}, None, 3)


@pytest.mark.slow
def test_a_setup_failure_counts_as_a_missing_run_and_not_as_a_crash(local):
    write_sweep(local, CRASHING, "sweep_params: {lr: [1]}\nsetup: ['[[ $HTSWEEP_SEED != 1 ]]']")
    local.cli("submit", "s", 3, status=None)
    local.cli("db", "sync")
    assert local.counts() == {"done": 2, "failed": 1} and local.said("db", "summary").endswith("return 2 0 11 10 12")
    assert "mean_survivors" not in json_rows(local, "table", "s")[0]


@pytest.mark.slow
def test_copies_of_the_choosing_runs_confirm_nothing(local):
    sweep = "sweep_params: {lr: [1, 2], fold: [0, 1]}\ntune: {seeds: [1], confirm: 2}"
    write_sweep(local, FOLDED.replace(' + a["seed"] / 1e3', ""), sweep).cli("submit", "s")
    said = local.said("best", "s")
    assert "the score is optimistic" in said and "the seed had no effect" in said
