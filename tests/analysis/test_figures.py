"""What a figure shows, read back from its lines."""

import numpy as np
import pytest
from helpers.synthetic_sweeps import around, band, legend, marked_lines
from matplotlib.figure import Figure

from htsweep import HtsweepError

SKEWED = [0, 1, 2, 6, 41]


@pytest.mark.parametrize(("center", "value"), [("mean", 10), ("median", 2), ("iqm", 3)])
def test_the_center_and_the_band(paper, center, value):
    paper.sweep("s", {"--a 1": SKEWED})
    (axes,) = (figure := paper.plot(center=center, band="std")).axes
    deviation = np.std(SKEWED, ddof=1)
    assert marked_lines(axes)[0][1].tolist() == [0, value] and band(axes) == pytest.approx(
        (value - deviation, value + deviation)
    )
    assert "of 5 seeds and their standard deviation" in figure.caption


def test_the_band_is_the_tables_interval_unless_there_is_none(paper):
    row = paper.sweep("s", {"--a 1": SKEWED}).table().iloc[0]
    assert band(paper.plot().axes[0]) == pytest.approx((row["mean_low"], row["mean_high"]))
    (axes,) = paper.plot(band="none", each_seed=True).axes
    assert not axes.collections and [line.get_ydata()[-1] for line in axes.lines] == [*SKEWED, 10]


@pytest.mark.parametrize("points", [2, 200])
@pytest.mark.parametrize("kind", ["curves", "efficiency"])
def test_a_band_ends_at_the_tables_interval_in_any_order_of_seeds(paper, kind, points):
    values = np.random.default_rng(0).exponential(size=(2, 10, points))
    paper.sweep("s", {f"--env {env}": [dict(enumerate(run)) for run in runs] for env, runs in zip("XY", values)})
    row = paper.table(aggregate=kind == "efficiency").iloc[0]
    (axes, *_) = paper.plot(kind=kind, center="mean").axes
    assert band(axes) == pytest.approx((row["mean_low"], row["mean_high"]))


def test_smoothing_is_named_and_hides_no_nan(paper):
    figure = paper.sweep("s", {"--a 1": [dict(enumerate([0, 6, 0, 12, "nan"]))]}).plot(smooth=3)
    np.testing.assert_array_equal(marked_lines(figure.axes[0])[0][1], [0, 3, 2, 6, np.nan])
    assert "moving average of its last 3 points" in " ".join(figure.texts[0].get_text().split())


def test_episodes_are_binned_so_that_every_one_counts(paper):
    generator = np.random.default_rng(0)
    steps = [np.cumsum(generator.integers(5, 15, 4000)) for _ in range(2)]
    runs = [{step: step / 1000 + 10 * (-1) ** index for index, step in enumerate(own)} for own in steps]
    figure = paper.sweep("s", {"--a 1": runs}).plot(band="none")
    ((x, y),) = marked_lines(figure.axes[0])
    assert len(x) == 200 and np.nanmax(abs(y - x / 1000)[:-2]) < 1 and "even bins" in figure.caption


def test_axes_limits_size_and_columns(paper):
    paper.sweep("s", {f"--env {env}": [{0: 1, 10: 10, 1000: 100}] for env in "XYZ"})
    figure = paper.plot(logx=True, logy=True, xlim=("5", "2k"), ylim=(2, None), size="3.25x5", columns=1)
    axes = figure.axes[2]
    assert (axes.get_xscale(), axes.get_yscale(), axes.get_xlim(), axes.get_ylim()[0]) == ("log", "log", (5, 2000), 2)
    assert figure.get_size_inches().tolist() == [3.25, 5] and axes.get_subplotspec().get_geometry()[:2] == (3, 1)
    assert marked_lines(axes)[0][0].tolist() == [10, 1000]
    assert [label.get_text() for label in axes.get_xticklabels() if "$" in label.get_text()] == []


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"size": "3"}, "size cannot be"),
        ({"size": (900, 600)}, "size cannot be"),
        ({"size": (0.5, 0.5)}, "do not fit"),
        ({"xlim": (5, 1)}, "must rise"),
        ({"ylim": (0, 1), "logy": True}, "above 0"),
        ({"logy": True}, "no value is above 0"),
        ({"size": 3}, "size cannot be"),
        ({"xlim": 1e6}, "two numbers"),
        ({"kind": "agregate"}, "kind cannot be"),
        ({"kind": "improvement"}, "one method"),
        ({"ax": [None, None]}, "has 1 panel"),
    ],
)
def test_invalid_figure_options_are_refused(paper, options, said):
    with pytest.raises(HtsweepError, match=said):
        paper.sweep("s", {"--a 1": [-1]}).plot(**options)


def test_the_caption_can_be_left_out_of_an_image(paper):
    paper.sweep("s", {"--a 1": [1, None, 2, 3, 4, 5]})
    assert not paper.plot(no_caption=True).texts
    paper.cli("plot", "--no-caption", "-o", "a.svg")
    assert paper.stdout.startswith("Mean of 5 seeds with its 95% t interval; left out of 6 runs: 1 missing")


def test_a_plot_can_be_drawn_into_given_axes(paper):
    paper.sweep("a", {"--env X": [1], "--env Y": [2]}).sweep("b", {"--env X": [3], "--env Y": [4]})
    figure = Figure()
    left, right = figure.subplots(1, 2)
    assert paper.plot(where="env=Y", ax=right) is figure and not left.lines and figure.axes == [left, right]
    assert [y[-1] for _, y in marked_lines(right)] == [2, 4] and [
        one.get_text() for one in right.get_legend().texts
    ] == [
        "a",
        "b",
    ]


def test_categories_are_not_joined_and_numbers_are(paper):
    paper.sweep("s", {f"--opt {opt} --lr {lr}": around(lr) for opt in ("adam", "sgd") for lr in (1, 2)})
    for name, style in (("opt", "None"), ("lr", "-")):
        assert {bars.lines[0].get_linestyle() for bars in paper.plot(x=name).axes[0].containers} == {style}


def test_two_parameters_are_a_heat_map(paper):
    grid = {f"--lr {lr} --size {size}": around(10 * lr + size) for lr in (1, 2, 3) for size in (4, 5)}
    paper.sweep("s", grid | {"--lr 3 --size 5": ["nan"]})
    for options in ({"x": "lr", "y": "size"}, {"x": "lr,size"}, {"kind": "sensitivity"}):
        (axes,) = paper.plot(**options).axes
        assert axes.collections[0].get_array().reshape(2, 3).tolist() == [[14, 24, 34], [15, 25, 12]]
        assert axes.texts[-1].get_text() == "12.0\n(0 of 1)"
        assert (axes.get_xlabel(), axes.get_ylabel(), axes.texts[0].get_text()) == ("lr", "size", "14.0")


@pytest.fixture
def two(paper):
    paper.sweep("a", {"--env X": [{0: 0, 10: one, 20: 9} for one in (1, 2, 3, 50)], "--env Y": [{0: 0, 10: 4}] * 4})
    return paper.sweep(
        "b", {"--env X": [{0: 0, 10: 1, 20: one} for one in (8, 9, 10, 11)], "--env Y": [{0: 0, 10: 1}] * 4}
    )


def test_the_aggregate_figure_has_the_tables_numbers(two):
    table, figure = two.table(aggregate=True, normalize="minmax"), two.plot(kind="aggregate", normalize="minmax")
    assert [axes.get_title() for axes in figure.axes] == ["Median", "IQM", "Mean", "Optimality gap"]
    for axes, name in zip(figure.axes, ("median", "iqm", "mean", "optimality_gap")):
        assert [line.get_xdata()[0] for line in axes.lines] == table[name].tolist()
        ends = [(bar.get_x(), bar.get_x() + bar.get_width()) for bar in axes.patches]
        np.testing.assert_allclose(ends, table[[f"{name}_low", f"{name}_high"]], atol=1e-12)


def test_a_normalised_loss_is_not_said_to_be_better_when_lower(two):
    assert "; lower is better before normalising" in two.cli("table", "--goal", "min", "--normalize", "minmax")


def test_efficiency_ends_where_the_first_task_does(two):
    figure = two.plot(kind="efficiency")
    assert [(x.tolist(), y.tolist()) for x, y in marked_lines(figure.axes[0])] == [
        ([0, 10], [0, 3.75]),
        ([0, 10], [0, 1]),
    ]
    assert "a line ends where its shortest task ends" in figure.caption


@pytest.mark.parametrize(("goal", "chance"), [("max", (1.5 / 4 + 1) / 2), ("min", 2.5 / 4 / 2)])
def test_the_probability_that_the_first_is_better(two, goal, chance):
    (axes,) = two.plot(kind="improvement", goal=goal).axes
    assert (axes.get_yticklabels()[0].get_text(), axes.lines[0].get_xdata()[0]) == ("a vs b", chance)


def test_a_baseline_score_is_a_horizontal_line_among_curves(two):
    figure = two.plot(baseline=two.write("p.csv", "task,DQN\nX,70\nY,5\n"))
    assert [axes.lines[-1].get_ydata()[0] for axes in figure.axes] == [70, 5] and figure.axes[0].get_ylim()[1] > 70
    assert list(legend(figure)) == ["a", "b", "DQN"] and "Mean of 4 seeds" in figure.caption


def test_beyond_eight_lines_the_worst_are_grey(paper):
    figure = paper.sweep("s", {f"--lr {lr}": [lr] for lr in range(10)}).plot()
    assert (
        list(legend(figure)) == [*map(str, range(2, 10)), "2 that score worse"]
        and len(set(legend(figure).values())) == 9
    )


def test_a_nan_takes_no_other_value_of_its_bin_with_it(paper):
    run = {step: "nan" if step % 7 == 3 else 1 for step in range(4000)}
    assert marked_lines(paper.sweep("s", {"--a 1": [run]}).plot().axes[0])[0][1].tolist() == [1] * 200


def test_short_runs_do_not_coarsen_a_long_one(paper):
    runs = [{100 * n + seed: 100 * n + seed for n in range(count)} for seed, count in enumerate((10, 10, 10, 100))]
    line = paper.sweep("s", {"--a 1": runs}).plot(band="none").axes[0].lines[0]
    assert len(line.get_xdata()) == 100 and line.get_ydata() == pytest.approx(line.get_xdata(), abs=2)


def test_an_option_that_does_not_apply_is_named_and_changes_nothing(two):
    assert "warning: -x does not apply" in two.cli(
        "plot", "--kind", "curves", "-x", "env", "--ylim", "-1k", "auto", "-o", "a.svg"
    )
    plain, centered = (two.plot(kind="profile", **options) for options in ({}, {"center": "median"}))
    assert marked_lines(plain.axes[0])[0][1].tolist() == marked_lines(centered.axes[0])[0][1].tolist()


def test_few_seeds_and_little_space_are_noted(two, caplog):
    assert "fewer than 5 seeds" in two.plot(size=(1.6, 3), columns=2).caption and "too small to read" in caplog.text


def test_numbers_on_an_axis_never_look_the_same(paper):
    (axes,) = paper.sweep("s", {f"--gamma {one}": [1] for one in (0.9, 0.9995, 0.9999)}).plot(x="gamma").axes
    assert [label.get_text() for label in axes.get_xticklabels()] == ["0.9", "0.9995", "0.9999"]


def test_a_seed_with_short_episodes_is_not_left_alone_at_the_end(paper):
    runs = [dict.fromkeys([*range(0, 9000, 450), 9300], 100), dict.fromkeys(range(0, 9700, 20), 0)]
    assert paper.sweep("s", {"--a 1": runs}).plot(band="none").axes[0].lines[-1].get_ydata()[-1] == 50


def test_a_limit_beyond_all_values_does_not_turn_the_axis_round(paper):
    (axes,) = paper.sweep("s", {"--a 1": [5]}).plot(ylim=(50, None), xlim=(None, -20)).axes
    assert (axes.get_ylim(), axes.get_xlim()) == ((50, 100), (-30, -20))
