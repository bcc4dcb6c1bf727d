"""A `step` that is computed from a run's parameters, such as `row * eval_freq`."""

import sqlite3

import numpy as np
import pytest
from helpers.metric_files import ResultsFolder, inside, npy

import htsweep
from htsweep.testing.scratch_project import until

ARGUMENTS = "--eval-freq 100 --train.batch_size 4 --total-timesteps 1e3 --epoch 9 --algo ppo --zero 0"
COLUMNS = ["epoch", "time/total_timesteps", "Train-Step", "Time (s)", "epoch/2", "a + b"]


@pytest.fixture
def folder(tmp_path):
    lines = [[*(row * 10**power for power in range(len(COLUMNS))), row / 2] for row in (1, 2, 3)]
    text = "".join(",".join(map(str, line)) + "\n" for line in [[*COLUMNS, "return"], *lines])
    folder = ResultsFolder(tmp_path, {"log.csv": text})
    (tmp_path / "c.txt").write_text(f"1,1,t.py {ARGUMENTS}\n")
    (tmp_path / "htsweep.yaml").write_text("defaults: {num-envs: 8}\n")
    return folder


@pytest.mark.parametrize(
    ("step", "steps"),
    [
        ("row * eval_freq", [0, 100, 200]),
        ("(row + 1) * eval-freq", [100, 200, 300]),
        ("row*eval-freq/train.batch_size-1", [-1, 24, 49]),
        ("row * num_envs + total_timesteps", [1000, 1008, 1016]),
        ("epoch * 500", [500, 1000, 1500]),
        ("epoch * 0.1 * 1e3", [100, 200, 300]),
        ("epoch/4", [0.25, 0.5, 0.75]),
        ("time/total_timesteps * 4", [40, 80, 120]),
        ("Train-Step / eval_freq", [1, 2, 3]),
        *((name, [row * 10**power for row in (1, 2, 3)]) for power, name in enumerate(COLUMNS)),
    ],
)
def test_a_step_is_a_column_or_else_a_formula(folder, step, steps):
    assert folder.curves(metric="return", step=step) == {"return": (steps, [0.5, 1, 1.5])}


@pytest.mark.parametrize(
    ("step", "said"),
    [
        ("row * eval_frq", "did you mean 'eval-freq'"),
        ("epoch * eval_frq", "'eval_frq'"),
        ("row * epoch * Train-Step", "only one column"),
        ("row * algo", "algo is 'ppo' in run 0"),
        ("row * zero", "does not rise"),
        ("10 - row", "does not rise"),
        ("row / zero", "divides by zero"),
        ("row + 1 / zero", "divides by zero"),
        ("2 * 3", "neither `row` nor a column"),
        ("epcoh * 2", "no column"),
        *(
            (step, "neither a column nor")
            for step in ("row ** 9", "row *", "abs(row)", "row + 'a'", "+" * 9999 + "row")
        ),
    ],
    ids=lambda text: text[:20],
)
def test_a_wrong_formula_is_explained(folder, step, said):
    assert said in folder.table("--step", step, status=2)


def test_bare_curves_with_different_intervals_score_alike_at_one_step(tmp_path):
    (tmp_path / "htsweep.yaml").write_text('metric: {step: "(row + 1) * eval_freq"}\n')
    for name, interval in (("often", 5000), ("seldom", 10000)):
        ResultsFolder(tmp_path / name, {"returns.npy": npy(np.arange(interval, 200_001, interval) / 1000)})
        (tmp_path / name / "c.txt").write_text(f"1,1,t.py --eval_freq {interval}\n")
    options = {"commands": ["often/c.txt", "seldom/c.txt"], "seeds": 1}
    with inside(tmp_path):
        assert list(htsweep.table("often", "seldom", score="at:50k", **options)["mean"]) == [50, 50]
        axes = htsweep.plot("often", "seldom", **options).axes[0]
    assert {max(line.get_xdata()) for line in axes.lines} == {200_000} and axes.get_xlabel() == "step"


PROGRAM = """
mkdir -p results; echo return > results/log.csv
for row in 1 2 3 4; do echo $(( row * $2 * $4 )) >> results/log.csv; done
"""


@pytest.mark.slow
def test_a_formula_holds_for_tuning_and_the_database(local):
    local.write("p.sh", PROGRAM)
    local.settings('metric: {step: "(row + 1) * every * frames"}\ndefaults: {frames: 10}')
    local.sweep("bash p.sh --every 1 --gain 3", "bash p.sh --every 2 --gain 2")
    local.write("htsweep.yaml", (local.root / "htsweep.yaml").read_text() + '\ntune: {score: "at:20"}\n')
    local.cli("submit", "s", "--wait")
    (best,) = local.json("best", "s", "--json")["best"]
    assert best["params"]["gain"] == 3  # at row 1, or at the end, the other one leads
    assert "over (row + 1) * every * frames" in local.said("table", "s")
    local.cli("db", "sync")
    with sqlite3.connect(local.root / "results/index.sqlite") as index:
        assert set(index.execute("SELECT last_step FROM metrics")) == {(40,), (80,)}


@pytest.mark.slow
def test_a_formula_holds_for_a_running_run(local):
    local.write("p.sh", "mkdir -p results; printf 'tock,return\\n10,1\\n20,2\\n30,4\\n' > results/log.csv; sleep 60")
    local.settings('metric: {step: "tock * every"}\nlive_interval: 1')
    local.sweep("bash p.sh --every 7 --gain 1")
    with local.start("submit", "s", 1) as submit:
        try:
            until(lambda: local.results().is_dir() and any((run["progress"] or {}).get("step") for run in local.runs()))
            assert list(htsweep.table("s", include="running", project=local.root)["at_step"]) == [210]
        finally:
            local.cli("cancel", "s", "--now")
            submit.communicate()
