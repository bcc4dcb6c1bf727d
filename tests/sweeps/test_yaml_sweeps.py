"""Sweeps that are described in YAML files."""

import re

import pytest
from conftest import REPOSITORY

import htsweep
from htsweep import HtsweepError, read_commands
from htsweep.config.project import Project
from htsweep.ops.export import export
from htsweep.ops.show import show

BOMB = "base_params:\n  a0: &a0 [x, x]\n" + "".join(f"  a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 30))


@pytest.fixture
def runs(local):
    def runs(text, seeds=None, **overrides):
        local.write(
            "experiments/e.yaml", text if "template:" in text or "command:" in text else "command: t.py\n" + text
        )
        return list(show("e", seeds, overrides=overrides, project=Project(local.root)).rows())

    return runs


def lines(rows):
    return [" ".join(row["argv"][2:-2]) for row in rows]


def test_the_osmo_deploy_layout(runs):
    rows = runs((REPOSITORY / "tests/data/seed_sweep.yaml").read_text())
    assert [row["seed"] for row in rows] == [7, 11, 13, 17, 19]
    assert set(lines(rows)) == {"--env-id Pendulum-v1 --num-timesteps 2000 --learning-rate 1e-3"}


def test_values_arrive_as_typed(runs):
    text = "base_params: {a: 1e-3, b: no, c: 010, d: 3.10, e: true, f: false, g: 'true',"
    text += " h: [64, 64], o: {p_q: 1}, z: null}"
    assert lines(runs(text)) == ["--a 1e-3 --b no --c 010 --d 3.10 --e --g true --h 64 64 --o.p_q 1"]


def test_all_that_a_grid_can_do(runs):
    rows = runs(
        "paired: {env: [H, W], steps: [10, 60], memory: [1, 4]}\nsweep_params: {lr: [1e-3, 0.1, 1]}\n"
        "join: [{base_params: {env: B, steps: 20, lr: 0}}]\nderived: {every: '{{ steps // 10 }}'}\n"
        "exclude: [{env: H, lr: 0.001}, {when: '{{ lr >= 1 }}'}]"
    )
    assert [(row["params"]["env"], row["params"]["lr"], row["params"]["every"], row["memory_gb"]) for row in rows] == [
        ("W", 0.001, 6, 4), ("H", 0.1, 1, 1), ("W", 0.1, 6, 4), ("B", 0, 2, 2),
    ]  # fmt: skip


def test_random_search_is_seeded_and_grows_without_changing(runs):
    text = "random: {samples: 40, params: {lr: {log-uniform: [1e-6, 1]}, u: {uniform: [2, 3]}, c: {choice: [a, b]}}}"
    drawn = [row["params"] for row in runs(text)]
    assert 12 < sum(one["lr"] < 1e-3 for one in drawn) < 28 and all(2 <= one["u"] <= 3 for one in drawn)
    assert {one["c"] for one in drawn} == {"a", "b"}
    assert [row["params"] for row in runs(text, **{"random.samples": 50})][:40] == drawn
    assert [row["params"] for row in runs(text, **{"random.seed": 1})] != drawn


def test_presets_and_overrides(runs):
    text = "template: single_gpu.yaml\nbase_params: {num_gpu: 2, a: 1}\nsweep_params: {learning-rate: [1, 2, 3]}"
    assert [(row["gpus"], row["memory_gb"]) for row in runs(text)] == [(2, 8)] * 3
    rows = runs(text, learning_rate=5, a="[1, 2]", num_gpu=4, new="x")
    assert [(row["gpus"], row["params"]) for row in rows] == [
        (4, {"a": a, "new": "x", "learning-rate": 5}) for a in (1, 2)
    ]
    with pytest.raises(HtsweepError, match="no such key"):
        runs(text, lerning_rate=5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sweep_parms: {a: [1]}", r"e.yaml:2: sweep_parms .* 'sweep_params'"),
        ("gpus: true", r"e.yaml:2: gpus must be a whole number"),
        ("base_params:\n  num_gpu: true", r"e.yaml:3: base_params.num_gpu must be"),
        ("base_params:\n  a: 1\n  a: 2", r"e.yaml:4: the key 'a' is given twice"),
        ("sweep_params:\n  o:\n    lr: []", r"e.yaml:4: sweep_params.o.lr is an empty list"),
        ("paired: {a: [1], b: [1, 2]}", "e.yaml:2: paired.* uneven"),
        ("template: single_gpuu", "'single_gpu'"),
        ("derived: {a: '{{ nope }}'}", "e.yaml:2: derived.a cannot be computed"),
        ("name: ../up", "valid folder name"),
        ("type: eval", "go together"),
        ("base_params: {gamma:0.9}", "with a space"),
        ("sweep_params: {lr: {values: [1, 2]}}", "not how values are given"),
        ("sweep_params:\n  lr: 1, 2", "one value with commas"),
        ("a: [", "not valid YAML"),
        (BOMB, "too many values"),
    ],
    ids=lambda value: value[:20],
)
def test_errors_name_the_path_and_line(runs, text, message):
    with pytest.raises(HtsweepError) as refusal:
        runs(text)
    assert re.search(message, f"{refusal.value} {refusal.value.hint}")


@pytest.mark.slow
def test_the_manuals_sweep_with_ids_from_gymnasium(runs):
    text = re.search(r"```yaml\n(name: tuning.*?)```", (REPOSITORY / "docs/sweeps.md").read_text(), re.S)[1]
    assert {row["params"].get("env-id") for row in runs(text)} == {"Hopper-v4", "Hopper-v5", None}


def test_export_gives_the_same_commands(runs, local):
    rows = runs("sweep_params: {a: ['x y', 2], seed: [3, 5]}\ngpus: 1")
    local.write("commands/flat.txt", export("e", project=local.root))
    assert [row["argv"] for row in local.json("show", "flat")["runs"]] == [row["argv"] for row in rows]
    assert read_commands(local.root / "commands/flat.txt")[0].resources.gpus == 1


@pytest.mark.slow
def test_names_lists_manifests_and_harvested_sizes(local):
    local.write("experiments/file.yaml", "name: s\ncommand: t.py\ndisk: 3\ntags: [mine]")
    local.cli("submit", "file")
    local.cli("submit", "s", 3)
    assert local.cli("list").split()[-4:] == ["s", "experiments/file.yaml", "1", "mine"]
    assert "multi_node" in local.cli("list", "templates") and "s/2" in local.cli("list", "manifests")
    assert local.json("status", "--manifest", "s/2")["counts"] == {"done": 2}
    assert "cancelled 0 runs" in local.cli("cancel", "--manifest", "results/s/records/batch_1/manifest.json")
    local.cli("harvest", "s", "--write")
    assert [(run["memory_gb"], run["disk_gb"]) for run in local.json("show", "s", 1)["runs"]] == [(0.25, 3)]


@pytest.mark.slow
def test_hydra_gets_its_seed_unless_the_settings_say_otherwise(local):
    def argv(name):
        return local.json("show", name, 2)["runs"][1]["argv"][2:]

    local.write("experiments/s.yaml", "command: a.py\nstyle: hydra\nbase_params: {lr: 1}")
    htsweep.grid(lr=1).write(local.root / "commands/grid.txt", "a.py", style="hydra")
    local.cli("export", "s", "-o", "commands/exported.txt")
    assert argv("s") == argv("grid") == argv("exported") == ["lr=1", "seed=1"]
    local.write("commands/own.txt", "# style: hydra\na.py +seed=3")
    assert "sets its own seed" in local.cli("show", "own", 2, status=2)
    local.settings('seed_args: ["+rng={seed}"]')
    assert argv("s") == ["lr=1", "+rng=1"]
