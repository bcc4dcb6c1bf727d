"""Plots of scores over all tasks, after Agarwal et al. (2021)."""

from __future__ import annotations

import itertools
from dataclasses import replace

import numpy as np

from htsweep.errors import HtsweepError
from htsweep.results import comparison, notes, samples, statistics
from htsweep.results.dataset import Dataset
from htsweep.results.figures import palette
from htsweep.results.figures.lines import Arrangement, Summary
from htsweep.results.figures.look import Look
from htsweep.results.figures.marks import Intervals, Line, Pen
from htsweep.results.figures.plot import Axis, Panel, Plot
from htsweep.results.runs import Record, group
from htsweep.results.significance import Judge
from htsweep.results.suite import TITLES, Suite
from htsweep.units import plural

MAX_ROWS = 200


def aggregate(data: Dataset, options: Look) -> Plot:
    """Return a plot with a panel for each aggregate and a row for each method."""
    suite = Suite.of(data, options.line)
    rows = _rows(list(map(suite.with_survivors, suite.runs)))
    pens = list(palette.pens(data, suite.names, suite.runs).values())
    panels = []
    for name in suite.aggregates:
        estimates = [suite.estimate(key, name) for key in suite.runs]
        panels.append(Panel(TITLES[name], [Intervals(pens, estimates)]))
    x = Axis(data.score_label, limits=options.xlim)
    method = [f"{data.score_label} over {suite.extent}, with {suite.intervals}"]
    return Plot(panels, x, rows, method, [*notes.of(data, penalized=True), *suite.notes()], rows=len(pens))


def improvement(data: Dataset, options: Look) -> Plot:
    """Return a plot of the probability of improvement for each pair of methods."""
    suite = Suite.of(data, options.line)
    pairs = list(itertools.combinations(suite.runs, 2))
    if not pairs:
        raise HtsweepError(f"{data.title} has one method, and so no pair", "name more sweeps, or give --baseline FILE")
    rows = _rows([f"{suite.with_survivors(first)} vs {suite.with_survivors(second)}" for first, second in pairs])
    pens, tester = palette.pens(data, suite.names, suite.runs), Judge(data, data.tasks)
    tasks = suite.runs_by_task
    estimates = [
        comparison.chance(data, list(map(tester.pair, tasks[second], tasks[first]))).interval()
        for first, second in pairs
    ]
    mark = Intervals([pens[first] for first, _ in pairs], estimates, even=0.5)
    method = [
        f"{data.score_label}: the probability that a run of the first beats a run of the second",
        f"over {suite.extent}, with each pair's own 95% Wilson interval",
    ]
    x = Axis("P(the first is better)", limits=options.xlim or (-0.02, 1.02))
    return Plot(
        [Panel("", [mark])], x, rows, method, [*notes.of(data, penalized=True), *suite.notes(False)], rows=len(pairs)
    )


def _rows(names: list[str]) -> Axis:
    if len(names) > MAX_ROWS:
        raise HtsweepError(f"that would be {len(names):,} rows", "choose fewer with -w, --line or --best-over")
    return Axis(ticks=dict(enumerate(names)))


def profile(data: Dataset, options: Look) -> Plot:
    """Return a performance profile: the share of runs at or above each normalised score."""
    data = data.on_a_scale()
    low, high = options.xlim or (None, None)
    scores = data.penalized()
    bounds = [0, 1, *scores.values()]
    thresholds = np.linspace(min(bounds) if low is None else low, max(bounds) if high is None else high, 101)
    summary = Summary.of(options)

    def trace(runs: list[Record], pen: Pen) -> Line:
        sample = samples.sample(data, runs, {run: 1.0 * (scores[run] >= thresholds - 1e-9) for run in runs})
        estimate = np.array(statistics.share_of(sample).interval()) if summary.band == "ci" else summary([sample], pen)
        return Line(pen, thresholds, estimate, np.full(len(thresholds), len(runs)))

    arranged = Arrangement.of(data, options, data.tasks)
    x = Axis(data.score_label, options.logx, options.xlim)
    traced = arranged.plot(trace, scores, x, Axis("share of runs at or above", options.logy, options.ylim))
    plot_notes = arranged.notes()
    if len({frozenset(group(line_runs, data.tasks)) for line_runs in group(scores, arranged.line_names).values()}) > 1:
        plot_notes.append("the lines do not all cover the same tasks")
    center = f"over {plural(len(group(data.scores, data.tasks)), 'task')}, the share that reaches each score,"
    return replace(traced.plot, method=traced.method(options, center, "run", "Wilson"), notes=plot_notes)
