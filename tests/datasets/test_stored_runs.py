"""Folders of runs that Hydra, MLflow, Sacred and W&B stored. The files here imitate theirs."""

import json
import os

import pytest
import yaml
from helpers import wandb_files
from helpers.synthetic_sweeps import notes, rows
from helpers.user_folders import curve, listing, outside, said, write  # noqa: F401

import htsweep
from htsweep import HtsweepError

pytestmark = pytest.mark.usefixtures("outside")


def hydra(number, config, score, state="done", overrides=(), choices=None):
    folder = f"top/multirun/2024-01-31/12-{number:02}-00/0"
    record = {"overrides": {"task": list(overrides)}, "job": {"name": "train"}, "runtime": {"choices": choices or {}}}
    write(f"{folder}/.hydra/hydra.yaml", yaml.safe_dump({"hydra": record}))
    write(f"{folder}/.hydra/config.yaml", yaml.safe_dump(config))
    write(f"{folder}/log.csv", curve(score))
    if state != "done":  # only a library that the program uses records how it ended
        wandb(number, {}, score, state, folder)
    return folder


def mlflow(number, config, score, state="done", stage="active", experiment="1", parent=None):
    folder, status = (
        f"top/mlruns/{experiment}/{99 - number:032x}",
        {"running": 1, "done": 3, "failed": 4, "cancelled": 5},
    )
    write(f"top/mlruns/{experiment}/meta.yaml", f"name: e{experiment}\nlifecycle_stage: active\n")
    write(f"top/mlruns/{experiment}/datasets/{0:032x}/meta.yaml", "name: data\n")
    write(f"{folder}/meta.yaml", f"status: {status[state]}\nlifecycle_stage: {stage}\nstart_time: {number}000\n")
    write(f"{folder}/tags/mlflow.runName", f"bird-{number}")
    for name, value in config.items():
        write(f"{folder}/params/{name}", str(value))
    if parent is not None:
        write(f"{folder}/tags/mlflow.parentRunId", f"{99 - parent:032x}")
    if score is not None:
        write(f"{folder}/metrics/return", f"1000 0 0\n2000 {score} 100\n")
    return folder


def sacred(number, config, score, state="done", top="top/a/b"):
    status = {"done": "COMPLETED", "failed": "FAILED", "cancelled": "INTERRUPTED", "running": "RUNNING"}[state]
    record = {"experiment": {"name": "e"}, "command": "main", "status": status}
    write(f"{top}/{number}/run.json", json.dumps(record | {"start_time": f"2024-01-31T12:{number:02}:00.500000"}))
    write(f"{top}/{number}/config.json", json.dumps(config))
    write(f"{top}/{number}/metrics.json", json.dumps({"return": {"steps": [0, 100], "values": [0, score]}}))
    write(f"{top}/_sources/data.csv", curve(99))
    return f"{top}/{number}"


def wandb(number, config, score, state="done", top="top", run_id=None):
    run_id = run_id or f"id{number}x"
    folder = f"{top}/wandb/offline-run-20240131_12{number:02}00-{run_id}"
    history = [wandb_files.history({"return": value}, step) for step, value in ((0, 0), (100, score))]
    end = [] if state == "running" else [wandb_files.exit_({"done": 0, "failed": 1, "cancelled": 255}[state])]
    write(f"{folder}/run-{run_id}.wandb", wandb_files.wandb_file(wandb_files.run(run_id, config), *history, *end))
    write(f"{folder}/files/code/data.csv", curve(99))
    if not os.path.lexists(f"{top}/wandb/latest-run"):
        os.symlink(os.path.basename(folder), f"{top}/wandb/latest-run")
    return folder


every_library = pytest.mark.parametrize("store", [hydra, mlflow, sacred, wandb])


@every_library
def test_runs_are_found_with_their_parameters_and_seeds(store):
    for number, (lr, seed) in enumerate((lr, seed) for lr in (0.1, 1e-05) for seed in (0, 1, 4)):
        own = {
            "output_dir": f"/scratch/{'abcdef'[number]}",
            "name": f"Ant-v4_{lr}_s{seed}",
            "tag": f"2024-01-31_12-00-0{number}",
            "time": 1706702400.5 + number,
            "job_id": 500 + number,
            "eval_seed": seed + 100,
        }
        store(number, {"lr": lr, "seed": seed, "depth": 2, **own}, number)
    before, table = listing("top"), htsweep.table("top")
    assert list(table.columns[:2]) == ["lr", "seeds"] and "output_dir" in notes(table)
    assert rows(table, "lr", "seeds", "mean") == [[1e-05, 3, 4], [0.1, 3, 1]]
    assert sorted(htsweep.runs("top", where=["lr=0.1"])["seed"]) == [0, 1, 4] and listing("top") == before


@every_library
def test_only_runs_that_finished_count_and_each_seed_once(store):
    runs = [(0, 50, "failed"), (0, 60, "done"), (0, 1, "done"), (0, 70, "running"), (1, 3, "done")]
    runs += [(2, 80, "failed"), (3, 90, "cancelled"), (4, 99, "running")]
    for number, (seed, score, state) in enumerate(runs):
        store(number, {"seed": seed}, score, state)
    assert rows(htsweep.table("top"), "seeds", "mean") == [[2, 2]]
    found = htsweep.runs("top")
    assert sorted(found["state"]) == sorted(["duplicate" if score == 60 else state for _, score, state in runs])
    assert found[found["failure"] == "crash"]["seed"].tolist() == [2]
    assert htsweep.table("top", include="cancelled")["latest"].tolist() == [90]


@pytest.mark.parametrize(
    "own",
    [
        [{"lr": 0.11}, {"lr": 0.27}, {"lr": 0.35}],
        [{"exp_name": name} for name in ("ppo", "sac", "dqn")],
        [{"experiment": name} for name in ("ppo", "sac", "dqn")],
        [{"data": {"root_dir": name}} for name in ("/mnist", "/cifar", "/svhn")],
        [{"model": f"big-2024-05-1{day}"} for day in range(3)],
        [{"ckpt_path": f"outputs/2024-01-31/12-00-0{second}/best.pt"} for second in range(3)],
    ],
)
def test_real_parameters_stay_although_they_differ_in_every_run(own):
    for number, config in enumerate(own):
        sacred(number, {"seed": 7919 * (number + 3), **config}, number)
    assert sorted(htsweep.table("top")["mean"]) == [0, 1, 2]


@pytest.mark.parametrize("seeds", [(0, 1), (None, None)])
@pytest.mark.parametrize(
    ("name", "values"),
    [("worker_num", (2, 8)), ("gpu", (0, 1)), ("log_dir", ("a", "b")), ("tag", ("20240101-1200", "20240102-1200"))],
)
def test_a_value_that_several_runs_share_is_a_parameter(name, values, seeds):
    for number, (value, seed) in enumerate((value, seed) for value in values for seed in seeds):
        hydra(number, {name: value, "seed": seed}, 10 if value == values[0] else 90)
    assert rows(htsweep.table("top"), name, "seeds", "mean") == [[values[0], 2, 10], [values[1], 2, 90]]


@pytest.mark.parametrize(("name", "seconds"), [("run_name", "010101"), ("tag", "012234")])
def test_runs_that_started_in_the_same_second_keep_their_configurations(name, seconds):
    for number, second in enumerate(seconds):
        mlflow(number, {"width": number // 3, "seed": number % 3, name: f"try_20240131_12000{second}"}, number)
    table = htsweep.table("top")
    assert rows(table, "width", "seeds", "mean") == [[0, 3, 1], [1, 3, 4]] and name not in table


@pytest.mark.parametrize(("name", "days"), [("teacher_dir", "1122"), ("teacher", "112")])
def test_a_dated_value_that_seeds_share_tells_configurations_apart(name, days):
    for seed, day in enumerate(days):
        sacred(seed, {"seed": seed + 7, name: f"runs/2024010{day}-120000"}, 10 * int(day))
    assert sorted(htsweep.table("top")["mean"]) == [10, 20]


def test_runs_that_lack_a_path_are_not_pooled_with_those_that_have_one():
    for seed in range(4):
        sacred(seed, {"seed": seed, "teacher_dir": "ab"[seed] if seed < 2 else None}, seed)
    assert sorted(htsweep.table("top")["mean"]) == [0.5, 2.5]


@pytest.mark.parametrize("name", ["gpu", "job_id"])
def test_a_placeholder_is_never_dropped(name):
    for number in range(2):
        sacred(number, {"seed": number}, number, top=f"top/on{number}")
    assert rows(htsweep.table(f"top/on{{{name}}}/*"), name, "mean") == [[0, 0], [1, 1]]


def test_a_name_or_folder_that_alone_tells_methods_apart_is_kept():
    for number, (algo, seed) in enumerate((algo, seed) for algo in ("ppo", "sac") for seed in (0, 1)):
        sacred(number, {"seed": seed, "run_name": f"{algo}_{seed}"}, number, top="named")
        sacred(number, {"seed": seed}, number, top=f"apart/{algo}")
    assert rows(htsweep.table("named"), "run_name", "mean") == [["ppo_*", 0.5], ["sac_*", 2.5]]
    assert rows(htsweep.table("apart"), "folder", "mean") == [["apart/ppo", 0.5], ["apart/sac", 2.5]]
    assert rows(htsweep.table("apart/{algo}"), "algo", "seeds") == [["ppo", 2], ["sac", 2]]


@pytest.mark.parametrize("config", [{}, {"seed": None, "data_seed": 1}, {"seed": -1}])
def test_runs_without_a_seed_are_repeats(config):
    for number in range(3):
        wandb(number, {"lr": 1, **config}, number)
    assert rows(htsweep.table("top"), "seeds", "mean") == [[3, 1]]


def test_hydra_shows_a_config_group_as_one_parameter():
    for number, (model, seed) in enumerate((model, seed) for model in ("mlp", "vit") for seed in (0, 1)):
        config = {"model": {"kind": model.upper(), "depth": 2 + number // 2}, "train": {"seed": seed}}
        choices = {"model": model, "hydra/launcher": f"l{number}"}
        hydra(number, config | {"seed": "${train.seed}"}, number, overrides=[f"train.seed={seed}"], choices=choices)
    table = htsweep.table("top")
    assert list(table.columns[:2]) == ["model", "seeds"] and table["mean"].tolist() == [0.5, 2.5]
    assert htsweep.runs("top")["seed"].tolist() == [0, 1, 0, 1]


def test_mlflow_experiments_nested_runs_and_deleted_runs():
    for number, lr in ((0, 0.1), (3, 0.2)):
        mlflow(number, {"lr": lr}, None)
        for seed in (1, 2):
            mlflow(number + seed, {"seed": seed}, number + seed, parent=number)
    mlflow(6, {"lr": 0.1, "seed": 1}, 9, experiment="2")
    mlflow(7, {"lr": 0.1, "seed": 3}, 99, stage="deleted")
    mlflow(8, {"lr": 0.1, "seed": 3}, 99, experiment=".trash/3")
    assert rows(htsweep.table("top"), "experiment", "lr", "mean") == [
        ["e1", 0.1, 1.5],
        ["e1", 0.2, 4.5],
        ["e2", 0.1, 9],
    ]


def test_a_resumed_wandb_run_is_one_run_and_its_end_is_noticed():
    wandb(0, {"lr": 1}, 5, "failed", run_id="same")
    wandb(1, {"lr": 1}, 1, "running", run_id="same")
    with pytest.raises(HtsweepError, match="1 running"):
        htsweep.table("top")
    wandb(1, {"lr": 1}, 1, run_id="same")
    assert rows(htsweep.runs("top"), "state", "final") == [["done", 1]]


@pytest.mark.parametrize("store", [sacred, wandb])
def test_a_pattern_with_a_seed_keeps_the_stored_parameters(store):
    for seed, width in enumerate([64, 64, 8]):
        store(seed, {"width": width, "seed": seed, "out_dir": f"seed{seed}"}, width + seed, top=f"old/ppo/seed{seed}")
    assert rows(htsweep.table("old/{algo}/seed{seed}"), "width", "seeds", "mean") == [[8, 1, 10], [64, 2, 64.5]]


def test_a_pattern_takes_the_end_of_a_run_from_the_library_in_its_folder():
    for seed, state in enumerate(["done", "failed"]):
        wandb(0, {}, 1, state, f"old/seed{seed}")
    assert htsweep.runs("old/seed{seed}")["state"].tolist() == ["done", "failed"]


@pytest.mark.parametrize(
    ("store", "file"),
    [(hydra, ".hydra/config.yaml"), (mlflow, "meta.yaml"), (sacred, "config.json"), (wandb, "run-id1x.wandb")],
)
@pytest.mark.parametrize("content", ["[1, 2]", "a: &a [*a]\n{\0"])
def test_a_damaged_run_is_named_and_left_out(store, file, content, caplog):
    store(0, {"seed": 0}, 1)
    folder = store(1, {"seed": 1}, 99)
    write(f"{folder}/{file}", content)
    assert htsweep.table("top")["mean"].tolist() == [1] and folder in said(caplog)


def test_a_long_configuration_does_not_widen_a_table_of_several_folders():
    sacred(0, {"seed": 0, "algo": "ppo", **dict.fromkeys("abcdef", 1)}, 1)
    write("old/sac/log.csv", curve(2))
    assert list(htsweep.table("top", "old/{algo}").columns[:3]) == ["sweep", "algo", "seeds"]


def test_a_run_that_ended_before_its_parameters_were_stored_is_no_configuration():
    wandb(0, {"seed": 0, "lr": 1}, 1)
    wandb(1, {}, 1, "running")
    table = htsweep.table("top")
    assert rows(table, "seeds", "mean") == [[1, 1]] and "1 unfinished run" in notes(table)


def test_a_hydra_run_in_the_top_folder_does_not_swallow_the_others():
    os.rename(hydra(0, {"seed": 0}, 9) + "/.hydra", "top/.hydra")
    for seed in (1, 2):
        hydra(seed, {"seed": seed}, seed)
    assert rows(htsweep.table("top"), "seeds", "mean") == [[2, 1.5]]
