"""Sweeps over the keys of a config file. Copies are read back with the libraries that programs use."""

import gzip
import itertools
import json
import random

import pytest
import tomlkit
import yaml

from htsweep.sweeps import config_file

BASE = {"optimizer": {"lr": 0.1, "name": "sgd"}, "model": {"depth": 1, "sizes": [8]}, "training": {"seed": 42}}
DUMP = {"yaml": yaml.safe_dump, "json": json.dumps, "toml": tomlkit.dumps}
LOAD = {"yaml": yaml.safe_load, "json": json.loads, "toml": lambda text: tomlkit.parse(text).unwrap()}
COPY = "import sys; print(sys.argv[2:]); sys.stdout.write(open(sys.argv[1]).read())"


def describe(lab, rest, kind="yaml", base=None):
    lab.write(f"configs/base.{kind}", base or DUMP[kind](BASE))
    lab.write("copy.py", COPY)
    lab.write("experiments/s.yaml", f"command: python copy.py {{config}}\nconfig_file: configs/base.{kind}\n{rest}")


def received(lab, run, kind="yaml"):
    arguments, _, text = lab.log(run).partition("\n")
    assert arguments == "[]"
    return LOAD[kind](text)


def copy_with(name, text, **values):
    base = config_file.parse(name, text)
    values = {key.replace("__", "."): value for key, value in values.items()}
    pieces = base.template(list(values))
    pieces[1::2] = [base.literal(key, values[key]) for key in pieces[1::2]]
    return "".join(pieces)


@pytest.mark.parametrize("kind", DUMP)
def test_each_run_gets_its_own_copy_with_the_right_types(local, kind):
    grid = "sweep_params: {optimizer.lr: [1e-5, 1], model: {sizes: [[4, 2]]}}\nbase_params: {optimizer.name: '3.10'}"
    describe(local, f"{grid}\nruns_per_job: 4", kind)
    local.cli("submit", "s", 2)
    copies = [received(local, run, kind) for run in range(4)]
    assert copies == [
        {"optimizer": {"lr": lr, "name": "3.10"}, "model": {"depth": 1, "sizes": [4, 2]}, "training": {"seed": seed}}
        for lr in (1e-5, 1.0)
        for seed in (0, 1)
    ]
    assert type(copies[2]["optimizer"]["lr"]) is float
    assert [item["params"]["optimizer.lr"] for item in local.runs()] == [1e-5, 1e-5, 1, 1]
    assert local.files() == {}  # the copy is an input


def test_a_config_file_reaches_jobs_on_a_scheduler(queue):
    describe(queue, "sweep_params: {model.depth: [2, 4]}\nmemory: 0.25\ndisk: 0.1")
    queue.cli("submit", "s", "--wait")
    assert [received(queue, run)["model"]["depth"] for run in (0, 1)] == [2, 4]


def test_editing_the_base_makes_runs_stale_and_earlier_runs_keep_theirs(local):
    describe(local, "sweep_params: {model.depth: [2]}")
    local.cli("submit", "s")
    describe(local, "sweep_params: {model.depth: [2]}", base=yaml.safe_dump(BASE).replace("sgd", "adam"))
    assert [item["stale"] for item in local.runs()] == [["configs/base.yaml"]]
    assert "+  name: adam" in local.cli("diff", "s", status=None)
    assert "configs/base.yaml changed" in local.said("submit", "s", 2, status=2)
    local.cli("submit", "s", 2, "--like", "s/1")
    assert received(local, 1)["optimizer"]["name"] == "sgd"
    local.cli("submit", "s", 2, "--rerun")
    assert [received(local, run)["optimizer"]["name"] for run in (0, 1)] == ["adam", "adam"]


def labels_and_values(lab, key):
    """Each current run's seed, its value in the table, and the value that its job got."""
    lab.cli("table", "s", "--runs", "--format", "json")
    rows = json.loads(lab.stdout)["rows"]
    return [(row["seed"], row.get(key), received(lab, row["run"])[key]) for row in rows]


def submit_with(lab, base, swept, *flags, status=0):
    describe(lab, f"sweep_params: {{{swept}}}", base=f"{{{base}, seed: 0}}")
    lab.write("copy.py", COPY + "; open('results/score.json', 'w').write('{\"accuracy\": 1}')")
    return lab.said("submit", "s", *flags, status=status)


@pytest.mark.parametrize(
    ("kind", "base", "swept", "shown"),
    [
        ("yaml", "a: 1e-4", "[3, 0.0001]", [0.0001, 3]),
        ("yaml", "a: sgd_2", "[adam, sgd_2]", ["sgd_2", "adam"]),
        pytest.param("yaml", "a: off", "[on, off]", ["off", "on"], marks=pytest.mark.slow),
        pytest.param("yaml", "a: '3.10'", "['3.1', '3.10']", ["3.10", "3.1"], marks=pytest.mark.slow),
        pytest.param("yaml", "a: two words", "[one, two words]", ["two words", "one"], marks=pytest.mark.slow),
        pytest.param("yaml", "a: [16]", "[[8, 8], [16]]", [16, [8, 8]], marks=pytest.mark.slow),
        pytest.param("json", '{"a": [8, 2]}', "[[4, 4], [8, 2]]", [[8, 2], [4, 4]], marks=pytest.mark.slow),
        pytest.param("toml", "a = 0.1", "[1, 1e-1]", [0.1, 1], marks=pytest.mark.slow),
    ],
)
def test_sweeping_one_more_key_does_not_repeat_the_runs_that_had_the_base_value(local, kind, base, swept, shown):
    describe(local, "", kind, base)
    local.cli("submit", "s")
    describe(local, f"sweep_params: {{a: {swept}}}", kind, base)
    local.cli("submit", "s", 2)
    runs = [(item["params"]["a"], item["seed"], item["attempts"]) for item in local.runs()]
    assert runs == [(shown[0], 0, 1), (shown[1], 0, 1), (shown[1], 1, 1), (shown[0], 1, 1)]


@pytest.mark.slow
def test_run_adds_a_config_key_without_repeating_a_run(local):
    describe(local, "")
    words = ["run", "--name", "r", "-s", "config_file=configs/base.yaml"]
    local.cli(*words, "--", "copy.py", "{config}")
    local.cli(*words, "-P", "model.depth=1,2", "--", "copy.py", "{config}")
    assert [(item["params"]["model.depth"], item["state"]) for item in local.runs("r")] == [(1, "done"), (2, "done")]


@pytest.mark.slow
def test_the_base_value_is_the_one_that_the_earlier_runs_got(local):
    submit_with(local, "depth: 1", "")
    submit_with(local, "depth: 2", "depth: [2, 3]", "--accept-changes")
    assert labels_and_values(local, "depth") == [(0, 2, 2), (0, 3, 3)]
    assert [item["params"]["depth"] for item in local.runs()] == [1, 2, 3]


@pytest.mark.slow
def test_a_run_is_never_taken_for_another_after_the_base_value_changes(local):
    submit_with(local, "depth: 1", "")
    submit_with(local, "depth: 1", "depth: [1, 2]", 2)
    submit_with(local, "depth: 3", "depth: [1, 2]", "--rerun-stale")
    assert sorted(labels_and_values(local, "depth")) == [(seed, depth, depth) for seed in (0, 1) for depth in (1, 2)]
    assert "--rerun-stale" not in local.said("status", "s")
    assert "stale" in submit_with(local, "depth: 3", "", 3, status=2)
    submit_with(local, "depth: 3", "", 2, "--rerun-stale")
    assert sorted(labels_and_values(local, "depth")) == [(seed, depth, depth) for seed in (0, 1) for depth in (1, 2, 3)]


@pytest.mark.slow
def test_a_matched_run_is_stale_like_any_other_when_another_key_is_edited(local):
    submit_with(local, "depth: 1, lr: 1", "")
    submit_with(local, "depth: 1, lr: 1", "depth: [1, 2]")
    describe(local, "sweep_params: {depth: [1, 2]}", base="{depth: 1, lr: 2, seed: 0}")
    assert "2 runs are stale" in local.said("status", "s")
    submit_with(local, "depth: 1, lr: 2", "depth: [1, 2]", "--rerun-stale")
    assert [received(local, item["run"]) for item in local.runs()] == [{"depth": n, "lr": 2, "seed": 0} for n in (1, 2)]


@pytest.mark.slow
def test_a_key_that_followed_a_swept_one_has_no_base_value(local):
    submit_with(local, "a: &x 1, b: *x", "a: [2]")
    submit_with(local, "a: &x 1, b: *x", "a: [2], b: [1]")
    assert [received(local, item["run"])["b"] for item in local.runs()] == [2, 1]


@pytest.mark.slow
def test_a_flag_that_is_named_like_a_key_keeps_its_own_value(local):
    describe(local, "", base="{name: base, verbose: true, seed: 0}")
    grid = "sweep_params: {--name: [a, b], --verbose: [true, false]}"
    local.write(
        "experiments/s.yaml", f"command: copy.py {{config}} {{param.name}}\nconfig_file: configs/base.yaml\n{grid}"
    )
    local.cli("submit", "s")
    params = [(item["params"]["name"], item["params"]["verbose"]) for item in local.runs()]
    assert params == [(name, verbose) for name in "ab" for verbose in (True, False)]


@pytest.mark.slow
def test_a_bundle_has_the_base_values_too(local):
    submit_with(local, "depth: 1", "")
    submit_with(local, "depth: 1", "depth: [1, 2]")
    local.cli("bundle", "s", "-o", local.outside / "s.bundle.tar.gz")
    local.cli("table", local.outside / "s.bundle.tar.gz", "--runs", "--format", "json")
    assert [row["depth"] for row in json.loads(local.stdout)["rows"]] == [1, 2]


@pytest.mark.slow
def test_defaults_name_the_value_of_a_key_that_is_new_in_the_file(local):
    submit_with(local, "depth: 1", "")
    local.settings("defaults: {optimizer: sgd}")
    submit_with(local, "depth: 1, optimizer: adam", "optimizer: [sgd, adam]", "--accept-changes")
    assert [item["params"]["optimizer"] for item in local.runs()] == ["sgd", "adam"]


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1, 2, 56])
def test_after_any_edits_the_described_runs_are_done_and_have_the_values_that_they_got(local, seed):
    chance, values = random.Random(seed), {"a": [1, 2, 3], "b": ["x", "y"], "c": [0.1, 0.5]}
    base, seeds, before = {key: listed[0] for key, listed in values.items()}, 1, {}
    for _ in range(6):
        if chance.random() < 0.3:
            key = chance.choice(list(values))
            base[key] = chance.choice(values[key])
        seeds = 2 if chance.random() < 0.2 else seeds
        keys = chance.sample(list(values), chance.randint(0, 2))
        grid = {key: chance.sample(values[key], chance.randint(1, 2)) for key in keys}
        submit_with(local, json.dumps(base)[1:-1], json.dumps(grid)[1:-1], seeds, "--rerun-stale")

        runs = {item["run"]: item for item in local.runs()}
        assert {item["state"] for item in runs.values()} == {"done"}
        got = {run: received(local, run) for run in runs}
        assert all(got[run][key] == value for run in runs for key, value in runs[run]["params"].items())
        current = [got[run] for run in runs if not runs[run]["stale"]]
        for *point, run_seed in itertools.product(*grid.values(), range(seeds)):
            assert base | dict(zip(grid, point)) | {"seed": run_seed} in current
        if all(runs[run]["attempts"] == item["attempts"] for run, item in before.items()):  # no stale run was repeated
            assert all(current.count(got[run]) == 1 for run in runs.keys() - before)
        before = runs


def test_without_seeds_the_base_keeps_its_own(local):
    describe(local, "sweep_params: {model.depth: [2]}\nseeds: none")
    local.cli("submit", "s")
    assert received(local, 0)["training"] == {"seed": 42}


@pytest.mark.slow
def test_tuning_samples_config_keys(local):
    describe(local, "")
    local.write("copy.py", "import json, sys; print('accuracy:', json.load(open(sys.argv[1]))['optimizer']['lr'])")
    local.write("base.json", json.dumps(BASE))
    local.write(
        "experiments/s.yaml",
        """
        command: python copy.py {config}
        config_file: base.json
        random: {params: {optimizer.lr: {log_uniform: [1e-3, 1]}}}
        tune: {sampler: optuna, trials: 4, parallel: 2, seeds: [1], confirm: 0}
        """,
    )
    local.cli("submit", "s")
    assert local.scores() == [item["params"]["optimizer.lr"] for item in local.runs()] and len(set(local.scores())) == 4


@pytest.mark.parametrize(
    ("rest", "kind", "base", "problem"),
    [
        ("sweep_params: {optimiser.lr: [1]}", "yaml", None, "s.yaml:3: configs/base.yaml has no key optimiser.lr"),
        ("sweep_params: {optimiser.lr: [1]}", "yaml", None, "did you mean 'optimizer.lr'"),
        ("sweep_params: {lr: [1]}", "toml", None, "did you mean 'optimizer.lr'"),
        ("seed_key: train.seed", "json", None, "s.yaml:3: seed_key names train.seed"),
        ("sweep_params: {training.seed: [1, 2]}", "yaml", None, "gets the run's seed"),
        ("", "yaml", "a: {seed: 1}\nb: {seed: 2}\n", "seed_key: [a.seed, b.seed]"),
        ("", "yaml", "a: 1\n b: [\n", "configs/base.yaml:2: this is not valid YAML"),
        ("", "json", '{"a": 1,\n}', "this is not valid JSON"),
        ("", "toml", "a = 1\nb = \n", "configs/base.toml:2: this is not valid TOML"),
        ("sweep_params: {model.depth: [null]}", "toml", None, "cannot be null"),
    ],
)  # fmt: skip
def test_a_mistake_is_refused_with_its_place(local, rest, kind, base, problem):
    describe(local, rest, kind, base)
    assert problem in local.said("submit", "s", status=2) and not local.batches()


def test_a_command_that_would_never_read_the_copy_is_refused(local):
    describe(local, "")
    local.write("experiments/s.yaml", "command: python t.py\nconfig_file: configs/base.yaml")
    assert "every run would be the same" in local.said("show", "s", status=2)
    local.write("t.py", "open('configs/base.yaml')")
    local.cli("show", "s")


def test_a_key_in_a_config_file_stays_private_and_out_of_bundles(local):
    key = "hf_" + "a1B2c3D4" * 5
    describe(local, "sweep_params: {depth: [2]}", base=f"depth: 1\nhub_token: {key}\n")
    local.write("copy.py", "print('accuracy: 1')")
    local.cli("submit", "s")
    assert not local.results().stat().st_mode & 0o077
    local.cli("bundle", "s", "-o", local.outside / "s.bundle.tar.gz")
    assert key.encode() not in gzip.decompress((local.outside / "s.bundle.tar.gz").read_bytes())


def test_everything_else_in_a_yaml_file_keeps_its_meaning():
    text = """# @package _global_
defaults: &defaults {lr: 1e-4, drop: no, when: 2020-01-01}
width: &width 64
train:
  <<: *defaults
  out: ${paths.root}/x
  layers:
  - {dim: *width}
  - dim: 3
eval: *defaults
net: !include net.yaml
note: |
  two
  lines
"""
    result = copy_with("c.yaml", text, train__lr="0.5", eval__drop='"yes"', width="128", train__layers__1__dim="7")
    assert result.startswith("# @package _global_\n") and "lr: 1e-4" in result and "!include" in result
    expected = json.loads(json.dumps(yaml.safe_load(text.replace("!include", "")), default=str))
    expected["train"] |= {"lr": 0.5, "layers": [{"dim": 128}, {"dim": 7}]}  # an alias follows its anchor
    expected["eval"]["drop"], expected["width"] = True, 128
    assert json.loads(json.dumps(yaml.safe_load(result.replace("!include", "")), default=str)) == expected


@pytest.mark.parametrize(
    ("base", "typed", "value"),
    [
        ("1e-4", "1e-3", 0.001),
        ("1000", "1e5", 100_000),
        ("1000", "0.5", 0.5),
        ("auto", "32", 32),
        ("'3.9'", "3.10", "3.10"),
        ("null", "1e-5", 1e-5),
        ("1.0", '"inf"', float("inf")),
        ("true", '"no"', False),
        ("name", '"no"', "no"),
        ("name", '"a: b #c \\"d\\""', 'a: b #c "d"'),
        ("[0.9, 0.99]", "[1,2]", [1.0, 2.0]),
    ],
)
def test_a_value_gets_the_type_that_its_key_has(base, typed, value):
    assert repr(yaml.safe_load(copy_with("c.yaml", f"key: {base}\n", key=typed))["key"]) == repr(value)


def test_a_config_file_and_setup_lines_get_the_paths_of_a_source(lab):
    lab.shell_sweep("echo 1 > results/data.csv; echo 2 > results/model.pt")
    lab.write("base.json", '{"data": "{source}/data.csv", "init": null}')
    lab.write(
        "read.py", "import json, sys; print([open(path).read() for path in json.load(open(sys.argv[1])).values()])"
    )
    lab.write(
        "experiments/next.yaml",
        """
        command: read.py {config}
        config_file: base.json
        base_params: {init: "{checkpoint}"}
        setup: ["cat {source}/data.csv '{source}/data.csv'"]
        sources: s
        memory: 0.25
        disk: 0.1
        """,
    )
    lab.cli("submit", "next", "--wait")
    assert lab.log(0, name="next") == "1\n1\n['1\\n', '2\\n']\n" and lab.files("next") == {}
