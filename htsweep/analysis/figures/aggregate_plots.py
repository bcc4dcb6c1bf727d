"""Plots of scores over all tasks, after Agarwal et al. (2021)."""

from __future__ import annotations

import itertools
from dataclasses import replace

import numpy as np

from htsweep.analysis import notes
from htsweep.analysis.dataset import Dataset
from htsweep.analysis.figures import palette
from htsweep.analysis.figures.elements import Axis, BandedLine, IntervalBars, Panel, Pen, Plot
from htsweep.analysis.figures.line_plots import CenterAndBand, LineLayout
from htsweep.analysis.figures.options import FigureOptions
from htsweep.analysis.run_result import RunResult, group_by
from htsweep.analysis.stats import estimates, samples
from htsweep.analysis.stats.significance import SignificanceTester
from htsweep.analysis.tables import comparison
from htsweep.analysis.task_suite import AGGREGATE_TITLES, TaskSuite
from htsweep.model.errors import HtsweepError
from htsweep.model.units import plural

MAX_ROWS = 200


def plot_aggregates(data: Dataset, options: FigureOptions) -> Plot:
    """Return a plot with a panel for each aggregate and a row for each method."""
    suite = TaskSuite.from_dataset(data, options.line)
    rows = _row_axis(list(map(suite.title_with_survivors, suite.runs)))
    pens = list(palette.choose_pens(data, suite.method_params, suite.runs).values())
    panels = []
    for name in suite.aggregates:
        estimates = [suite.estimate(key, name) for key in suite.runs]
        panels.append(Panel(AGGREGATE_TITLES[name], [IntervalBars(pens, estimates)]))
    x = Axis(data.score_label, limits=options.xlim, shows_metric=True)
    method = [f"{data.score_label} over {suite.method_text}"]
    plot_notes = [*notes.collect_notes(data, penalized=True), *suite.collect_notes()]
    return Plot(panels, x, rows, method, plot_notes, rows=len(pens))


def plot_improvement(data: Dataset, options: FigureOptions) -> Plot:
    """Return a plot of the probability of improvement for each pair of methods."""
    suite = TaskSuite.from_dataset(data, options.line)
    pairs = list(itertools.combinations(suite.runs, 2))
    if not pairs:
        raise HtsweepError(f"{data.title} has one method, and so no pair", "name more sweeps, or give --baseline FILE")
    title = suite.title_with_survivors
    rows = _row_axis([f"{title(first)} vs {title(second)}" for first, second in pairs])
    pens = palette.choose_pens(data, suite.method_params, suite.runs)
    tester = SignificanceTester(data, data.task_params)
    tasks = suite.runs_by_task
    estimates = [
        comparison.probability_b_better(data, list(map(tester.make_pair, tasks[second], tasks[first]))).interval()
        for first, second in pairs
    ]
    mark = IntervalBars([pens[first] for first, _ in pairs], estimates, even=0.5)
    method = [
        f"{data.score_label}: the probability that a run of the first beats a run of the second",
        f"over {suite.size_text}, with each pair's own 95% Wilson interval",
    ]
    x = Axis("P(the first is better)", limits=options.xlim or (-0.02, 1.02))
    plot_notes = [*notes.collect_notes(data, penalized=True), *suite.collect_notes(on_one_scale=False)]
    return Plot([Panel("", [mark])], x, rows, method, plot_notes, rows=len(pairs))


def _row_axis(names: list[str]) -> Axis:
    if len(names) > MAX_ROWS:
        raise HtsweepError(f"that would be {len(names):,} rows", "choose fewer with -w, --line or --best-over")
    return Axis(ticks=dict(enumerate(names)))


def plot_profile(data: Dataset, options: FigureOptions) -> Plot:
    """Return a performance profile: the share of runs at or above each normalised score."""
    data = data.normalize()
    low, high = options.xlim or (None, None)
    scores = data.penalized_scores()
    bounds = [0, 1, *scores.values()]
    thresholds = np.linspace(min(bounds) if low is None else low, max(bounds) if high is None else high, 101)
    summary = CenterAndBand.from_options(options)

    def trace(runs: list[RunResult], pen: Pen) -> BandedLine:
        sample = samples.make_sample(data, runs, {run: 1.0 * (scores[run] >= thresholds - 1e-9) for run in runs})
        if summary.band == "ci":
            estimate = np.array(estimates.estimate_proportion(sample).interval())
        else:
            estimate = summary([sample], pen)
        return BandedLine(pen, thresholds, estimate, np.full(len(thresholds), len(runs)))

    layout = LineLayout.from_options(data, options, data.task_params)
    x = Axis(data.score_label, options.logx, options.xlim, shows_metric=True)
    traced = layout.build_plot(trace, scores, x, Axis("share of runs at or above", options.logy, options.ylim))
    plot_notes = layout.collect_notes()
    lines = group_by(scores, layout.line_params).values()
    if len({frozenset(group_by(runs, data.task_params)) for runs in lines}) > 1:
        plot_notes.append("the lines do not all cover the same tasks")
    center = f"over {plural(len(group_by(data.scores, data.task_params)), 'task')}, the share that reaches each score,"
    return replace(traced.plot, method=traced.describe(options, center, "run", "Wilson"), notes=plot_notes)
