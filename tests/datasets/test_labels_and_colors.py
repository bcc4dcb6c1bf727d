"""The display names, order and colours that htsweep.yaml sets."""

import json

import pytest
from helpers.synthetic_sweeps import legend, rows
from matplotlib.colors import to_hex

import htsweep

LABELS = "labels:\n  algo: {sac: SAC, ppo: PPO, dqn: DQN}\n  return: Episode return\n  ENV: {ENV: Task, Y: Why}\n"


@pytest.fixture
def methods(paper):
    """Each has its own rate for each task."""
    for index, name in enumerate(("dqn", "ppo", "sac")):
        paper.sweep(f"s{index}", {f"--algo {name} --env {env} --lr {index + ord(env)}": [index] for env in "XY"})
    return paper


def test_labels_name_and_order_every_table_and_figure(methods):
    methods.configure(LABELS)
    assert "Episode return (final)" in methods.cli(
        "table", "--pivot", "algo"
    ) and "Task SAC PPO DQN Why 2.00 1.00" in " ".join(methods.stdout.split())
    assert rows(methods.table(aggregate=True), "algo", "mean") == [["SAC", 2], ["PPO", 1], ["DQN", 0]]
    assert rows(methods.compare(), "A", "B")[0] == ["SAC", "PPO"]
    figure = methods.plot()
    assert list(legend(figure)) == ["SAC", "PPO", "DQN"] and [axes.get_title() for axes in figure.axes] == ["Why", "X"]
    assert figure.axes[0].get_ylabel() == "Episode return"


def test_a_sweep_takes_on_its_label_where_another_has_no_such_parameter(methods):
    methods.sweep("other", {"--env X": [5], "--env Y": [5]}).configure(LABELS)
    assert methods.table(aggregate=True)["sweep"].tolist() == ["SAC", "PPO", "DQN", "other"]


@pytest.mark.parametrize(
    ("colours", "colour"),
    [("", "#e69f00"), ("colors: {PPO: '#0072b2'}", "#0072b2"), ("colors: {ppo: teal}", "#008080")],
)
def test_a_method_has_one_colour_in_every_panel_and_figure(methods, colours, colour):
    methods.configure(LABELS + colours)
    figure = methods.plot()
    known = legend(figure)
    assert len(set(known.values())) == 3 and known["PPO"] == colour
    assert all([to_hex(line.get_color()) for line in axes.lines] == list(known.values()) for axes in figure.axes)
    assert legend(methods.plot("s0", "s1", kind="efficiency")) == {name: known[name] for name in ("PPO", "DQN")}
    assert to_hex(methods.plot("s0").axes[0].lines[0].get_color()) == known["DQN"]
    bars = methods.plot(x="algo").axes[0].containers
    assert [to_hex(one.lines[0].get_color()) for one in bars] == list(known.values())


def test_without_labels_a_filter_changes_no_colour(paper):
    paper.sweep("s", {f"--algo {name}": [1] for name in "abc"})
    known = legend(paper.plot())
    assert legend(paper.plot(where="algo=b,c")) == {name: known[name] for name in "bc"}
    assert to_hex(paper.plot(where="algo=c").axes[0].lines[0].get_color()) == known["c"]


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ("labels: {algo: {sca: SAC}}", "labels.algo: 'sca' is no value of algo in this project; did you mean 'sac'?"),
        ("labels: {algo: {SAC: Soft}}", "did you mean 'sac'?"),
        ("labels: {alg: [sac]}", "'alg' is no parameter in this project; did you mean 'algo'?"),
        ("labels: {retrun: Return}", "did you mean 'return'?"),
        (
            LABELS + "colors: {PP0: red}",
            "htsweep.yaml:5: colors: 'PP0' is no label or value in this project; did you mean 'PPO'?",
        ),
        ("colours: {ppo: red}", "did you mean 'colors'?"),
        ("labels: {algo: {sac: A, ppo: A}}", "several values are called 'A'"),
    ],
)
def test_an_unmatched_label_is_named_with_the_nearest_match(methods, settings, said):
    methods.configure(settings)
    assert said in methods.cli("table")


def test_a_misspelt_metric_label_is_named_though_another_sweep_is_not_loaded(local):
    local.write("w.sh", "printf 'step,return\\n1,5\\n' > results/log.csv")
    for name in ("s", "other"):
        local.sweep("bash w.sh", name=name)
        local.cli("submit", name)
    local.settings("labels: {retrun: Return, accuracy: Accuracy}")
    output = local.said("table", "s")
    assert "did you mean 'return'?" in output and "accuracy" not in output


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ("colors:\n  ppo: #d55e00", "with the quotes"),
        ("colors: {ppo: blu}", "is not a colour: 'blu'"),
        ("labels: [a]", "must hold"),
    ],
)
def test_invalid_labels_and_colours_are_refused(methods, settings, said):
    methods.configure(settings)
    assert said in methods.cli("table", status=2)


@pytest.mark.slow
def test_labels_and_colours_serve_the_whole_project_and_touch_no_run(local):
    local.write("p.sh", 'printf "step,$2\\n1,1\\n2,2\\n" > results/log.csv')
    for name, metric in (("b", "return"), ("a", "return"), ("c", "loss")):
        local.sweep(f"bash p.sh --logs {metric} --algo of-{name}", name=name)
        local.settings("labels: {loss: Loss, logs: [loss]}\ncolors: {of-c: blu}")
        local.cli("submit", name)
    assert "labels" not in json.dumps(local.batches("c")[0]["settings"])
    local.settings("labels: {loss: Loss, logs: [loss]}\ncolors: {of-c: red}")
    assert "warning" not in local.cli("table", "a") and "given twice" in local.cli("table", "a", "results/a", status=2)
    local.settings("labels: {sweep: [b, a]}")
    both = legend(htsweep.plot("a", "b", project=local.root))
    assert to_hex(htsweep.plot("a", project=local.root).axes[0].lines[0].get_color()) == both["a"] != both["b"]
    local.settings("labels: {logs: [los]}")
    assert "did you mean 'loss'?" in local.cli("table", "a")
    assert "results/a+b/curves.png" in local.cli("plot", "a", "b") and "a+b" not in local.cli("status")
    assert "write it in htsweep.yaml" in local.cli("submit", "a", "-s", "labels=x", status=2)


def test_a_pivot_by_sweep_has_the_methods_labels_and_a_row_for_each_run_their_sweeps(methods):
    methods.configure(LABELS)
    assert list(methods.table(pivot="sweep"))[1::4] == ["SAC", "PPO", "DQN"]
    assert rows(methods.table(runs=True), "sweep", "algo")[0] == ["s0", "DQN"]


def test_a_sweep_keeps_its_colour_whichever_of_its_rates_are_shown(paper):
    for name, best in (("a", 2), ("b", 1)):
        paper.sweep(name, {f"--lr {lr}": [int(lr == best)] for lr in (1, 2, 3)})
    assert legend(paper.plot(x="lr")) == legend(paper.plot(best_over="lr")) == legend(paper.plot(where="lr=3"))


def test_a_listed_sweep_keeps_its_colour_when_it_is_drawn_alone(paper):
    paper.sweep("a", {"--k 1": [1]}).sweep("b", {"--k 1": [2]}).configure("labels: {sweep: [b, a]}")
    both = legend(paper.plot())
    assert to_hex(paper.plot("a").axes[0].lines[0].get_color()) == both["a"] != both["b"]


def test_the_values_that_were_best_have_their_labels(paper):
    paper.sweep("s", {"--opt sgd --lr 1": [1], "--opt adam --lr 2": [2]}).configure(
        "labels: {lr: Rate, opt: {adam: Adam}}"
    )
    assert "at its best opt, Rate (Adam Rate=2)" in paper.plot(best_over="opt,lr").caption


def test_the_order_of_tasks_changes_no_number(paper):
    for name, gain in (("a", 0), ("b", 1)):
        paper.sweep(name, {"--env X": [gain, 3, 4, 9, 2], "--env Y": [10, 70, 35, 31 * gain, 5]})
    before = rows(paper.compare(), "env", "B-A_low", "B-A_high")
    paper.configure("labels: {env: [Y, X]}")
    assert rows(paper.compare(), "env", "B-A_low", "B-A_high") == [before[1], before[0], before[2]]


def test_an_ablation_takes_neither_label_nor_colour_from_its_method(paper):
    for name, flags in (("ppo", "ppo"), ("sac", "sac"), ("less", "sac --alpha 0")):
        paper.sweep(name, {f"--algo {flags}": [1]})
    paper.configure("labels: {algo: {sac: SAC, ppo: PPO}}\ncolors: {SAC: red}")
    assert legend(paper.plot()) == legend(paper.plot("ppo", "sac")) | {"less": "#e69f00"}
    assert legend(paper.plot("sac", "less")) == {"SAC": "#ff0000", "less": "#e69f00"}


@pytest.mark.parametrize("settings", ["", "labels: {algo: [sac, ppo]}"])
def test_a_new_method_changes_no_colour(paper, settings):
    paper.sweep("base", {"--algo ppo": [1], "--algo sac": [2]}).sweep("a", {"--k 1": [3]}).configure(settings)
    known = list(legend(paper.plot("base")).values())
    paper.write("DQN.csv", "score\n1\n")
    beside = legend(paper.plot("a", "base") if settings else paper.plot("base", baseline="DQN.csv"))
    assert [colour for label, colour in beside.items() if label not in ("a", "DQN")] == known
