"""The filters of -w: comparisons, patterns and scores, in analysis and in the commands that act on runs."""

import math
import shutil
import subprocess
import sys

import pytest
from conftest import Lab
from helpers.laptop import laptop
from helpers.metric_files import inside
from helpers.synthetic_sweeps import Paper, around, rows
from helpers.user_folders import curve, write

import htsweep
from htsweep.model.errors import HtsweepError
from htsweep.model.filters import split_filters

NAN = math.nan
LINES = [
    "--algo ppo --env Hopper-v4 --lr 1e-4 --steps 500000 --net [64,64] --files a*",
    "--algo ppo --env Hopper-v5 --lr 0.001 --steps 2000000 --net [6] --files ab",
    "--algo sac --env Ant-v4 --lr 0.01 --steps 2000000 --net 6 --files <b>",
    "--env Ant-v4 --lr auto",
    "--algo td3 --env Ant-v4",
]


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    return Paper(tmp_path_factory.mktemp("grid")).sweep("s", {line: [index] for index, line in enumerate(LINES)})


@pytest.mark.parametrize(
    ("where", "lines"),
    [
        (["lr<0.01"], [0, 1]),
        (["lr <= 1e-2"], [0, 1, 2]),
        (["lr>1e-4", "lr<0.01"], [1]),
        (["lr>=1e-3"], [1, 2]),
        (["steps>500k"], [1, 2]),
        (["steps == 500k"], [0]),
        (["lr=1e-3", "lr=auto"], [1, 3]),
        (["lr=0.0001,0.01", "lr>0.001"], [2]),
        (["algo!=sac"], [0, 1, 3, 4]),
        (["algo!=sac,td3", "algo!=-"], [0, 1]),
        (["lr=-"], [4]),
        (["env=Hopper*"], [0, 1]),
        (["env!=*-v4"], [1]),
        (["env=[A-C]nt-v?"], [2, 3, 4]),
        (["algo=*"], [0, 1, 2, 4]),
        (["files=a*"], [0]),
        (["files=<b>"], [2]),
        (["net=[6]"], [1]),
        (["net=[64,64]"], [0]),
        (["net=[64,*"], [0]),
        (["return>=3"], [3, 4]),
        (["return=1,2", "algo=ppo"], [1]),
    ],
)
def test_filters_compare_and_match(grid, where, lines):
    assert sorted(grid.table(where=where)["mean"]) == lines


@pytest.mark.parametrize(
    ("where", "problem", "hint"),
    [
        ("lr", "has no =", "quotes"),
        ("<3", "no name", "lr<0.01"),
        ("algo<sac", "not a number", "= or !="),
        ("algo<3", "values are not numbers", "ppo, sac, td3"),
        ("lr<0,001", "not a number", "1e-3"),
        ("0.001<lr<0.1", "not a number", "two filters"),
        ("algo!=sca", "no run has algo=sca", "'sac'"),
        ("algoo=sac", "no parameter 'algoo'", "'algo'"),
        ("stepz<3", "no parameter or metric 'stepz'", "'steps'"),
        ("retrun>3", "no parameter or metric 'retrun'", "'return'"),
        ("lr=<0.01", "no run has", "lr<=0.01"),
        ("lr>0 algo=sac", "not a number", "-w 'lr>0' -w algo=sac"),
        ("algo=sac lr>0", "no run has", "-w algo=sac -w 'lr>0'"),
        ("lr>1", "no run has lr>1", "0.01"),
        ("return>9", "no configuration", "from 0 to 4"),
    ],
)
def test_a_wrong_filter_is_explained(grid, where, problem, hint):
    with pytest.raises(HtsweepError, match=problem) as caught:
        grid.table(where=where)
    assert hint in caught.value.hint


@pytest.mark.parametrize(
    ("where", "shown"),
    [
        (["return>3"], {"algo": "b", "lr": 2}),
        (["algo=b", "lr>1"], {"lr": 2}),
        (["algo=b*", "lr!=1"], {"algo": "b", "lr": 2}),
        (["algo=b", "lr=2"], {}),
    ],
)
def test_what_passed_a_filter_is_named(paper, where, shown):
    paper.sweep("s", {"--algo a --lr 1": [1], "--algo b --lr 1": [2], "--algo b --lr 2": [4]})
    for table in (paper.table(where=where), paper.table(where=where, runs=True)):
        assert {name: table[name][0] for name in ("algo", "lr") if name in table} == shown


def test_best_names_the_only_configuration_that_passed(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for lr in (1, 2):
        write(tmp_path / f"e/lr{lr}/log.csv", curve(lr))
    assert htsweep.best(tmp_path / "e/lr{lr}", where="lr<2")[0]["params"] == {"lr": 1}


def test_a_value_with_a_comma_is_not_also_its_parts(paper):
    paper.sweep("s", {"--net 64": [1], "--net 64,64": [2], "--net 32": [3]})
    assert [sorted(paper.table(where=f"net={text}")["mean"]) for text in ("64,64", "64,32")] == [[2], [1, 3]]


def test_a_score_selects_whole_configurations_and_only_lists_of_runs_drop_seeds(paper):
    paper.sweep("s", {"--a 1": [0, 160, 170], "--a 2": [10, 20, 200], "--a 3": [{0: 0, 50: 500, 100: 5}] * 3})
    assert rows(paper.table(where="return>100"), "seeds", "mean") == [[3, 110]]
    assert rows(paper.table(where="return>100", score="best"), "a", "seeds") == [[1, 3], [3, 3]]
    assert list(paper.table(where="return>100", runs=True)["run"]) == [1, 2, 5]
    with inside(paper.root):
        folder = {"commands": "s/c.txt", "seeds": 3, "where": "return>100"}
        assert list(htsweep.runs("s", **folder)["final"]) == [160, 170, 200]
        assert set(htsweep.curves("s", **folder)["run"]) == {0, 1, 2}


def test_folds_are_kept_together_and_a_parameter_comes_before_a_metric(paper):
    paper.sweep("s", {f"--a {a} --fold {fold}": [100 * a + 90 * fold] for a in (0, 1) for fold in (0, 1)})
    assert list(paper.table(where="return>120")["mean"]) == [145]
    assert list(paper.sweep("t", {"--return 1": [50], "--return 9": [2]}).table("t", where="return>5")["mean"]) == [2]


@pytest.mark.parametrize(("metric", "sign", "better"), [("return", 1, ">"), ("loss", -1, "<"), ("zeta", -1, "<")])
def test_diverged_seeds_do_not_flatter_a_configuration(paper, metric, sign, better):
    scores = {"--a 0": [10] * 4, "--a 1": [105] * 4, "--a 2": [120, 120, 120, NAN], "--a 3": [900, 900, NAN, NAN]}
    paper.sweep("s", {line: [sign * score for score in own] for line, own in scores.items()}, metric)
    assert rows(paper.table(where=f"{metric}{better}{100 * sign}"), "mean") == [[105 * sign]]


def test_the_groups_of_compare_take_every_kind_of_filter(paper):
    paper.sweep("s", {"--algo a --lr 1": around(10), "--algo a --lr 2": around(20), "--algo b --lr 3": around(50)})
    expected = paper.compare("lr=1", "lr=3").select_dtypes("number").values.tolist()
    for groups in (["lr < 2", "algo!=a"], ["algo=a return<15", "lr>=3"], ["return<15", "return>30"]):
        assert paper.compare(*groups).select_dtypes("number").values.tolist() == expected
    assert split_filters("a = 1 b>= 2 c != x d= e=1") == ["a=1", "b>=2", "c!=x", "d=", "e=1"]


WRITER = """
[ $2 = 3 -a $SEED = 2 ] && exit 1
printf 'step,return\\n0,0\\n1,%s\\n' $(( $2 == 1 ? 10 + 50 * SEED : 120 )) > results/log.csv
"""


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """Means of 60, 120 and 120. In the last configuration, which has no `algo`, one seed of three crashed."""
    lab = Lab(tmp_path_factory.mktemp("filters") / "project", "local")
    lab.write("w.sh", 'SEED="${@: -1}"' + WRITER)
    lab.settings("seed_args: --seed {seed}")
    lab.sweep("bash w.sh --x 1 --algo a", "bash w.sh --x 2 --algo b", "bash w.sh --x 3")
    lab.cli("submit", "s", 3, status=1)
    return lab


@pytest.fixture
def ran(finished, tmp_path):
    lab = Lab(tmp_path / "copy", "local")
    shutil.copytree(finished.root, lab.root, dirs_exist_ok=True)
    return lab


def done_runs(lab):
    return [run["run"] for run in lab.runs() if run["state"] == "done"]


def test_remove_leaves_what_is_in_doubt(ran):
    assert sorted(htsweep.table("s", where="return<100", project=ran.root)["x"]) == [1, 3]
    ran.cli("remove", "s", "-w", "algo!=c", "--yes", status=2)
    ran.cli("remove", "s", "-w", "return<100", "--yes")
    assert done_runs(ran) == [3, 4, 5, 6, 7]


def test_an_exclusion_never_takes_a_run_that_lacks_the_parameter(ran):
    ran.cli("remove", "s", "-w", "algo!=a", "--yes")
    assert done_runs(ran) == [0, 1, 2, 6, 7]


def test_scores_select_what_is_submitted_and_retried(ran):
    assert htsweep.retry("s", where="return>100", dry_run=True, project=ran.root).count == 0
    assert htsweep.retry("s", where="return>70", dry_run=True, project=ran.root).count == 1
    sent = htsweep.submit("s", 5, where="return>100", dry_run=True, project=ran.root)
    assert [(command.argv[-1], seed) for command, seed in sent.requested] == [("b", seed) for seed in range(5)]


def test_the_sources_of_a_sweep_take_filters_on_parameters(ran):
    for where, count in (("[x<3, seed!=0]", 4), ("{algo: '[bc]'}", 3)):
        ran.write("experiments/e.yaml", f"command: bash w.sh\nsources: {{sweep: s, where: {where}}}")
        assert htsweep.submit("e", dry_run=True, project=ran.root).count == count
    for where, said in (("[x]", "e.yaml:2"), ("return>1", "cannot use a score")):
        ran.write("experiments/e.yaml", f"command: bash w.sh\nsources: {{sweep: s, where: {where}}}")
        assert said in ran.said("submit", "e", status=2)


def test_a_filter_on_parameters_loads_no_numpy(ran):
    code = "import sys, htsweep.cli; sys.exit(htsweep.cli.main(['logs', 's', '-w', 'x>1']) or 'numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=ran.root, env=ran.env, capture_output=True).returncode == 0


@pytest.mark.slow
def test_a_winner_of_tuning_is_judged_by_its_fresh_seeds(local):
    local.write("w.sh", 'echo "{\\"return\\": $(( $4 < 100 ? 100 * $2 : 10 ))}" > results/score.json')
    local.settings("seed_args: --seed {seed}\ntune: {}")
    local.sweep("bash w.sh --x 1", "bash w.sh --x 2")
    local.cli("submit", "s", "--wait")
    assert set(htsweep.runs("s", where="x=2", project=local.root)["final"]) == {200, 10}
    assert list(htsweep.table("s", where="return>50", project=local.root)["mean"]) == [100]
    assert set(htsweep.table("s", where="return<50", project=local.root)["mean"]) == {200, 10}


@pytest.mark.ssh
@pytest.mark.slow
def test_filters_reach_a_host_as_typed(tmp_path):
    with laptop(tmp_path, "local") as near:
        near.write("w.sh", 'echo "{\\"return\\": $2}" > results/score.json')
        near.sweep(*(f"bash w.sh --x {x}" for x in (1, 2, 3, 4)))
        near.cli("submit", "s", 1, "-w", "x<4")
        assert near.scores("s", "-w", "return>1") == [2, 3]
        near.cli("remove", "s", "-w", "return > 1", "-w", "x!=3*", "--yes")
        assert near.scores("s") == [1, 3]
