"""Importing the configurations of W&B sweeps."""

import json

import pytest
import yaml
from helpers.imported_sweeps import ImportedSweep

from htsweep import HtsweepError


@pytest.fixture
def imported(local):
    def imported(parameters, more="method: grid", **values):
        return ImportedSweep(local, "sweep.yaml", f"program: t.py\nparameters: {{{parameters}}}\n{more}\n", **values)

    return imported


@pytest.mark.parametrize(
    ("macro", "arguments"),
    [
        ("args", ["--amp=True --gpus=2", "--amp=False --gpus=2"]),
        ("args_no_hyphens", ["amp=True gpus=2", "amp=False gpus=2"]),
        ("args_no_equals", ["--amp True --gpus 2", "--amp False --gpus 2"]),
        ("args_override_hydra", ["++amp=True ++gpus=2", "++amp=False ++gpus=2"]),
        ("args_no_boolean_flags", ["--gpus=2 --amp", "--gpus=2"]),
        ("args_json", ["""'{"amp": true, "gpus": 2}'""", """'{"amp": false, "gpus": 2}'"""]),
    ],
)
def test_parameters_are_passed_as_the_agent_passes_them(imported, macro, arguments):
    command = json.dumps(["${env}", "${interpreter}", "${program}", "fit", f"${{{macro}}}"])
    sweep = imported("amp: {values: [true, false]}, gpus: {value: 2}", f"method: grid\ncommand: {command}")
    assert sweep.commands == [f"python t.py fit {words}" for words in arguments]


def test_lists_nested_parameters_and_names_of_resources_reach_the_program(imported):
    sweep = imported("memory: {values: [[1, 2], null]}, opt: {parameters: {kind: {values: [a, b]}, lr: {value: 1e-3}}}")
    assert len(sweep.rows) == 4 and sweep.rows[2]["argv"][2] == "--memory=None"
    assert sweep.rows[1]["argv"][2:] == ["--memory=[1, 2]", "--opt={'kind': 'b', 'lr': 0.001}"]


def test_wandb_config_gets_the_values_with_their_types(imported, local):
    local.write("t.py", "import os; print(open(os.environ['WANDB_SWEEP_PARAM_PATH']).read())")
    parameters = """lr: {values: [1e-5, 0.5]}, version: {value: '3'}, note: {value: '$a "b"'},
        net: {parameters: {sizes: {value: [1, 2]}, amp: {value: true}}}"""
    assert imported(parameters, "method: grid\ncommand: ['${program}']").commands == ["python t.py"] * 2
    local.cli("submit", "s", "--run", "0", "--wait")
    config = {name: entry["value"] for name, entry in yaml.safe_load(local.log(0)).items()}
    assert config == {"lr": 1e-5, "version": "3", "note": '$a "b"', "net": {"sizes": [1, 2], "amp": True}}


def test_a_grid_has_seeds_ranges_and_a_metric(imported):
    more = "method: grid\nmetric: {name: acc, goal: maximize, target: 1}\nearly_terminate: {type: hyperband}"
    sweep = imported("seed: {values: [3, 8]}, n: {min: 1, max: 2}", more)
    assert sweep.commands == [f"python t.py --seed={seed} --n={n}" for n in (1, 2) for seed in (3, 8)]
    assert sweep.column("seed") == [3, 8, 3, 8] and sweep.keys["metric"] == {"name": "acc", "goal": "max"}
    assert sweep.noted_places == ["sweep.yaml:4", "sweep.yaml:5"]


def test_a_random_search_draws_from_the_same_ranges(imported):
    parameters = """a: {distribution: log_uniform, min: -9, max: -7}, b: {min: 1, max: 3}, c: {min: 1e-3, max: 1},
        d: {distribution: q_log_uniform_values, min: 16, max: 64, q: 8}"""
    rows = imported(parameters, "method: random", run_cap="40").column("params")
    assert len(rows) == 40 and all(1e-4 < row["a"] < 1e-3 and 0 < row["c"] < 1 for row in rows)
    assert {row["b"] for row in rows} == {1, 2, 3} and {str(row["d"]) for row in rows} <= set(
        map(str, range(16, 65, 8))
    )


def test_a_bayesian_search_becomes_optunas(imported):
    sweep = imported("lr: {min: 0.1, max: 0.2}", "method: bayes\nrun_cap: 12\nmetric: {name: loss}")
    assert sweep.keys["tune"]["trials"] == 12 and sweep.keys["metric"]["goal"] == "min"
    assert {len(row["argv"]) for row in sweep.rows} == {3}


@pytest.mark.parametrize("seed", ["{value: 42}", "{values: [42, 7]}"])
def test_a_bayesian_search_keeps_its_seed(imported, seed):
    sweep = imported(f"seed: {seed}, lr: {{min: 0.1, max: 0.2}}", "method: bayes\nrun_cap: 3\nmetric: {name: loss}")
    assert {row["argv"][2] for row in sweep.rows} == {"--seed=42"}


def test_a_program_that_takes_no_arguments_gets_no_seed_flag(imported):
    sweep = imported("seed: {values: [1, 2]}", "method: grid\ncommand: ['${program}']")
    assert sweep.commands == ["python t.py"] * 2 and sweep.column("seed") == [1, 2]


def test_the_program_starts_in_the_folder_of_the_import(local):
    local.write("t.py", "print('outer')")
    local.write("sub/t.py", "print('inner')")
    ImportedSweep(local, "sub/w.yaml", "program: t.py\nmethod: grid\nparameters: {n: {value: 1}}", "sub")
    local.cli("submit", "s", "--wait")
    assert local.log(0).strip() == "inner"


@pytest.mark.parametrize(
    ("parameters", "more", "message"),
    [
        ("a: {values: [1]}", "method: random", "sweep.yaml:3: .*run_cap"),
        ("a: {values: [1]}", "method: best", "sweep.yaml:3: `method`"),
        ("seed: {min: 1, max: 9}", "method: bayes\nrun_cap: 3\nmetric: {name: a}", "sweep.yaml:3: .*--seed"),
        ("a: [1, 2]", "method: grid", "sweep.yaml:2: a has no"),
        ("a: {min: 0.1, max: 1}", "method: grid", "sweep.yaml:2: a grid cannot"),
        ("a: {distribution: normal}", "method: random\nrun_cap: 1", "sweep.yaml:2: the distribution normal"),
        ("a: {value: 1}", "method: grid\ncommand: [run, '${args_json_file}']", "sweep.yaml:4: .{args_json_file}"),
        ("a: {value: 1}", "method: grid\ncommand: ['${envvar:RUN}', '${args}']", "sweep.yaml:4: .{envvar:RUN}"),
        ("a: {values: [null, b]}", "method: grid\ncommand: [run]", "sweep.yaml:2: the values of a cannot"),
        ("api_key: {values: [abcdef123456, b]}", "method: grid", "sweep.yaml:2: .* the value of --api_key"),
    ],
)
def test_what_would_give_other_runs_is_refused(imported, parameters, more, message):
    with pytest.raises(HtsweepError, match=message):
        imported(parameters, more)
