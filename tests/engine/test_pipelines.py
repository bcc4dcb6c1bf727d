"""Stages that start from other stages: seeds of their own, fan-in, one submission for all, and winners of tuning."""

import json
import textwrap

import pytest

from htsweep.testing import until

PREP = """
import os, sys, time
name = os.path.basename(sys.argv[1])
while os.path.exists(f"{os.environ['OUTSIDE']}/hold-{name}"):
    time.sleep(0.1)
assert not os.path.exists(f"{os.environ['OUTSIDE']}/fail-{name}")
open("results/size", "w").write(str(len(open(sys.argv[1]).read())))
"""
TRAIN = """
import argparse, json, os
parser = argparse.ArgumentParser()
parser.add_argument("data", nargs="?")
for flag in ("--lr", "--seed", "--extra"):
    parser.add_argument(flag, type=float, default=0)
parser.add_argument("--env")
parser.add_argument("--norm", action="store_true")
args = parser.parse_args()
assert not os.path.exists(f"{os.environ['OUTSIDE']}/fail-{args.seed:g}")
size = int(open(f"{args.data}/size").read()) if args.data else 0
score = 100 * size + 10 * (-args.lr if args.env == "down" else args.lr) + args.seed / 1000 + args.extra + args.norm
json.dump({"accuracy": score}, open("results/score.json", "w"))
"""
SUMMARY = """
import json, sys
(folder,) = sys.argv[1:]
index = json.load(open(f"{folder}/index.json"))
scores = [json.load(open(f"{folder}/{run['folder']}/score.json"))["accuracy"] for run in index]
json.dump({"accuracy": max(scores)}, open("results/summary.json", "w"))
print(json.dumps(index))
"""


def stage(lab, name, text):
    lab.write(f"experiments/{name}.yaml", textwrap.dedent(text))


def set_up(lab, files=("a",), seeds=2, group_by="[]"):
    interval = "" if "follow_interval" in lab.extra else "follow_interval: 1"
    lab.settings(f"env: {{OUTSIDE: {lab.outside}}}\nmemory: 0.25\ndisk: 0.1\n{interval}")
    for name, text in (("prep.py", PREP), ("train.py", TRAIN), ("summary.py", SUMMARY)):
        lab.write(name, text)
    for size, name in enumerate(files, 1):
        lab.write(f"data/{name}", "x" * size)
    stage(lab, "prep", "command: prep.py {param.file}\nseeds: none\nsweep_params: {file: {glob: data/*}}")
    stage(lab, "train", f"command: train.py {{source}}\nsources: prep\nseeds: {seeds}")
    stage(lab, "summary", f"command: summary.py {{sources}}\nsources: [{{sweep: train, group_by: {group_by}}}]")
    return lab


def index(lab, run=0, name="summary"):
    return json.loads(lab.log(run, name=name))


def stages(lab, command="status", name="summary"):
    return {item["sweep"]: item["counts"] for item in lab.json(command, name)["stages"]}


def returned(lab, name):
    """The runs whose tarballs are here. Unlike `status`, this moves nothing forward."""
    return sorted(path.name for path in lab.results(name).glob("results_*.tar.gz"))


@pytest.fixture
def chain(local):
    return set_up(local, files=("a", "b"), group_by="[file]")


def test_the_last_stage_submits_the_whole_chain_and_then_only_what_a_change_affects(chain):
    assert stages(chain, "show") == {"prep": {"new": 2}, "train": {"new": 4}, "summary": {"new": 2}}
    assert "summary <- train 2" in chain.said("show", "summary")
    assert "would submit 4 runs of train" in chain.cli("submit", "summary", "--dry-run") and not chain.batches("prep")
    chain.cli("submit", "summary")
    assert chain.scores("summary") == [100.001, 200.001]
    assert [(run["seed"], run["params"]["file"]) for run in index(chain, 1)] == [(0, "data/b"), (1, "data/b")]
    assert "size" in "".join(chain.files("prep"))

    chain.write("data/b", "xxxxx")
    assert stages(chain) == {
        "prep": {"done": 1, "new": 1},
        "train": {"done": 2, "new": 2},
        "summary": {"done": 1, "new": 1},
    }
    chain.cli("submit", "summary")
    assert chain.scores("summary") == [100.001, 500.001]
    assert [item["attempts"] for item in chain.runs("summary")] == [1, 2]


@pytest.mark.slow
def test_later_stages_know_the_defaults_of_their_source(local):
    set_up(local)
    stage(local, "first", "command: train.py\nseeds: 1")
    local.write("second.py", "print('accuracy: 1')")
    stage(local, "second", "command: second.py\nsources: first")
    stage(local, "summary", "command: summary.py {sources}\nsources: [{sweep: first, group_by: [extra]}]")
    local.cli("submit", "second")
    stage(local, "first", "command: train.py\nseeds: 2\nsweep_params: {extra: [0, 1]}\ndefaults: {extra: 0}")
    local.cli("submit", "summary")
    groups = [[(run["params"], run["seed"]) for run in index(local, item["run"])] for item in local.runs("summary")]
    assert groups == [[({"extra": extra}, seed) for seed in (0, 1)] for extra in (0, 1)]
    local.cli("submit", "second")
    local.cli("table", "second", "--runs", "--format", "json")
    assert sorted(row["extra"] for row in json.loads(local.stdout)["rows"]) == [0, 0, 1, 1]


def config_stage(lab, rest):
    lab.write("base.json", '{"lr": 1e-3, "depth": 1, "seed": 0}')
    lab.write("fit.py", "import json; c = json.load(open('base.json')); print('accuracy:', c['depth'] + c['lr'])")
    stage(lab, "first", f"command: fit.py\nconfig_file: base.json\n{rest}")


@pytest.mark.slow
def test_a_newly_swept_key_reaches_every_later_stage(local):
    set_up(local)
    stage(local, "train", "command: train.py\nsources: first")
    stage(local, "summary", "command: summary.py {sources}\nsources: [{sweep: train, group_by: [lr]}]")
    config_stage(local, "seeds: 1")
    local.cli("submit", "train")
    config_stage(local, "seeds: 2\nsweep_params: {lr: [1e-3, 1]}")
    local.cli("submit", "summary")
    groups = [
        [(run["params"]["lr"], run["seed"]) for run in index(local, item["run"])] for item in local.runs("summary")
    ]
    assert groups == [[(lr, seed) for seed in (0, 1)] for lr in (0.001, 1)]
    assert stages(local) == {"first": {"done": 4}, "train": {"done": 4}, "summary": {"done": 2}}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("base_lr", "grid"), [("1e-3", "sweep_params: {lr: [1e-3, 1]}"), ("5", "join: [{}, {sweep_params: {lr: [1]}}]")]
)
def test_a_fan_in_groups_by_the_value_that_a_run_got_and_runs_once(local, base_lr, grid):
    set_up(local)
    local.write("summary.py", "import sys; print(open(sys.argv[1] + '/index.json').read())")
    stage(local, "summary", "command: summary.py {sources}\nsources: [{sweep: first, group_by: [lr]}]")
    config_stage(local, "")
    local.cli("submit", "first")
    config_stage(local, grid)
    local.write("base.json", (local.root / "base.json").read_text().replace("1e-3", base_lr))
    local.cli("submit", "summary")
    assert [index(local, run)[0]["params"]["lr"] for run in (0, 1)] == [0.001, 1]
    assert local.counts("summary") == {"done": 2}


@pytest.mark.slow
def test_a_fan_in_gets_every_run_that_the_file_describes(local):
    set_up(local)
    stage(local, "train", "join: [{command: python train.py}, {command: python -O train.py}]")
    local.cli("submit", "summary")
    assert len(index(local)) == 2 and local.counts("summary") == {"done": 1}


@pytest.mark.slow
def test_the_projects_defaults_reach_a_stage_and_leave_other_switches_alone(local):
    set_up(local)
    local.write("any.py", "")
    stage(local, "first", "join: [{command: any.py --amp}, {command: any.py --no-amp}]")
    stage(local, "summary", "command: any.py {sources}\nsources: [{sweep: first, group_by: [amp]}]")
    local.cli("submit", "summary")
    local.write("htsweep.yaml", (local.root / "htsweep.yaml").read_text() + "\ndefaults: {extra: 3}")
    assert local.counts("summary") == {"done": 2}
    stage(local, "next", "command: echo {param.extra}\nsources: first\nseed_args: []")
    local.cli("submit", "next")
    assert local.log(0, name="next") == "3\n"


@pytest.mark.slow
def test_a_winner_keeps_the_value_that_it_had_from_the_base_file(local):
    config_stage(local, "join: [{}, {sweep_params: {depth: [0]}}]\ntune: {seeds: [1], confirm: 0}")
    local.cli("submit", "first")
    local.write("other.json", '{"lr": 0, "depth": 7, "seed": 0}')
    local.write("show.py", "import json, sys; print(json.load(open(sys.argv[1]))['depth'])")
    stage(local, "next", "command: show.py {config}\nconfig_file: other.json\nsources: [{best_of: first}]\nseeds: 1")
    local.cli("submit", "next")
    assert local.log(0, name="next") == "1\n"


@pytest.mark.slow
def test_a_default_changes_neither_a_stages_own_nor_the_spelling_of_a_group(local):
    set_up(local)
    first = "command: train.py\nsweep_params: {lr: [1e-3, 1]}"
    stage(local, "first", first)
    stage(local, "summary", "command: summary.py {sources}\nsources: [{sweep: first, group_by: [lr]}]")
    local.cli("submit", "summary")
    stage(local, "first", first + "\ndefaults: {lr: 0.001, extra: 2}")
    assert local.counts("summary") == {"done": 2}
    stage(local, "train", "command: train.py\nsources: first\nsweep_params: {extra: [null, 2]}\ndefaults: {extra: 0}")
    local.cli("submit", "train")
    assert [item["params"]["extra"] for item in local.runs("train")] == [0, 0, 2, 2]


@pytest.mark.slow
@pytest.mark.parametrize("earlier", ["command: python -u train.py\nseeds: 1", "command: train.py\nseeds: none"])
def test_a_fan_in_gets_no_run_that_tables_leave_out(local, earlier):
    set_up(local)
    stage(local, "train", earlier)
    local.cli("submit", "train")
    stage(local, "train", "command: train.py\nseeds: 2")
    local.cli("submit", "summary")
    assert [(run["run"], run["seed"]) for run in index(local)] == [(1, 0), (2, 1)]
    assert local.counts("summary") == {"done": 1}


@pytest.mark.slow
def test_a_config_files_own_interpolations_are_no_placeholders(local):
    set_up(local)
    local.write("base.yaml", "a: ${source}-run\nb: ${checkpoint}\nc: '{source}'\n")
    stage(local, "train", "command: cat {config}\nconfig_file: base.yaml\nsources: prep\nseeds: none")
    local.cli("submit", "train")
    assert local.log(0, name="train").startswith("a: ${source}-run\nb: ${checkpoint}\nc: '/")


@pytest.mark.slow
def test_the_table_of_a_later_stage_says_that_a_source_is_stale(local):
    set_up(local, seeds=1).cli("submit", "summary")
    assert "stale" not in local.said("table", "summary")
    local.write("prep.py", PREP.replace("str(len(", "str(2 * len("))
    assert "prep has 1 stale run; `htsweep submit prep --rerun-stale`" in local.said("table", "summary")


@pytest.mark.slow
def test_a_fan_in_is_out_of_date_when_its_group_grows_or_shrinks(local):
    set_up(local, files=("a", "b"), seeds=1).cli("submit", "summary")
    (local.root / "data/b").unlink()
    assert local.counts("summary") == {"new": 1}
    local.cli("submit", "summary")
    assert local.scores("summary") == [100]
    local.cli("submit", "train", 2)
    local.cli("table", "summary", status=2)
    local.cli("submit", "summary")
    assert [(item["run"], item["seed"]) for item in local.runs("summary")] == [(0, None)]
    assert local.scores("summary") == [100.001]


def test_a_selection_submits_only_the_earlier_runs_that_it_needs(chain):
    chain.cli("submit", "summary", "-w", "file=data/b")
    assert chain.scores("summary") == [200.001] and len(returned(chain, "prep")) == 1
    chain.cli("submit", "train", "--only")
    assert len(returned(chain, "prep")) == 1


@pytest.mark.parametrize("failing", ["1", "a"])
@pytest.mark.slow
def test_a_fan_in_over_a_failed_run_waits_for_a_retry(lab, failing):
    set_up(lab)
    (lab.outside / f"fail-{failing}").touch()
    lab.cli("submit", "summary", "--wait", status=1)
    failed = "prep" if failing == "a" else "train"
    assert lab.counts("summary") == {"new": 1} and not returned(lab, "summary")
    assert f"waiting for a retry of 1 failed run of {failed}" in lab.said("status", "summary")
    (lab.outside / f"fail-{failing}").unlink()
    lab.cli("retry", failed)
    until(lambda: returned(lab, "summary"))
    assert len(index(lab)) == 2


@pytest.mark.slow
def test_a_fan_in_takes_a_part_of_its_group_only_if_asked_and_can_be_cancelled(local):
    set_up(local)
    (local.outside / "fail-1").touch()
    stage(local, "part", "command: summary.py {sources}\nsources: [{sweep: train, group_by: [], partial: true}]")
    local.cli("submit", "part")
    assert [run["seed"] for run in index(local, name="part")] == [0]
    local.cli("submit", "summary", status=1)
    assert "cancelled 1 run" in local.cli("cancel", "summary")
    (local.outside / "fail-1").unlink()
    local.cli("retry", "train")
    assert local.counts("summary") == {"cancelled": 1} and local.counts("part") == {"new": 1}


def test_the_chain_runs_unattended_and_a_run_waits_only_for_its_own_inputs(queue):
    set_up(queue, files=("a", "b"), seeds=1, group_by="[file]")
    (queue.outside / "hold-b").touch()
    queue.cli("submit", "summary")
    assert until(lambda: returned(queue, "summary")) == ["results_0.tar.gz"]
    (queue.outside / "hold-b").unlink()
    until(lambda: len(returned(queue, "summary")) == 2)
    queue.cli("status", "summary", "--wait")
    assert queue.scores("summary") == [100, 200]


@pytest.mark.slow
def test_a_fan_in_takes_several_sweeps_and_joins_a_single_source(anywhere):
    set_up(anywhere)
    stage(anywhere, "one", "command: train.py\nsweep_params: {env: [up, down]}\nbase_params: {lr: 1}")
    stage(anywhere, "two", "command: train.py --env up --lr 2")
    both = "{sweep: one, group_by: env}, {sweep: two, group_by: env}"
    stage(anywhere, "summary", f"command: summary.py {{sources}}\nsources: [{both}]")
    anywhere.cli("submit", "summary", "--wait")
    assert [[run["folder"] for run in index(anywhere, number)] for number in (0, 1)] == [["one_0", "two_0"], ["one_1"]]
    assert sorted(anywhere.scores("summary")) == [-10, 20]
    stage(anywhere, "each", "command: summary.py {sources}\nsources: [two, {sweep: one, group_by: env}]")
    (line,) = [line for line in anywhere.cli("show", "each").splitlines() if "{sources}" in line]
    assert "from 2 runs" in line


@pytest.mark.slow
def test_own_seeds_on_several_source_seeds_are_repeats_and_parameters_pass_down_the_chain(local):
    set_up(local, files=("a", "b"))
    local.write(
        "again.py",
        """
        import json, sys
        print("accuracy:", json.load(open(sys.argv[1] + "/score.json"))["accuracy"] + int(sys.argv[3]))
        """,
    )
    stage(local, "again", "command: again.py {source}\nsources: train")
    local.cli("submit", "again")
    local.cli("submit", "again", 2)
    assert local.counts("again") == {"done": 8}  # the four with their source's seed are among them
    local.cli("table", "again", "--format", "json")
    rows = json.loads(local.stdout)["rows"]
    assert [(row["file"], row["mean"]) for row in rows] == [
        ("data/a", pytest.approx(100.5005)),
        ("data/b", pytest.approx(200.5005)),
    ]


@pytest.mark.parametrize(
    ("name", "text", "problem"),
    [
        ("prep", "command: prep.py\nsources: summary", "prep.yaml:2: the stages form a cycle: summary <- train"),
        ("summary", "command: t.py\nsources: summary", "summary is among its own sources"),
        ("train", "command: train.py\nsources: perp", "train.yaml:2: there is no sweep 'perp'"),
        ("summary", "command: t.py\nsources: {sweep: train, group_by: fiel}", "summary.yaml:2: cannot group train"),
        ("summary", "command: sumary.py\nsources: train", "sumary.py is not in the code snapshot"),
        ("summary", "command: t.py\nsources: {best_of: train}", "train is not tuned"),
    ],
)  # fmt: skip
def test_an_error_in_any_stage_is_found_before_anything_is_queued(chain, name, text, problem):
    stage(chain, name, text)
    assert problem in chain.said("submit", "summary", status=2)
    assert not list(chain.root.glob("results/*"))


@pytest.mark.slow
def test_a_changed_earlier_stage_is_never_mixed_or_repeated_unasked(local):
    set_up(local, seeds=1).cli("submit", "summary")
    local.write("train.py", TRAIN + "print('edited')")
    assert "train has 1 stale run" in local.said("submit", "summary", "--rerun-stale")
    stage(local, "train", "command: train.py {source}\nsources: prep\nseeds: 2")
    assert "in the earlier stage train, train.py changed" in local.said("submit", "summary", status=2)


def tuning(lab):
    set_up(lab)
    grid = "sweep_params: {env: [up, down], lr: [1, 2]}\nbase_params: {norm: true}"
    stage(lab, "tuned", f"command: train.py {{source}}\nsources: prep\n{grid}\ntune: {{seeds: [1], confirm: 0}}")
    stage(lab, "ablation", "sources: [{best_of: tuned}]\nsweep_params: {norm: [true, false]}")
    stage(lab, "summary", "command: summary.py {sources}\nsources: {sweep: ablation, group_by: []}")


def check_ablation(lab):
    runs = [(item["params"]["env"], item["params"]["lr"], item["seed"]) for item in lab.runs("ablation")]
    assert runs == [("up", 2, 100), ("up", 2, 100), ("down", 1, 100), ("down", 1, 100)]
    assert sorted(lab.scores("ablation")) == [90.1, 91.1, 120.1, 121.1] and lab.scores("summary") == [121.1]
    assert "nothing to submit" in lab.cli("submit", "summary")


def test_an_ablation_starts_from_the_winners_of_a_tuning_that_has_a_source(local):
    tuning(local)
    assert "for the runs that tuned will have" in local.said("show", "ablation")
    local.cli("submit", "summary")
    check_ablation(local)


def test_stages_after_a_tuning_are_planned_unattended_with_the_code_of_their_submission(queue):
    tuning(queue)
    (queue.outside / "hold-a").touch()
    queue.cli("submit", "summary")
    assert "planned once tuned has finished" in queue.said("status", "ablation")
    queue.write("train.py", "raise SystemExit(3)")
    (queue.outside / "hold-a").unlink()
    until(lambda: returned(queue, "summary"), 400)
    queue.write("train.py", TRAIN)
    queue.cli("status", "summary", "--wait")
    check_ablation(queue)


def test_a_stage_is_not_planned_from_a_cancelled_tuning(queue):
    tuning(queue)
    (queue.outside / "hold-a").touch()
    queue.cli("submit", "ablation")
    queue.cli("cancel", "tuned")
    assert "could not be planned: tuned has not finished" in queue.said("status", "ablation", "--wait", status=1)
    (queue.outside / "hold-a").unlink()
    queue.cli("submit", "ablation", "--wait", timeout=400)
    assert queue.counts("ablation") == {"done": 4}


@pytest.mark.slow
def test_a_sampler_tunes_each_source_separately(local):
    set_up(local, files=("a", "b"))
    ranges = "random: {params: {lr: {uniform: [0, 1]}}}\ntune: {sampler: optuna, trials: 3, seeds: [1], confirm: 0}"
    stage(local, "tuned", f"command: train.py {{source}}\nsources: prep\n{ranges}")
    local.cli("submit", "tuned")
    assert sorted(int(score // 100) for score in local.scores("tuned")) == [1, 1, 1, 2, 2, 2]


COPY = "import shutil, sys; shutil.copy(sys.argv[1] + '/score.json', 'results')"


def with_middle_stage(lab):
    lab.write("copy.py", COPY)
    stage(lab, "middle", "command: copy.py {source}\nsources: train")
    stage(lab, "summary", "command: summary.py {sources}\nsources: {sweep: middle, group_by: []}")
    return lab


@pytest.mark.slow
def test_a_fan_in_never_runs_without_a_member_that_is_blocked_or_unsubmitted(local):
    with_middle_stage(set_up(local))
    local.cli("submit", "middle", "-w", "seed=0")
    assert "needs 1 run of middle that was not submitted" in local.said("submit", "summary", "--only", status=2)
    (local.outside / "fail-1").touch()
    local.cli("submit", "summary", status=1)
    local.cli("submit", "summary", "--only", status=None)
    assert "waiting for a retry of 1 failed run of train" in local.said("status", "summary")
    assert not returned(local, "summary")
    (local.outside / "fail-1").unlink()
    local.cli("rename", "train", "renamed")
    local.cli("retry", "renamed")
    assert len(index(local)) == 2


@pytest.mark.slow
def test_a_group_keeps_the_seeds_that_were_added_by_hand_when_its_input_changes(local):
    set_up(local, seeds=1).cli("submit", "train", 3)
    local.write("data/a", "xxx")
    local.cli("submit", "summary")
    assert local.scores("summary") == [300.002]


@pytest.mark.slow
def test_tables_leave_out_what_was_made_from_runs_that_they_leave_out(local):
    with_middle_stage(set_up(local, files=("a", "b"), seeds="none"))
    local.cli("submit", "middle")
    stage(local, "train", "command: train.py {source}\nsources: prep\nseeds: 2")
    (local.root / "data/b").unlink()
    local.cli("submit", "middle")
    assert local.scores("middle") == [100, 100.001]


@pytest.mark.slow
def test_what_was_made_from_a_fan_in_is_out_of_date_with_it(local):
    set_up(local, seeds=1)
    local.write("last.py", "print('accuracy: 1')")
    stage(local, "last", "command: last.py\nsources: summary")
    local.cli("submit", "last")
    local.cli("submit", "train", "0,5")
    assert local.counts("last") == {"new": 1} and "accuracy" not in local.cli("table", "last", status=2)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("command: t.py {source}\nsources: {sweep: train, group_by: []}", "write {sources}"),
        ("command: t.py {sources}\nsources: train", "write {source}"),
        ("command: t.py --config {config}", "config_file"),
        ("command: t.py\nseeds: none\nthen: ['t.py {seed}']", "has no seeds"),
    ],
)
def test_a_placeholder_that_would_get_no_value_is_refused(chain, text, problem):
    stage(chain, "summary", text)
    assert problem in chain.said("show", "summary", status=2)


@pytest.mark.slow
def test_a_removed_stage_is_not_made_again_if_that_would_outdate_done_runs(local):
    set_up(local).cli("submit", "train")
    assert "train has runs that were made from" in local.said("remove", "prep", "--yes")
    assert "would make 2 done runs of train out of date" in local.said("submit", "train", 3, status=2)
    assert local.counts("train") == {"done": 2}


@pytest.mark.slow
def test_the_source_of_a_search_cannot_be_renamed(local):
    tuning(local)
    local.cli("submit", "tuned")
    assert "the search of tuned" in local.said("rename", "prep", "other", status=2)


def test_a_source_that_ends_just_as_its_stage_starts_waiting_is_not_missed(slurm):
    set_up(slurm, files=("a", "b"), seeds=1)
    for name in "ab":
        (slurm.outside / f"hold-{name}").touch()
    slurm.cli("submit", "prep")
    receipt = slurm.results("train") / "records/batch_1/receipt.json"
    slurm.shim(
        "squeue",
        f"""
        if [[ -e "{receipt}" ]] && rm {slurm.outside}/hold-a 2>/dev/null; then
          until [[ -e "{slurm.results("prep")}/results_0.tar.gz" ]]; do sleep 0.2; done
          sleep 3  # for the job to leave the queue
        fi
        exec $REAL "$@"
        """,
    )
    slurm.cli("submit", "train")
    assert until(lambda: returned(slurm, "train"), 60) == ["results_0.tar.gz"]
