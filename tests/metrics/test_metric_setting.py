"""The `metric` setting applies to every command, and anything that is guessed is shown."""

import json
import shutil

import pytest
from helpers.metric_files import ResultsFolder

import htsweep
from htsweep.worker.metrics.name_heuristics import guess_direction

PROGRESS = "Epoch\tAverageEpRet\tTotalEnvInteracts\tClock\n0\t7\t4000\t1.5\n1\t3\t8000\t2.5\n"
FILES = {
    "exp_s{seed}/progress.txt": PROGRESS,
    "old/copy.txt": PROGRESS.replace("3", "9"),
    "eval.csv": "step,return\n1,50\n",
}


@pytest.fixture
def sweep(tmp_path):
    return ResultsFolder(tmp_path, FILES, FILES)


def test_the_setting_ends_the_guessing(sweep):
    assert "read: return in eval.csv, over step; higher is better" in sweep.table()
    sweep.configure('{name: AverageEpRet, file: "**/progress.txt", step: Epoch, goal: min}')
    assert sweep.default() == ([0, 1], [7, 3]) and list(sweep.runs()["best"]) == [3, 3]
    assert "read: AverageEpRet in exp_*/progress.txt, over Epoch; lower is better" in sweep.table()
    assert sweep.notes() == []


def test_flags_outrank_the_setting_and_another_metric_is_free_of_it(sweep):
    sweep.configure("{name: AverageEpRet, file: results/exp*/progress.txt, step: Epoch, goal: min}")
    assert sweep.default(step="clock") == ([1.5, 2.5], [7, 3]) and sweep.runs(goal="max")["best"][0] == 7
    assert "read: return in eval.csv, over step; higher is better" in sweep.table("-m", "return")
    assert "over its rows" in sweep.table("--step", "row")


def test_a_setting_holds_for_its_metric_by_any_name_and_for_no_other(tmp_path):
    files = {"a.csv": "step,epoch,return,eval/return\n10,1,1,5\n20,2,2,6\n", "out.txt": "got 8\n"}
    sweep = ResultsFolder(tmp_path, files).configure("{name: eval/return, step: epoch, goal: min}")
    assert "over epoch; lower is" in sweep.table("-m", "Eval/Return") and "step; higher is" in sweep.table(
        "-m", "return"
    )
    sweep.configure("{name: return, file: out.txt, pattern: 'got (?P<value>.)'}")
    assert [sweep.runs(metric=name)["final"][0] for name in ("return", "eval/return")] == [8, 6]
    assert "higher is" in sweep.configure("{goal: min}").table("-m", "return")


def test_a_typo_in_the_setting_is_named_and_metrics_can_still_be_listed(sweep):
    said = sweep.configure("retrun").table("--metrics")
    assert "there is no metric 'retrun'" in said and "eval.csv" in said
    (sweep.folder / "htsweep.yaml").write_text("metrics: return\n")
    assert "htsweep.yaml:1: metrics is not a known key; did you mean 'metric'?" in sweep.table()


def test_a_named_file_is_read_whatever_it_is_called(tmp_path):
    sweep = ResultsFolder(tmp_path, {"wandb/summary.json": '{"acc": 3}', "out.dat": "step acc\n1 4\n"})
    assert [sweep.configure(f"{{file: {file}}}").runs()["final"][0] for file in ("wandb/*.json", "out.dat")] == [3, 4]


def test_a_tag_is_the_step_only_if_the_user_says_so(tmp_path):
    points = [(1, "reward", 5), (1, "global_step", 500), (2, "global_step", 900), (2, "reward", 6)]
    sweep = ResultsFolder(tmp_path, {"events.out.tfevents.1.h": {"tensorboard": points}})
    assert sweep.default() == ([1, 2], [5, 6]) and sweep.default(step="global_step") == ([500, 900], [5, 6])


@pytest.mark.parametrize(
    ("setting", "said"),
    [
        ("AverageEpRat", "htsweep.yaml:1: there is no metric 'AverageEpRat'"),
        ("AverageEpRet", "there are several metrics 'AverageEpRet' hint: choose from: "),
        ("{name: return, file: evals.csv}", "in a file like 'evals.csv' hint: did you mean 'eval.csv'?"),
        (
            "{name: return, step: stp}",
            "has no column 'stp' that rises like a step, beside return hint: did you mean 'step'",
        ),
        ("{name: return, gaol: max}", "metric.gaol is not a known key hint: did you mean 'goal'"),
        ("{name: return, goal: up}", "metric.goal cannot be 'up'"),
        ("[a, b]", "there is no metric 'a'"),
        ("{name: a, pattern: '('}", "metric.pattern is not a regular expression"),
        ("{name: a, pattern: 'a=(.*)'}", "must have the group (?P<value>...)"),
        ("{pattern: '(?P<value>.*)'}", "has a `pattern` but no `name`"),
        ("{name: a, pattern: 'a=(?P<value>.*)'}", "the pattern finds no number"),
        (
            "{name: a, file: eval.csv, pattern: '^(?P<value>s...)'}",
            "the pattern's value is 'step', which is not a number",
        ),
    ],
)
def test_a_setting_that_fits_nothing_is_an_error(sweep, setting, said):
    assert said in sweep.configure(setting).table(status=2)


def test_every_output_says_what_it_read(sweep):
    line = "read: return in eval.csv, over step; higher is better"
    for kind in ("csv", "json", "markdown", "latex"):
        assert line in sweep.table("--format", kind)
    assert line in sweep.table("--runs") and line in sweep.cli("plot")


def test_the_list_of_metrics_shows_how_each_is_read(tmp_path):
    sweep = ResultsFolder(
        tmp_path, {"a{seed}.csv": "epoch,loss,zeta\n1,4,1\n2,nan,2\n"}, {"a{seed}.csv": "epoch,loss\n1,9\n"}
    )
    assert [list(row.values()) for row in json.loads(sweep.cli("table", "--metrics", "--format", "json"))["rows"]] == [
        ["loss (default)", "*.csv", "loss", "epoch", "lower", 2, 4, 9],
        ["zeta", "a0.csv", "zeta", "epoch", "higher (assumed)", 1, 1, 2],
    ]


def test_a_folder_of_plain_tarballs_is_opened_once_for_each_way_of_reading(sweep, monkeypatch):
    stated = ("-m", "exp/progress/AverageEpRet", "--step", "Epoch")
    first = [sweep.table(), sweep.table(*stated)]
    monkeypatch.delattr("tarfile.open")
    assert [sweep.table(), sweep.table(*stated)] == first


@pytest.mark.parametrize(
    ("names", "lower", "sure"),
    [
        ("val_loss Loss/train valloss fid FID_score test/rmse neg_log_likelihood top1_error eval_wer", True, True),
        ("trainer/QF1_Loss qf1_loss", True, True),
        ("AverageEpRet ep_rew_mean val_acc mIoU eval_f1 metrics/mAP50 score neg_mean_squared_error", False, True),
        ("zeta entropy reward_std steps_to_success survival_time loss/entropy grad_offset_map", False, False),
        ("reward_loss win_loss_ratio", True, False),
    ],
)
def test_the_direction_is_guessed_from_the_name(names, lower, sure):
    assert {name: guess_direction(name) for name in names.split()} == dict.fromkeys(names.split(), (lower, sure))


PRINTER = """
import os, sys
gain, seed = int(sys.argv[2].rpartition(":")[2]), int(os.environ["HTSWEEP_SEED"])
for step in (100, 200):
    print(f"step={step} return={gain * step + seed}, eta 3s")
    print(f"INFO cost: {seed - gain}", file=sys.stderr)
open("results/log.csv", "w").write(f"step,zeta,return\\n1,{100 * gain + seed},-1\\n")
"""
PATTERN = r"""metric: {name: return, pattern: 'step=(?P<step>\d+) return=(?P<value>\S+)'}"""


@pytest.fixture(scope="module")
def printed(tmp_path_factory):
    from conftest import Lab

    lab = Lab(tmp_path_factory.mktemp("printed") / "project", "local")
    lab.write("p.py", PRINTER)
    lab.write("experiments/s.yaml", "command: python p.py\nsweep_params: {hyperparams: ['gain:1', 'gain:2']}\n")
    lab.cli("submit", "s", 5)
    return lab


@pytest.fixture
def ran(printed, local):
    shutil.copytree(printed.root, local.root, dirs_exist_ok=True, symlinks=True)
    return local


def append(lab, name, line):
    lab.write(name, (lab.root / name).read_text() + line + "\n")


@pytest.mark.slow
def test_a_pattern_that_is_added_afterwards_reads_what_was_printed(ran):
    ran.settings(PATTERN)
    assert ran.scores("s", "-w", "gain=2") == [400, 401, 402, 403, 404]
    assert "read: return in stdout, over step; higher is better" in ran.said("compare", "s")
    assert "A: gain=1, B: gain=2" in ran.said("compare", "s") and "B is better" in ran.stdout
    ran.cli("db", "sync")
    assert ran.cli("db", "summary").split()[-6:] == ["return", "5", "0", "402", "400", "404"]
    ran.cli("report", "s", "-o", "r.html")
    assert "read: return in stdout" in (ran.root / "r.html").read_text()
    ran.cli("submit", "s", 5)
    assert len(ran.batches()) == 1


@pytest.mark.slow
def test_a_sweeps_own_setting_takes_nothing_from_the_projects(ran):
    ran.settings("metric: {name: return, file: log.csv, goal: max}")
    append(ran, "experiments/s.yaml", r"metric: {name: cost, pattern: 'cost: (?P<value>\S+)'}")
    assert "read: cost in stderr, over its rows; lower is better" in ran.said("table", "s")
    assert htsweep.runs("s", project=ran.root)["final"][0] == -1


@pytest.mark.slow
def test_a_name_that_shows_no_direction_gets_no_verdict_until_the_user_gives_one(ran):
    said = ran.said("compare", "s", "-m", "zeta")
    assert "no verdict without --goal" in said and "B is better" not in said
    assert "higher zeta is assumed to be better; pass --goal" in ran.said("table", "s", "-m", "zeta")
    assert "A is better" in ran.said("compare", "s", "-m", "zeta", "--goal", "min")
    ran.settings("metric: {name: zeta, goal: max}")
    assert "B is better" in ran.said("compare", "s") and "assumed" not in ran.stdout


@pytest.mark.slow
def test_two_sweeps_are_each_read_by_their_own_setting(ran):
    shutil.copytree(ran.results(), ran.results("t"))
    for manifest in ran.results("t").glob("records/*/manifest.json"):
        manifest.write_text(manifest.read_text().replace("experiments/s.yaml", "experiments/t.yaml"))
    shutil.copy(ran.root / "experiments/s.yaml", ran.root / "experiments/t.yaml")
    append(ran, "experiments/t.yaml", PATTERN)
    assert "cannot tell" in ran.said("compare", "s", "t") and "in stdout" in ran.stdout
    append(ran, "experiments/s.yaml", "metric: {name: zeta, goal: max}")
    assert "B is better" in ran.said("compare", "s", "t") and "final zeta or return" in ran.stdout


@pytest.mark.slow
def test_an_error_in_another_setting_hides_no_result_and_a_missing_metric_stops_no_index(ran):
    ran.settings("timeout: soon\nmetric: zeta")
    assert ran.scores()[0] == 100
    ran.settings("metric: nothing")
    assert "s has no scores" in ran.said("db", "sync") and "10 added" in ran.stdout


@pytest.mark.slow
def test_an_option_of_submit_sets_the_metric_unless_the_sweep_has_such_a_parameter(ran):
    ran.cli("submit", "s", 6, "-s", "metric=zeta")
    ran.cli("submit", "s", 7)
    assert ran.scores()[0] == 100
    assert "retry cannot change metric" in ran.said("retry", "s", "-s", "metric=zeta", status=2)
    ran.write("experiments/m.yaml", "command: python p.py --gain 1\nbase_params: {metric: l2}\n")
    said = ran.said("submit", "m", "-s", "metric=cosine", status=2)
    assert "-s base_params.metric=cosine" in said and "-s settings.metric=cosine" in said
    ran.cli("submit", "m", "-s", "base_params.metric=cosine")
    assert ran.runs("m")[0]["params"]["metric"] == "cosine" and ran.scores("m") == [-1]
    ran.cli("submit", "m", "-s", "name=n", "-s", "settings.metric=zeta")
    assert ran.runs("n")[0]["params"]["metric"] == "l2" and ran.scores("n") == [100]


def test_what_was_printed_on_both_sides_of_a_checkpoint_is_one_curve(lab):
    lab.write("p.sh", "[ -e saved ] || { touch saved; echo step=1 return=5; exit 85; }; echo step=2 return=7")
    lab.sweep("bash p.sh")
    lab.settings(PATTERN)
    lab.cli("submit", "s", "--wait")
    assert htsweep.curves("s", project=lab.root)[["step", "value"]].values.tolist() == [[1, 5], [2, 7]]


def test_a_plot_of_one_value_a_run_says_that_it_has_no_curves(tmp_path):
    sweep = ResultsFolder(tmp_path, {"a.json": '{"accuracy": 0.5}'}, {"a.json": '{"accuracy": 0.6}'})
    assert "each run has only one value" in sweep.cli("plot", "-o", tmp_path / "a.png")
