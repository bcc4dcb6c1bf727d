"""Several metrics in one table, figure or report, and what each command does on a tie."""

import json
import re

import numpy as np
import pytest
from helpers.metric_files import ResultsFolder, inside, npy
from helpers.synthetic_sweeps import NOISE, legend, notes, rows
from matplotlib.text import Text

import htsweep
from htsweep import HtsweepError


def write_sweep(paper, name, configurations, seeds=5):
    """Write a sweep in which each configuration's metrics end at these values, plus an eighth of `NOISE` - 2."""
    runs = []
    for finals in configurations.values():
        for noise in NOISE[:seeds] if seeds > 1 else [2]:
            header = ",".join(f'"{metric}"' for metric in finals)
            last = ",".join(str(value + (noise - 2) / 8) for value in finals.values())
            runs.append({"log.csv": f"step,{header}\n0{',0.5' * len(finals)}\n100,{last}\n"})
    ResultsFolder(paper.root / name, *runs)
    paper.write(f"{name}/c.txt", "".join(f"1,1,t.py {line}\n" for line in configurations))
    paper.seeds[name] = seeds
    return paper


def scores(accuracy, f1, loss):
    return {"eval/accuracy": accuracy, "eval/f1": f1, "loss": loss}


@pytest.fixture
def models(paper):
    """a has the best accuracy, b the best f1 and c the best loss."""
    finals = {"--algo a": scores(90, 10, 5), "--algo b": scores(80, 30, 9), "--algo c": scores(70, 20, 1)}
    return write_sweep(paper, "s", finals)


@pytest.fixture
def tied(paper):
    return write_sweep(paper, "s", {"--lr 1": {"alpha": 1, "beta": 8}, "--lr 2": {"alpha": 2, "beta": 4}})


def as_json(paper, *words):
    paper.cli("table", "--format", "json", *words)
    return json.loads(paper.stdout)


def header(paper, *words):
    paper.cli("table", *words)
    return paper.stdout.split("\n\n")[1].splitlines()[0].split()


@pytest.mark.parametrize(
    ("words", "setting"),
    [
        (["-m", "accuracy,f1,loss"], ""),
        (["-m", "accuracy", "-m", "f1, loss", "-m", "eval/f1"], ""),
        (["-m", "eval/*,loss"], ""),
        ([], "metric: [accuracy, {name: f1, goal: max}, loss]"),
        ([], "metric: ['eval/*', loss]"),
        ([], "metric: accuracy,f1,loss"),
    ],
)
def test_each_spelling_gives_a_column_for_each_metric(models, words, setting):
    models.configure(setting)
    assert header(models, *words) == ["algo", "seeds", "eval/accuracy", "eval/f1", "loss"]
    first = as_json(models, *words)["rows"][0]
    assert {name: own["mean"] for name, own in first["metrics"].items()} == pytest.approx(scores(90, 10, 5))


def test_each_metric_has_the_numbers_of_its_own_table(models):
    for kind in ([], ["--runs"], ["--pivot", "algo"], ["--aggregate"], ["--group", "algo", "--normalize", "minmax"]):
        joined = as_json(models, "-m", "f1,loss", *kind)["rows"]
        for name in ("eval/f1", "loss"):
            alone = as_json(models, "-m", name, *kind)["rows"]
            labels = [{key: value for key, value in row.items() if key != "metrics"} for row in joined]
            assert [own | row["metrics"][name] for own, row in zip(labels, joined)] == alone


def test_each_metric_is_sorted_and_marked_in_its_own_direction(models):
    both = {"metric": ["f1", "loss"]}
    for column, order in (("f1", "bca"), ("loss", "cab"), ("mean", "bca"), ("loss_iqm", "cab"), ("algo", "abc")):
        assert "".join(models.table(sort=column, **both)["algo"]) == order
    assert "".join(models.table(metric="loss", sort="loss")["algo"]) == "cab"
    assert models.table(runs=True, sort="loss", **both)["loss"].is_monotonic_increasing
    pivot = models.table(pivot="algo", **both)
    assert [name for name in pivot if name.endswith("_best") and pivot[name][0]] == ["eval/f1_b_best", "loss_c_best"]
    assert models.cli("table", "-m", "f1,loss", "--pivot", "algo", "--format", "latex").count(r"\textbf") == 2
    assert "did you mean 'loss'" in models.cli("table", "-m", "f1,loss", "--sort", "los", status=2)


def test_a_goal_is_for_the_metrics_whose_direction_is_not_known(paper):
    write_sweep(paper, "s", {"--lr 1": {"accuracy": 1, "gap": 1}, "--lr 2": {"accuracy": 2, "gap": 2}})
    options = {"metric": "accuracy,gap", "goal": "min"}
    assert [paper.table(sort=name, **options)["lr"][0] for name in ("accuracy", "gap")] == [2, 1]
    assert paper.table(best_over="lr", **options)["accuracy"].tolist() == [2]


def test_an_exact_name_wins_over_splitting_and_globbing(paper):
    write_sweep(paper, "s", {"--lr 1": {"acc,none": 1, "acc": 2, "none": 3, "q*": 4, "q1": 5, "v[0]": 6, "v0": 7}})
    assert [paper.table(metric=name)["mean"][0] for name in ("acc,none", "q*", "v[0]")] == pytest.approx([1, 4, 6])
    assert header(paper, "-m", "v[0],acc,none,q?") == ["seeds", "v[0]", "acc,none", "q*", "q1"]
    assert header(paper, "-m", "*,log/acc") == ["seeds", "acc,none", "acc", "none", "q*", "q1", "v[0]", "v0"]
    assert "no metric of s matches 'x*'" in paper.cli("table", "-m", "x*", status=2)
    assert "did you mean 'none'" in paper.cli("table", "-m", "acc,nome", status=2)


def test_no_metric_loses_its_column_to_a_name_of_ours(paper):
    write_sweep(
        paper, "s", {"--gap 1": {"gap": 1, "gap_low": 2, "seeds": 3}, "--gap 2": {"gap": 1, "gap_low": 2, "seeds": 3}}
    )
    table = paper.table(metric="gap,gap_low,seeds")
    assert table.columns.is_unique and rows(table, "--gap", "gap", "gap_low", "seeds", "seeds_")[1] == [2, 1, 2, 5, 3]


def test_entries_of_a_list_are_read_in_their_own_way(tmp_path):
    folder = ResultsFolder(tmp_path, {"log.csv": "step,return\n1,2\n2,3\n", "odd.out": "gap is 7\n"})
    folder.configure(r"[return, {name: gap, file: odd.out, pattern: 'gap is (?P<value>\d+)', goal: min}]")
    assert rows(folder.runs(), "metric", "final", "return", "gap") == [["return", 3, 3, 7]]
    assert folder.runs(metric="gap")["final"][0] == 7 and list(folder.curves()) == ["return", "gap"]
    assert "gap (default) odd.out" in folder.table("--metrics")
    assert "metric[1] has no `name`" in folder.configure("[return, {goal: min}]").table(status=2)


def test_a_setting_without_a_name_serves_all_metrics(tmp_path):
    folder = ResultsFolder(tmp_path, {"odd.dat": "step,epoch,return,loss\n10,1,2,9\n20,2,3,8\n"})
    assert rows(folder.configure("{file: odd.dat}").runs(metric="return,loss"), "return", "loss") == [[3, 8]]
    folder = ResultsFolder(tmp_path / "b", {"log.csv": "step,epoch,return,loss\n10,1,2,9\n20,2,3,8\n"})
    curves = folder.configure("{step: epoch}").curves(metric=["return", "loss"])
    assert curves == {"return": ([1, 2], [2, 3]), "loss": ([1, 2], [9, 8])}


def test_a_tied_test_metric_does_not_choose_its_own_step(paper):
    write_sweep(paper, "s", {"--lr 1": {"test_acc": 1, "test_f1": 2}})
    assert "which is the main metric" in paper.cli("table", "--score", "best", status=2)
    assert rows(paper.table(score="best", select_by="test_f1"), "test_acc", "test_f1") == [[1, 2]]


def test_the_first_metric_selects_for_all(paper):
    write_sweep(paper, "s", {"--lr 1": scores(90, 10, 5), "--lr 2": scores(80, 30, 1)})
    table = paper.table(metric="accuracy,f1", best_over="lr")
    assert table["eval/f1"].tolist() == [10] and "chosen by the first metric, final eval/accuracy" in notes(table)
    assert paper.table(metric="eval/*", best_over="lr", select_by="loss")["eval/accuracy"].tolist() == [80]
    assert "--select-by eval/accuracy" in paper.cli("table", "-m", "eval/*", "--best-over", "lr", status=2)


def test_what_takes_one_metric_uses_the_main_one_and_refuses_several(models):
    published = models.write("b.csv", "method,score\nold,3\n")
    for command in (["compare"], ["table", "--baseline", published], ["table", "--normalize", published]):
        assert "takes one metric" in models.cli(*command, "-m", "f1", "-m", "loss", status=2)
    models.configure("metric: [loss, f1]")
    assert models.compare().equals(models.compare(metric="loss"))


def test_one_run_for_each_configuration_gives_plain_values(paper):
    write_sweep(paper, "s", {"--algo a": scores(90, 10, 5), "--algo b": scores(80, 30, 9)}, seeds=1)
    assert header(paper, "-m", "loss") == ["algo", "loss"] and header(paper, "-m", "loss,f1")[1:] == ["loss", "eval/f1"]
    for kind in ([], ["--pivot", "algo"], ["--aggregate"]):
        table = as_json(paper, "-m", "loss", *kind)
        assert not re.search("interval|(single|one) seed", " ".join([table["caption"], *table["notes"]]))
    assert {"seeds", "mean", "mean_low", "iqm"} <= set(paper.table(metric="loss"))
    assert list(paper.table(metric="loss,f1")) == ["algo", "seeds", "loss", "eval/f1"]


def test_a_tie_shows_all_and_stops_what_must_choose(tied):
    assert rows(tied.table(), "alpha", "beta") == [[1, 8], [2, 4]]
    assert tied.table(metrics=True)["metric"].tolist() == ["alpha (tied)", "beta (tied)"]
    assert [axes.get_title() for axes in tied.plot().axes] == ["alpha", "beta"]
    for command in (["compare"], ["table", "--best-over", "lr", "--goal", "max"]):
        assert "metric: alpha" in tied.cli(*command, status=2)
    tied.cli("table", "--sort", "mean", status=2)
    with inside(tied.root):
        frame, curves = (read("s", commands="s/c.txt", seeds=5) for read in (htsweep.runs, htsweep.curves))
    assert frame["beta"].mean() == pytest.approx(6) and "final" not in frame
    assert set(curves["metric"]) == {"alpha", "beta"}


def test_many_metrics_become_rows_and_share_their_notes(paper):
    names = [f"task_{first}{second}" for first in "abc" for second in "abcdefghij"]
    finals = {
        f"--algo {algo}": {name: base + index for index, name in enumerate(names)} for algo, base in zip("ab", (0, 50))
    }
    write_sweep(paper, "s", finals, seeds=1)
    assert header(paper) == ["algo", "a", "b"] and re.search(r"\ntask_cj +29\.0 +79\.0\n", paper.stdout)
    assert "| task_cj".replace("_", r"\_") in paper.cli("table", "--format", "markdown")
    table = as_json(paper)
    assert list(table["rows"][0]["metrics"]) == names and len(table["notes"]) < 4 and len(table["read"]) < 200


def test_sweeps_that_share_no_metric_are_not_mixed(paper):
    write_sweep(paper, "a", {"--lr 1": {"return": 5}})
    write_sweep(paper, "b", {"--lr 1": {"accuracy": 7}})
    assert paper.table()[["return", "accuracy"]].fillna(-1).values.tolist() == [[5, -1], [-1, 7]]
    assert "which is the main metric" in paper.cli("compare", status=2)
    assert len(legend(paper.plot())) == 2


def test_one_metric_under_two_names(paper):
    write_sweep(paper, "a", {"--lr 1": {"eval_return": 5}})
    write_sweep(paper, "b", {"--lr 1": {"return": 7}})
    option = paper.cli("compare", status=2).partition(" pass ")[2].split()
    assert "B is better" in paper.cli("compare", *option)
    assert rows(paper.table(metric=option[1]), "sweep", "mean") == [["a", 5], ["b", 7]]
    assert {"eval_return", "return"} < set(paper.table(metric=["eval_return", "return"]))


def test_the_advice_on_a_tie_is_only_on_the_terminal(tied):
    assert "metric: alpha" in tied.cli("table") and "metric: alpha" not in tied.stdout
    assert not any("metric:" in " ".join(text.get_text().split()) for text in tied.plot().findobj(Text))


def test_metrics_does_not_take_names(models):
    with pytest.raises(HtsweepError) as caught:
        models.table(metrics=["f1", "loss"])
    assert "metric=['f1', 'loss']" in caught.value.hint


def test_sweeps_get_no_verdict_on_a_pool_of_methods(models):
    write_sweep(models, "t", {"--algo ours": scores(85, 0, 0)})
    assert rows(models.compare(metric="accuracy"), "A", "B", "B-A")[2] == ["s a", "t ours", -5]
    assert models.compare("sweep=s", "sweep=t", metric="accuracy").attrs["notes"][0].startswith("no verdict")


def test_a_plot_has_a_row_of_panels_for_each_metric(paper):
    finals = {f"--env {env} --algo {algo}": scores(1, 2, 3) for env in "XY" for algo in "ab"}
    figure = write_sweep(paper, "s", finals).plot(metric=["f1", "loss"])
    assert [axes.get_title() for axes in figure.axes] == ["eval/f1: X", "eval/f1: Y", "loss: X", "loss: Y"]
    assert [axes.lines[0].get_ydata()[-1] for axes in figure.axes] == pytest.approx([2, 2, 3, 3])
    assert figure.axes[0].get_gridspec().get_geometry() == (2, 2) and list(legend(figure)) == ["a", "b"]


def test_a_line_has_one_colour_in_all_panels(paper):
    write_sweep(paper, "s", {f"--lr {lr}": scores(lr, -lr, 0) for lr in range(10)}, seeds=1)
    first, second = ([line.get_color() for line in axes.lines] for axes in paper.plot(metric="accuracy,f1").axes)
    assert first == second and first[:2] == ["#bbbbbb"] * 2


def test_a_report_shows_all_metrics_of_a_tie(tied, monkeypatch):
    monkeypatch.setattr("htsweep.analysis.report_contents.ReportFigure._render", lambda *_, **__: "")
    tied.cli("report", "-o", "r.html")
    page = (tied.root / "r.html").read_text()
    assert ">alpha</th>" in page and ">beta</th>" in page and "<strong>" not in page


def test_rows_are_never_called_steps(paper):
    for name, length in (("a", 21), ("b", 41)):
        ResultsFolder(paper.root / name, *({"returns.npy": npy(np.arange(length) + seed)} for seed in range(2)))
        paper.seeds[name] = 2
    for words in (
        ["--score", "at:10"],
        ["--score", "at:30"],
        ["--score", "last:10%"],
        ["--runs"],
        ["--pivot", "sweep"],
    ):
        for command in ["table"] if words[0] != "--score" else ["table", "compare"][: 1 + (words[1] != "at:30")]:
            said = paper.cli(command, *words)
            assert "step" not in said.replace('{step: "row * eval_freq"}` turns rows into steps', "")
    assert "row * eval_freq" in notes(paper.table(score="at:10")) and "row * eval_freq" in paper.plot().caption
    assert "(at row 10)" in paper.table(score="at:10").attrs["caption"] and "last_step" in paper.table(runs=True)
    with pytest.raises(HtsweepError, match="at row 99"):
        paper.table(score="at:99")


PROGRAM = """mkdir -p results
printf 'step,alpha,beta,time/seconds\\n1,0,0,1\\n2,%s,%s,77\\n' "$2" "$((9 - $2))" > results/log.csv
"""


@pytest.fixture
def launched(local):
    local.write("p.sh", PROGRAM)
    local.sweep("bash p.sh --x 1", "bash p.sh --x 2")
    local.cli("submit", "s", 1)
    return local


def test_resource_use_is_a_column_and_a_logged_name_wins(launched):
    table = htsweep.table("s", metric="seconds,usage/seconds,used_memory_gb,gpu_hours", project=launched.root)
    runs = htsweep.runs("s", project=launched.root)
    assert table["time/seconds"].tolist() == [77, 77] and table["gpu_hours"].tolist() == [0, 0]
    assert rows(table, "usage/seconds", "used_memory_gb") == rows(runs, "seconds", "used_memory_gb")
    assert "did you mean 'gpu_hours'" in launched.said("table", "s", "-m", "alpha,gpu_hour", status=2)
    assert "has no curve" in launched.said("plot", "s", "-m", "cpu_hours", status=2)


def test_unfinished_runs_have_a_latest_value_of_each_metric(local):
    local.write("p.sh", PROGRAM + "exit $(($2 - 1))")
    local.sweep("bash p.sh --x 1", "bash p.sh --x 2")
    local.cli("submit", "s", 1, status=1)
    table = htsweep.table("s", include="failed", project=local.root)
    assert table[["alpha", "unfinished", "alpha_latest", "beta_latest"]].fillna(-1).values.tolist() == [
        [1, 0, -1, -1],
        [-1, 1, 2, 7],
    ]
    assert [len(axes.lines) for axes in htsweep.plot("s", include="failed", project=local.root).axes] == [2, 2]


def test_commands_of_a_launched_sweep_on_a_tie_and_with_a_list(launched):
    assert "metric: alpha" in launched.said("best", "s", "--goal", "max", status=2)
    launched.cli("harvest", "s", "--write")
    launched.cli("db", "sync")
    launched.cli("db", "export", "-o", "runs.json")
    assert '"beta"' in (launched.root / "runs.json").read_text()
    launched.settings("metric: [{name: beta, goal: max}, alpha]\n")
    assert htsweep.best("s", project=launched.root)[0]["params"] == {"x": 1}
    assert "takes one metric" in launched.said("best", "s", "-m", "alpha", "-m", "beta", status=2)


def test_a_tie_names_the_sweeps_own_file_and_failures_are_called_so(local):
    local.write("p.sh", PROGRAM + "exit $(($2 - 1))")
    local.write("experiments/s.yaml", "command: bash p.sh\nsweep_params: {x: [1, 2]}")
    local.cli("submit", "s", 1, status=1)
    assert "in experiments/s.yaml: metric: alpha" in local.said("best", "s", status=2)
    assert "is done: 1 failed" in local.said("table", "s", "-w", "x=2", status=2)
