"""Tables and comparisons of several sweeps, and how their methods and tasks are found."""

import pytest
from helpers.synthetic_sweeps import around, notes, rows

from htsweep import HtsweepError


@pytest.fixture
def three(paper):
    """b is best on X; on Y, a and b cannot be told apart. Each method has its own rate for each task."""
    for name, x, y in (("b", 30, 101), ("a", 10, 100), ("c", 20, 50)):
        paper.sweep(name, {f"--env X --lr {x}": around(x), f"--env Y --lr {y}": around(y)})
    return paper


def test_sweep_is_a_parameter_and_sweeps_keep_their_order(three):
    assert rows(three.table(where="env=X"), "sweep", "mean") == [["b", 30], ["a", 10], ["c", 20]]
    assert rows(three.table(where="sweep=a,c", group="sweep"), "sweep", "mean") == [["a", 55], ["c", 35]]


def test_a_pivot_marks_the_best_of_each_task_and_its_equals(three):
    table = three.table(pivot="sweep")
    assert rows(table, "env", "b", "a", "c") == [["X", 30, 10, 20], ["Y", 101, 100, 50]]
    assert rows(table, "b_best", "a_best", "c_best") == [[True, False, False], [True, True, False]]
    turned = three.table(pivot="env", goal="min", sort="Y")
    assert rows(turned, "sweep", "X_best", "Y_best") == [["c", False, True], ["a", True, False], ["b", False, False]]
    assert "| X | **30.0 [" in three.cli("table", "--pivot", "sweep", "--format", "markdown")
    assert "X *30.0 [" in three.cli("table", "--pivot", "sweep") and "mean of 5 seeds" in table.attrs["caption"]


def test_rivals_have_the_same_decimals(paper):
    paper.sweep("s", {"--algo a": [800, 900, 850], "--algo b": [1, 2, 3], "--algo c": [400, 600, 500]})
    assert "*850 [726, 974] 2 [0, 4] 500 [252, 748]" in paper.cli("table", "--pivot", "algo")


def test_aggregates_on_a_scale_from_a_file(three):
    ends = three.write("ends.csv", "task,low,high\nX,0,20\nY,0,200\n")
    table = three.table(aggregate=True, normalize=ends)
    assert rows(table, "sweep", "runs", "mean_best") == [["b", 10, True], ["a", 10, False], ["c", 10, False]]
    assert table["mean"].tolist() == pytest.approx([1.0025, 0.5, 0.625])
    assert table["optimality_gap"].tolist() == pytest.approx([0.2475, 0.5, 0.39]) and table["optimality_gap_best"][0]
    assert "normalised by ends.csv" in notes(table) and "not normalised" in notes(three.table(aggregate=True))


@pytest.mark.parametrize(("metric", "scores"), [("return", [0.25, 0.75]), ("loss", [0.75, 0.25])])
def test_on_a_scale_higher_is_always_better(paper, metric, scores):
    paper.sweep("s", {"--algo a --env X": [0, 5], "--algo b --env X": [5, 10]}, metric)
    for scale in ("minmax", paper.write("ends.csv", "task,low,high\nX,0,10")):
        assert paper.table(aggregate=True, normalize=scale)["mean"].tolist() == scores
        assert "optimality_gap" in paper.table(aggregate=True, normalize=scale)
    assert "optimality_gap" not in paper.table(aggregate=True)


def test_aggregates_use_the_tasks_that_every_method_has(paper):
    paper.sweep("a", {"--env X": around(10), "--env Y": around(1000)}).sweep(
        "b", {"--env X": around(20), "--env Y": [None]}
    )
    table = paper.table(aggregate=True)
    assert rows(table, "mean", "runs") == [[10, 5], [20, 5]] and "for all methods: Y (no score of b)" in notes(table)
    with pytest.raises(HtsweepError, match="no task has a score of every method"):
        paper.sweep("c", {"--env Z": around(1)}).table(aggregate=True)


def test_programs_may_spell_their_flags_differently(paper):
    paper.sweep("a", {"--env X --batch_size 1": [1]}).sweep("b", {"--env-id X --batch-size 2": [2]})
    assert rows(paper.table(), "sweep", "batch_size", "mean") == [["a", 1, 1], ["b", 2, 2]]
    assert rows(paper.table(aggregate=True), "sweep", "mean") == [["a", 1], ["b", 2]]


def test_a_filter_leaves_alone_a_sweep_without_that_parameter(paper, caplog):
    paper.sweep("a", {"--lr 1": [1], "--lr 2": [2]}).sweep("b", {"--k 1": [3]}).sweep("c", {"--lr 3": [4]})
    assert (
        rows(paper.table(where="lr=2"), "sweep", "mean") == [["a", 2], ["b", 3]]
        and "no run of c has lr=2" in caplog.text
    )


def test_a_task_that_no_sweep_has_is_named_with_the_nearest(paper):
    paper.sweep("a", {"--env Hopper": [1]}).sweep("b", {"--k 1": [1]})
    assert "did you mean 'Hopper'" in paper.cli("table", "-w", "env=Hoper", status=2)


def test_comparing_a_short_run_with_a_long_one_gets_a_note(paper):
    paper.sweep("a", {"--env X": [{0: 0, 100: 10, 200: 40}]}).sweep("b", {"--env X": [{0: 0, 50: 15, 100: 20}]})
    assert "shorter runs are compared with longer ones, such as 100 and 200 steps" in notes(paper.table())
    even, late = paper.table(score="at:100"), paper.table(score="at:150")
    assert even["mean"].tolist() == [10, 20] and "shorter" not in notes(even)
    assert rows(late, "seeds") == [[1], [0]] and "1 that end before that step (run 0 of b)" in notes(late)
    assert "their steps go from 0 to 200" in paper.cli("table", "--score", "at:1k", status=2)


def test_each_method_at_its_best_rate_for_each_task(paper):
    paper.sweep(
        "a",
        {
            "--env X --lr 1": around(5),
            "--env X --lr 2": around(9),
            "--env Y --lr 1": around(7),
            "--env Y --lr 2": [99, *["nan"] * 4],
        },
    )
    paper.sweep("b", {"--env X --lr 3": around(4), "--env X --lr 4": around(3), "--env Y --lr 3": around(6)})
    table = paper.table(pivot="sweep", best_over="lr")
    assert rows(table, "env", "a", "b") == [["X", 9, 4], ["Y", 7, 6]] and "optimistic" in notes(table)
    assert paper.table(pivot="sweep", best_over="lr", goal="min")["a"].tolist() == [5, 7]
    assert "env is the task" in paper.cli("table", "--best-over", "env", status=2)


def test_every_pair_is_compared_with_its_own_interval(three):
    table, alone = three.compare(where="env=X"), three.compare("b", "a", where="env=X")
    assert rows(table, "A", "B", "B-A", "verdict") == [
        ["b", "a", -20, "A is better"],
        ["b", "c", -10, "A is better"],
        ["a", "c", 10, "B is better"],
    ]
    widths = [frame["B-A_high"][0] - frame["B-A_low"][0] for frame in (table, alone)]
    assert widths == pytest.approx([2 * 2.306] * 2, abs=0.001)  # from a table of t with 8 degrees
    assert "all 3 pairs (Holm's correction)" in notes(table)


def test_a_difference_that_would_count_alone_may_not_among_many(paper):
    paper.sweep("s", {f"--algo {name}": around(score) for name, score in zip("abcde", (0, 2.5, 50, 50, 50))})
    assert notes(paper.compare("algo=a", "algo=b")).startswith("B is better")
    assert paper.compare()["verdict"].tolist()[:2] == ["these seeds cannot tell A from B", "B is better"]
    assert len(paper.compare("algo=a", "algo=b", "algo=c")) == 3


def test_a_pair_without_a_common_task_spoils_no_other(paper):
    paper.sweep("a", {"--env X": around(1)}).sweep("b", {"--env X": around(9)}).sweep("c", {"--env Y": around(1)})
    assert paper.compare()["verdict"].tolist() == ["B is better", "no verdict", "no verdict"]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--pivot", "swep"], "did you mean 'sweep'"),
        (["--pivot", "env", "--aggregate"], "two kinds"),
        (["a"], "for 4 folders"),
    ],
)
def test_invalid_table_options_are_refused(three, words, said):
    assert said in three.cli("table", *words, status=2)


def test_losing_seeds_makes_no_method_the_sole_best_nor_the_worst_a_best(paper):
    for name, x, y in (("a", 10, around(10)), ("b", 10, [13]), ("c", -50, [-50])):
        paper.sweep(name, {"--env X": around(x), "--env Y": y})
    table = paper.table(aggregate=True)
    assert table["mean_best"].tolist() == [True, True, False] and "b, c: no interval" in notes(table)


def test_cells_that_span_tasks_span_the_same(paper):
    paper.sweep("a", {"--env X": around(100), "--env Y": around(0)}).sweep("b", {"--env X": around(70)})
    table = paper.table(pivot="sweep", group="sweep")
    assert rows(table, "a", "b", "a_best") == [[100, 70, True]] and "left out for all methods: Y" in notes(table)


@pytest.mark.parametrize("in_one_sweep", [False, True])
def test_methods_without_a_common_task_are_not_one_method(paper, in_one_sweep):
    own = {algo: {f"--algo {algo} --env {env} --lr {lr}": [1] for lr in (1, 2)} for algo, env in ("aX", "bY")}
    for name, configurations in ({"s": own["a"] | own["b"]} if in_one_sweep else own).items():
        paper.sweep(name, configurations)
    assert "no task has a score of every method" in paper.cli("table", "--aggregate", status=2)
    assert len(paper.table(aggregate=True, group="lr")) == 2


def test_a_method_may_be_in_several_sweeps(paper):
    for name, algo, env in ("paX", "qaY", "rbX", "sbY"):
        paper.sweep(name, {f"--algo {algo} --env {env}": [ord(algo)]})
    paper.configure("labels: {algo: [b, a]}")
    assert rows(paper.table(aggregate=True), "algo", "runs") == [["b", 2], ["a", 2]]


def test_the_best_rate_is_no_part_of_a_method_that_is_a_number(paper):
    grid = [(env, gamma, lr) for env in "XY" for gamma in (8, 9) for lr in (1, 2)]
    paper.sweep(
        "s",
        {
            f"--env {env} --gamma {gamma} --lr {lr}": [gamma * ((env == "X") == (lr + gamma == 10))]
            for env, gamma, lr in grid
        },
    )
    assert rows(paper.table(aggregate=True, best_over="lr"), "gamma", "mean") == [[8, 8], [9, 9]]


def test_named_sweeps_are_the_compared_groups(paper):
    paper.sweep("both", {"--act a": around(1), "--act b": around(2)}).sweep("one", {"--act c": around(9)})
    assert "A: both, B: one;" in paper.compare().attrs["caption"]


def test_a_run_that_ends_within_an_episode_of_the_step_counts_with_a_note(paper):
    table = paper.sweep("s", {"--a 1": [{0: 0, 500: 1, 950: 7}, {0: 0, 500: 1, 1000: 9}]}).table(score="at:1000")
    assert (
        table["mean"][0] == 8 and "the last point of run 0 counts" in notes(table) and "reach step 950" in notes(table)
    )


def test_a_sweep_for_each_task_is_one_experiment(paper):
    for env in "XY":
        paper.sweep(f"on{env}", {f"--env {env} --lr {lr}": around(10 * lr) for lr in (1, 2)})
    table = paper.table(aggregate=True)
    assert rows(table, "lr", "mean") == [[1, 10], [2, 20]] and "parts of one experiment" in notes(table)
    assert "A: lr=1, B: lr=2;" in paper.compare().attrs["caption"]
