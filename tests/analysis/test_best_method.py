"""Which method is marked as the best, given failed runs, repeats and the metric that selects."""

import json

import numpy as np
import pytest
from helpers.metric_files import ResultsFolder
from helpers.synthetic_sweeps import around, legend, marked_lines, notes, rows

import htsweep
from htsweep import HtsweepError

NAN = "nan"


def verdict(frame):
    return frame.attrs["notes"][0]


@pytest.fixture
def diverging(paper):
    """B is the better where it survives, which is on half of its seeds."""
    return paper.sweep("s", {"--algo a": [*around(100), *around(100)], "--algo b": [*around(120), *[NAN] * 5]})


def test_a_method_that_often_diverges_wins_nowhere(diverging):
    assert verdict(diverging.compare()).startswith("no verdict: 5 of 10 runs of B survived")
    assert rows(diverging.table(pivot="algo"), "b", "a_best", "b_best") == [[120, True, False]]
    aggregates = diverging.table(aggregate=True)
    assert aggregates["mean"].tolist() == [100, 109] and not aggregates.filter(like="_best").iloc[1].any()
    assert diverging.table(sort="mean")["algo"].tolist() == ["a", "b"]
    assert diverging.table(best_over="algo")["mean"].tolist() == [100]


@pytest.mark.parametrize("kind", ["csv", "json", "markdown", "latex"])
@pytest.mark.parametrize("words", [("table",), ("table", "--pivot", "algo"), ("table", "--aggregate"), ("compare",)])
def test_the_cell_says_how_many_survived(diverging, words, kind):
    diverging.cli(*words, "--format", kind)
    body = json.dumps(json.loads(diverging.stdout)["rows"]) if kind == "json" else diverging.stdout
    assert "5 of 10" in body and (kind != "latex" or r"\textbf{12" not in body)


def test_the_legend_says_how_many_survived(diverging):
    for kind in ("curves", "efficiency", "profile"):
        assert list(legend(diverging.plot(kind=kind))) == ["a", "b (5 of 10)"]
    assert [one.get_text() for one in diverging.plot(kind="aggregate").axes[0].get_yticklabels()][1] == "b (5 of 10)"
    assert [text.get_text() for text in diverging.plot(x="algo").axes[0].texts] == ["5 of 10"]


def test_a_task_on_which_every_run_fails_stays_in(paper):
    paper.sweep("a", {"--env X": around(10), "--env Y": around(10)})
    paper.sweep("b", {"--env X": around(11), "--env Y": [NAN] * 5})
    assert paper.table(aggregate=True)["mean"].tolist() == [10, 9.5]
    assert " - (0 of 5) " in paper.cli("table", "--pivot", "sweep")
    assert paper.compare()["seeds"].tolist() == ["5/5", "5/5", "10/10"]


def test_a_failed_run_has_the_worst_score_of_methods_that_are_not_compared_too(paper):
    paper.sweep("s", {"--algo a": around(100), "--algo b": [120, 121, 119, 120, NAN], "--algo c": around(-498)})
    assert paper.compare("algo=a", "algo=b")["B-A"].tolist() == pytest.approx([-104])


@pytest.mark.parametrize(("metric", "sign"), [("return", 1), ("loss", -1)])
@pytest.mark.parametrize("options", [{}, {"smooth": 3}, {"xlim": (7, 9)}, {"kind": "efficiency", "center": "mean"}])
def test_no_line_improves_because_runs_died(paper, metric, sign, options):
    runs = [
        {step: NAN if level < 50 and step > 4 else sign * level for step in range(10)}
        for level in (0, 1, 2, 100, 101, 102)
    ]
    line = paper.sweep("s", {"--a 1": runs}, metric).plot(**options).axes[0].lines[0]
    assert line.get_ydata() == pytest.approx(sign * 51)


def test_a_run_that_dies_at_the_top_does_not_hold_its_line_there(paper):
    paper.sweep("s", {"--algo a": [10, 11], "--algo b": [{0: 0, 50: 90, 100: NAN}, {0: 0, 50: 90, 100: 90}]})
    assert paper.plot().axes[0].lines[1].get_ydata().tolist() == [0, 90, 50]


def write_sweep(tmp_path, lines, seeds, files):
    """Write a sweep. `files` returns a run's files, given its line number and its seed."""
    found = ResultsFolder(tmp_path / "s", *(files(line, seed) for line in range(len(lines)) for seed in range(seeds)))
    (found.folder / "c.txt").write_text("".join(f"1,1,t.py {line}\n" for line in lines))
    found.options["seeds"] = seeds
    return found


def call(function, sweep, *words, **options):
    return function(str(sweep.folder), *words, **sweep.options, **options)


def test_copies_of_one_run_get_no_interval_and_no_verdict(tmp_path):
    def files(line, seed):
        header = "step,return,seed,elapsed_time,fps"
        return {"log.csv": f"{header}\n1,0,{seed},{seed / 7},{seed}\n2,{line + 1},{seed},{seed},9\n"}

    sweep = write_sweep(tmp_path, ["--algo a", "--algo b"], 5, files)
    table, compared, pivot = (
        call(htsweep.table, sweep),
        call(htsweep.compare, sweep),
        call(htsweep.table, sweep, pivot="algo"),
    )
    assert rows(table, "seeds", "mean") == [[5, 1], [5, 2]] and "the seed had no effect" in notes(table)
    for frame in (table, compared, pivot):
        assert frame.filter(like="_low").isna().all(axis=None)
    assert verdict(compared).startswith("no verdict: the seed had no effect")
    assert not pivot.filter(like="_best").any(axis=None) and not call(htsweep.plot, sweep).axes[0].collections


def test_ties_are_real_repeats(tmp_path):
    sweep = write_sweep(
        tmp_path, ["--algo a", "--algo b"], 5, lambda line, seed: {"log.csv": f"step,success,loss\n1,{line},{seed}\n"}
    )
    assert rows(call(htsweep.table, sweep), "seeds", "mean_low", "mean_high") == [[5, 0, 0], [5, 1, 1]]
    compared = call(htsweep.compare, sweep)
    assert verdict(compared).startswith("B is better") and compared["P(B better)_low"][0] < 0.6


def test_a_deterministic_baseline_can_be_beaten(paper):
    assert verdict(paper.sweep("s", {"--algo a": [1] * 5, "--algo b": around(9)}).compare()).startswith("B is better")


def test_hyperparameters_are_not_seeds(paper):
    paper.sweep("a", {f"--lr {lr}": [lr] for lr in range(5)}).sweep("b", {f"--wd {wd}": [50 + wd] for wd in range(5)})
    assert verdict(paper.compare()).startswith("too few seeds")
    for table in (paper.compare(), paper.table(aggregate=True, group="sweep"), paper.table(group="sweep")):
        assert table.filter(like="_low").isna().all(axis=None) and not table.filter(like="_best").any(axis=None)


FOLDS = [0.5, 0.9, 0.6, 0.8, 0.7]


def folded(paper, name="fold"):
    gains = {"a": [0] * 5, "b": [0.02, 0.021, 0.019, 0.02, 0.02]}
    lines = {
        f"--algo {algo} --{name} {fold} --out-dir o/{algo}{fold}": [
            level + gains[algo][fold] + noise for noise in (-0.01, 0.01)
        ]
        for algo in gains
        for fold, level in enumerate(FOLDS)
    }
    return paper.sweep("s", lines)


@pytest.mark.parametrize(("name", "setting"), [("fold", ""), ("data_seed", ""), ("subject", "repeats: [subject]")])
def test_folds_are_the_sample_and_pair_the_runs(paper, name, setting):
    folded(paper, name).configure(setting)
    table, compared = paper.table(), paper.compare()
    assert table["algo"].tolist() == ["a", "b"] and table["mean"].tolist() == pytest.approx([0.7, 0.72])
    assert table["mean_high"][0] == pytest.approx(0.7 + 2.776 * np.std(FOLDS, ddof=1) / 5**0.5, abs=1e-4)
    assert verdict(compared).startswith("B is better") and f"paired by {name}" in notes(compared)
    assert rows(paper.table(pivot="algo"), "a_best", "b_best") == [[False, True]]
    assert paper.table(aggregate=True)["mean_best"].tolist() == [False, True]
    assert paper.table(runs=True)[name].tolist()[:4] == [0, 0, 1, 1] and len(paper.table(where=f"{name}=1")) == 2
    assert [y[-1] for _, y in marked_lines(paper.plot().axes[0])] == pytest.approx([0.7, 0.72])


def test_a_fold_can_be_made_a_choice_and_a_count_of_seeds_is_one(paper):
    folded(paper).configure("repeats: []")
    assert len(paper.table()) == 10
    paper.configure("")
    assert len(paper.sweep("t", {f"--num-seed {n}": around(n) for n in (1, 2)}).table("t")) == 2


def test_no_configuration_gains_by_lacking_the_hardest_fold(paper):
    lines = {f"--lr {lr} --fold {fold}": [level + lr / 100] for lr in (1, 2) for fold, level in enumerate(FOLDS)}
    assert "(lr=2)" in notes(paper.sweep("s", lines | {"--lr 1 --fold 0": [None]}).table(best_over="lr"))
    table = paper.table(sort="mean")
    assert table["lr"].tolist() == [2, 1] and "lr=1: fewer values of fold" in notes(table)


def test_folds_that_the_program_ignores_are_no_sample(paper):
    row = paper.sweep("s", {f"--fold {fold}": [1, 2, 3] for fold in range(5)}).table().iloc[0]
    assert row["mean_high"] == pytest.approx(2 + 4.303 / 3**0.5, abs=1e-3)


def test_runs_of_different_lengths_need_a_score(paper):
    curves = {
        f"--algo {algo}": [{step: slope * step + seed for step in range(0, end + 1, 100)} for seed in range(5)]
        for algo, slope, end in (("a", 1, 1000), ("b", 2, 300))
    }
    paper.sweep("s", curves)
    assert verdict(paper.compare()).startswith("no verdict") and "--score at:300" in verdict(paper.compare())
    assert not paper.table(pivot="algo").filter(like="_best").any(axis=None)
    assert [verdict(paper.compare(score=one))[:11] for one in ("final", "at:300")] == ["A is better", "B is better"]


def test_a_switch_that_changes_nothing_is_refused(paper):
    paper.sweep("s", {"--anneal-lr": around(100), " ": around(100)})
    for command in ("table", "compare", "plot"):
        assert "false_flag: --no-{name}" in paper.cli(command, status=2)
    assert len(paper.table(runs=True)) == 10
    paper.configure('false_flag: {anneal_lr: ""}')
    assert len(paper.table()) == 2
    paper.configure("")
    paper.sweep("s", {"--anneal-lr": around(100), " ": around(100), "--no-anneal-lr": around(50)})
    assert rows(paper.table().fillna("-"), "anneal-lr", "mean") == [[False, 50], [True, 100], ["-", 100]]


def test_a_switch_that_matters_for_some_methods_is_accepted(paper):
    scores = {"--algo a --double": 1, "--algo a": 1, "--algo b --double": 9, "--algo b": 5}
    assert len(paper.sweep("s", {line: around(score) for line, score in scores.items()}).table()) == 4


@pytest.fixture
def supervised(tmp_path):
    """For each algo, validation prefers lr=1 at epoch 2, where the test score is 0.80. The test set prefers others."""

    def files(line, seed):
        points = [(0.5, 0.7), (0.2, 0.8), (0.4, 0.88)] if line % 2 == 0 else [(0.6, 0.9), (0.5, 0.95), (0.7, 0.99)]
        log = "".join(
            f"{epoch},{loss + seed / 1e3},{acc + (seed - 2) / 1e3 - line // 2 / 10}\n"
            for epoch, (loss, acc) in enumerate(points, 1)
        )
        return {"log.csv": "epoch,val_loss,test_acc\n" + log}

    return write_sweep(tmp_path, [f"--algo {algo} --lr {lr}" for algo in "ab" for lr in (1, 2)], 5, files)


@pytest.mark.parametrize(
    ("options", "means"),
    [
        ({}, [0.88, 0.78]),
        ({"score": "best"}, [0.8, 0.7]),
        ({"metric": "test_acc"}, [0.99, 0.89]),
        ({"metric": "test_acc", "select_by": "val_loss", "score": "best"}, [0.8, 0.7]),
        ({"select_by": "test_acc", "score": "best"}, [0.99, 0.89]),
    ],
)
def test_the_test_set_chooses_only_if_it_is_named(supervised, options, means):
    assert call(htsweep.table, supervised, best_over="lr", **options)["mean"].tolist() == pytest.approx(means)


def test_select_by_picks_where_configurations_would_be_pooled(supervised):
    (supervised.folder / "htsweep.yaml").write_text("metric: test_acc\nselect_by: val_loss\n")
    assert len(call(htsweep.table, supervised)) == 4
    assert call(htsweep.table, supervised, group="algo")["mean"].tolist() == pytest.approx([0.88, 0.78])
    compared = call(htsweep.compare, supervised, "algo=a", "algo=b", score="best")
    assert rows(compared, "A", "B") == [pytest.approx([0.8, 0.7])] and "chosen by best val_loss" in notes(compared)
    assert [y[-1] for _, y in marked_lines(call(htsweep.plot, supervised, line="algo").axes[0])] == pytest.approx(
        [0.88, 0.78]
    )
    assert supervised.runs()["best"][2] == pytest.approx(0.8)


@pytest.mark.parametrize("options", [{"score": "best"}, {"best_over": "lr"}])
@pytest.mark.parametrize(("file", "column"), [("log.csv", "test/acc"), ("test_results.csv", "acc")])
def test_without_a_validation_metric_the_user_is_asked(tmp_path, file, column, options):
    sweep = write_sweep(
        tmp_path, ["--lr 1", "--lr 2"], 2, lambda line, seed: {file: f"epoch,{column}\n1,{seed}\n2,{line}\n"}
    )
    with pytest.raises(HtsweepError, match="is a test metric"):
        call(htsweep.table, sweep, **options)
    assert len(call(htsweep.table, sweep)) == 2 and len(call(htsweep.table, sweep, metric=column, **options))


def test_a_folder_called_test_is_no_test_set(tmp_path):
    sweep = write_sweep(
        tmp_path, ["--lr 1", "--lr 2"], 1, lambda line, _: {"runs/test/log.csv": f"step,return\n1,{line}\n"}
    )
    assert call(htsweep.table, sweep, best_over="lr")["mean"].tolist() == [1]


def test_a_goal_goes_to_the_metric_that_needs_it(tmp_path):
    sweep = write_sweep(
        tmp_path, ["--lr 1", "--lr 2"], 1, lambda line, _: {"log.csv": f"step,acc,distance\n1,{line},{line}\n"}
    )
    options = {"metric": "acc", "select_by": "distance", "best_over": "lr"}
    with pytest.raises(HtsweepError, match="higher or a lower distance"):
        call(htsweep.table, sweep, **options)
    table = call(htsweep.table, sweep, goal="min", **options)
    assert table["mean"].tolist() == [0] and table.attrs["read"].endswith("higher is better")


def test_an_ordinary_sweep_gets_no_note(paper):
    paper.sweep("s", {"--algo a": around(1), "--algo b": around(9)})
    assert notes(paper.table()) == "" and len(paper.compare().attrs["notes"]) == 1


def test_p_values_are_corrected_for_the_number_of_tasks(paper):
    """On two of twenty tasks, each method leads by as much as would count on a task alone."""
    gains = [2.6, -2.6, *[0] * 18]
    paper.sweep("a", {f"--env e{n}": around(0) for n in range(20)})
    paper.sweep("b", {f"--env e{n}": around(gain) for n, gain in enumerate(gains)})
    assert "cannot tell" in verdict(paper.compare()) and verdict(paper.compare(where="env=e0")).startswith(
        "B is better"
    )
    assert paper.table(pivot="sweep").filter(like="_best").all(axis=None)


def test_missing_folds_of_poor_configurations_do_not_decide_between_the_good_ones(paper):
    scores = {1: [0.9, 0.9, 0.9, 0.9, 0.7], 2: [0.6, 0.6, 0.6, 0.6, 0.72]}
    scores |= {3 + lost: [None if fold == lost else 0.1 + fold / 100 for fold in range(5)] for lost in range(4)}
    paper.sweep("s", {f"--lr {lr} --fold {fold}": [one] for lr in scores for fold, one in enumerate(scores[lr])})
    assert "(lr=1)" in notes(paper.table(best_over="lr")) and paper.table(sort="mean")["lr"].tolist()[:2] == [1, 2]


def test_no_line_improves_when_runs_exit_after_their_nan(paper):
    runs = [{0: level, 1: level, 2: NAN} for level in (0, 1, 2)] + [dict.fromkeys(range(9), 100 + n) for n in range(3)]
    assert paper.sweep("s", {"--a 1": runs}).plot().axes[0].lines[0].get_ydata() == pytest.approx(51)


@pytest.mark.parametrize("options", [{}, {"normalize": "minmax"}])
def test_selecting_a_configuration_does_not_reduce_the_failure_penalty(paper, options):
    good = {"a": [*around(100), *around(100)], "b": [*around(120), 120, 120, NAN, NAN, NAN]}
    paper.sweep(
        "s", {f"--algo {algo} --lr {lr}": good[algo] if lr == 1 else around(0) * 2 for algo in good for lr in (1, 2)}
    )
    assert paper.compare(best_over="lr", **options)["B-A"][0] < 0


def test_a_single_seed_never_takes_the_mark_from_others(paper):
    table = paper.sweep("s", {"--algo a": around(100), "--algo b": [180], "--algo c": [20]}).table(pivot="algo")
    assert rows(table, "a_best", "b_best", "c_best") == [[True, True, False]]


def test_notes_on_seeds_are_true(paper):
    paper.sweep("s", {"--algo a": around(1), "--algo b --mask-seed 2": around(9), "--algo c": [NAN] * 5})
    assert "is a repeat" not in notes(paper.table()) and "no effect" not in notes(paper.table())


def test_a_note_says_what_the_best_score_hides(diverging, tmp_path):
    assert "5 runs diverged after the step that is scored" in notes(diverging.table(score="best"))
    (tmp_path / "t").mkdir()
    sweep = write_sweep(tmp_path / "t", ["--lr 1"], 2, lambda _, seed: {"log.csv": f"epoch,test_acc\n1,{seed}\n2,0\n"})
    assert "optimistic" in notes(call(htsweep.table, sweep, metric="test_acc", score="best"))
