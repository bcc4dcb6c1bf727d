"""Align runs on common steps, and plot learning curves for each task or aggregated over all tasks."""

from __future__ import annotations

import itertools
from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from htsweep.analysis import notes, ranking
from htsweep.analysis.dataset import Dataset, worst_by_task
from htsweep.analysis.figures.elements import Axis, BandedLine, ErrorBars, LevelLine, Pen, Plot
from htsweep.analysis.figures.line_plots import CENTER_NAMES, CenterAndBand, LineLayout, LinePlot
from htsweep.analysis.figures.options import FigureOptions
from htsweep.analysis.run_result import GroupKey, RunResult, group_by
from htsweep.analysis.scores import estimate_last_step
from htsweep.analysis.stats import estimates, samples
from htsweep.analysis.stats.estimates import Sample
from htsweep.analysis.task_suite import TaskSuite
from htsweep.metrics.curve import Array, Curve
from htsweep.model.errors import HtsweepError
from htsweep.worker.metrics import name_heuristics

_MAX_POINTS = 200
_GAP_TOLERANCE = 1.25  # runs still count as sharing their steps if each has missed a few


class _AlignedCurves(NamedTuple):
    steps: Array
    values: Array  # a row for each run, with NaN outside the run's range of steps
    binned: bool


def _smooth_curve(curve: Curve, points: int) -> Curve:
    """Replace each value by the mean of the last `points` values. The final value is then the score `last:N`."""
    if points < 2:
        return curve
    import pandas as pd

    steps, values = curve
    means = pd.Series(values).rolling(min(points, len(values)), min_periods=1).mean().to_numpy()
    return steps, np.where(np.isfinite(values), means, np.nan)


def _crop_curve(curve: Curve, low: float | None, high: float | None) -> Curve:
    """Cut a curve to a range of steps. Keep one point beyond each end, so that the line reaches the edge."""
    steps, values = curve
    first = 0 if low is None else max(int(np.searchsorted(steps, low, "right")) - 1, 0)
    last = len(steps) if high is None else int(np.searchsorted(steps, high)) + 1
    return steps[first:last], values[first:last]


def _align_curves(curves: Sequence[Curve], log: bool = False) -> _AlignedCurves:
    """Put curves on common steps. Long curves, and curves with different steps, are averaged in even bins."""
    curves = [(steps, np.where(np.isfinite(values), values, np.nan)) for steps, values in curves]
    every_step = np.concatenate([steps for steps, _ in curves])
    shared, longest = np.unique(every_step), max(len(steps) for steps, _ in curves)
    if len(shared) <= min(_GAP_TOLERANCE * longest, _MAX_POINTS):
        rows = [np.interp(shared, *curve, left=np.nan, right=np.nan) for curve in curves]
        return _AlignedCurves(shared, np.array(rows), False)
    count = min(longest, _MAX_POINTS)
    edges = (np.geomspace if log else np.linspace)(shared[0], shared[-1], count + 1)[1:-1]
    bins, steps, _ = _bin_curve((every_step, every_step), edges)
    rows = []
    for curve in curves:
        curve_bins, curve_steps, values = _bin_curve(curve, edges)
        reached = (curve_bins[0] <= bins) & ((bins <= curve_bins[-1]) | (steps < estimate_last_step(curve[0])))
        rows.append(np.where(reached, np.interp(steps, curve_steps, values), np.nan))
    return _AlignedCurves(steps, np.array(rows), True)


def _bin_curve(curve: Curve, edges: Array) -> tuple[Array, Array, Array]:
    """Return the bins that hold a point, with each bin's mean step and the mean of its finite values."""
    bins, index, counts = np.unique(np.searchsorted(edges, curve[0]), return_inverse=True, return_counts=True)
    finite = np.isfinite(curve[1])
    sums, known = np.bincount(index, np.where(finite, curve[1], 0)), np.bincount(index, finite)
    return bins, np.bincount(index, curve[0]) / counts, sums / np.where(known, known, np.nan)


def plot_curves(data: Dataset, options: FigureOptions) -> Plot:
    """Return a plot of the metric over steps, with a panel for each task and a line for each method."""
    builder = _CurveBuilder(data, options, CenterAndBand.from_options(options), [])
    layout = replace(LineLayout.from_options(data, options), unfinished=_unfinished_curves(data, options))
    traced = layout.build_plot(builder, builder.shown, *_make_axes(data, options, data.format_label()))
    interval = builder.summary.interval_kind(layout.pooled_params)
    center = CENTER_NAMES[options.center or "mean"]
    method = traced.describe(options, center, layout.unit, interval) if traced.lines else []
    return replace(traced.plot, method=method + builder.describe(traced), notes=layout.collect_notes(of_curves=True))


def _unfinished_curves(data: Dataset, options: FigureOptions) -> dict[RunResult, Curve]:
    shown = {run: _prepare_curve(curve, options) for run, curve in data.unfinished_curves.items()}
    binned = {run: _align_curves([curve], options.logx) for run, curve in shown.items() if len(curve[0])}
    return {run: (steps, values[0]) for run, (steps, values, _) in binned.items()}


def _prepare_curve(curve: Curve, options: FigureOptions) -> Curve:
    """Smooth a curve and cut it to the x limits. A log axis cannot show step 0."""
    steps, values = _crop_curve(_smooth_curve(curve, options.smooth), *(options.xlim or (None, None)))
    kept = steps > (0 if options.logx else -np.inf)
    return steps[kept], values[kept]


def plot_efficiency(data: Dataset, options: FigureOptions) -> Plot:
    """Return a plot of an aggregate over all tasks against steps.

    A line is drawn only where every task has a run, since a changing mix of tasks would move it.
    """
    suite, center = TaskSuite.from_dataset(data, options.line), options.center or "iqm"
    summary = CenterAndBand.from_options(options, "iqm")
    if center == "median":
        summary = replace(summary, statistic=estimates.median_of_means)
    builder = _CurveBuilder(data, options, summary, data.task_params, min_tasks=suite.task_count)
    drawn = {run: values for run, values in builder.shown.items() if run.key(data.task_params) in suite.common_tasks}
    y_label = data.format_label("IQM" if center == "iqm" else center)
    layout = LineLayout(data, [], suite.method_params, data.task_params)
    traced = layout.build_plot(builder, drawn, *_make_axes(data, options, y_label))
    if not traced.lines:
        raise HtsweepError(
            f"there is no {data.step_word} at which every task has a run", "choose tasks of similar length with -w"
        )
    words = "median of the tasks' means" if center == "median" else CENTER_NAMES[center]
    interval = "stratified bootstrap" if suite.task_count > 1 else summary.interval_kind(suite.pooled_params)
    first, *others = traced.describe(options, words, "run", interval)
    method = [first, suite.size_text, *others, *builder.describe(traced)]
    if builder.is_cut:
        method.append("a line ends where its shortest task ends")
    plot_notes = [*notes.collect_notes(data, of_curves=True), *suite.collect_notes()]
    return replace(traced.plot, method=method, notes=plot_notes)


def _make_axes(data: Dataset, options: FigureOptions, y_label: str) -> tuple[Axis, Axis]:
    axes = sorted({source.axis for catalogue in data.catalogues for source in catalogue.chosen_sources})
    are_steps = all(name_heuristics.counts_steps(axis) or "*" in axis for axis in axes)  # as `row * eval_freq` is
    step = data.display_names.name_label("step" if are_steps else " or ".join(axes))
    axis_labels = [label for axis in axes if (label := data.display_names.name_label(axis)) != axis]
    x = Axis(next(iter(axis_labels), step), options.logx, options.xlim)
    return x, Axis(y_label, options.logy, options.ylim, shows_metric=True)


@dataclass
class _CurveBuilder:
    """The builder of a line from a group of runs. It remembers what the caption must mention."""

    data: Dataset
    options: FigureOptions
    summary: CenterAndBand
    tasks: Sequence[str]  # the parameters that a line aggregates over
    min_tasks: int = 1  # the number of tasks that a point needs
    is_binned: bool = field(default=False, init=False)
    is_cut: bool = field(default=False, init=False)

    def __post_init__(self) -> None:
        data = self.data
        values: dict[RunResult, Array] = {run: curve[1] for run, curve in data.curves.items()}
        values |= data.baseline_scores
        self.shown = data.scale.apply(values, data.task_params, data.direction.lower) if data.scale else values

    def __call__(self, runs: list[RunResult], pen: Pen) -> BandedLine | LevelLine | None:
        if not any(run in self.data.curves for run in runs):
            return LevelLine(pen, self.summary(self._make_samples(runs, self.shown), pen)[0])
        curves = self._prepare_curves(runs, self.shown)
        by_task = list(group_by(curves, self.tasks).values())
        if len(by_task) < self.min_tasks:
            return None
        end = min(max(curves[run][0][-1] for run in task_runs) for task_runs in by_task) if self.min_tasks > 1 else None
        self.is_cut |= end is not None and any(steps[-1] > 1.02 * end for steps, _ in curves.values())

        def align(by_run: dict[RunResult, Curve]) -> _AlignedCurves:
            return _align_curves([_crop_curve(curve, None, end) for curve in by_run.values()], self.options.logx)

        steps, values, binned = align(curves)
        self.is_binned |= binned
        repaired = {run: self._fill_nans(run) for run in curves if not np.isfinite(self.shown[run]).all()}
        filled = align(self._prepare_curves(runs, ChainMap(repaired, self.shown))).values if repaired else values
        for row, run in zip(filled, curves):  # a program often exits once it has diverged
            if not np.isfinite(self.shown[run][-1]) and np.isfinite(row).any():
                last = np.flatnonzero(np.isfinite(row))[-1]
                row[last + 1 :] = repaired[run][-1]
        estimate = self._summarize_steps(list(curves), np.where(np.isfinite(values).any(axis=0), filled, np.nan), pen)
        seeds = np.where(np.isfinite(estimate[0]), np.isfinite(values).sum(axis=0), 0)
        each = [(steps, row) for row in values] if self.options.each_seed else []
        return (BandedLine if len(steps) > 1 else ErrorBars)(pen, steps, estimate, seeds, each) if seeds.any() else None

    def _make_samples(self, runs: Iterable[RunResult], values: Mapping[RunResult, Array]) -> list[Sample]:
        return [samples.make_sample(self.data, task_runs, values) for task_runs in group_by(runs, self.tasks).values()]

    def _prepare_curves(self, runs: list[RunResult], values: Mapping[RunResult, Array]) -> dict[RunResult, Curve]:
        with_curves = filter(self.data.curves.__contains__, runs)
        shown = {run: _prepare_curve((self.data.curves[run][0], values[run]), self.options) for run in with_curves}
        return {run: curve for run, curve in shown.items() if len(curve[0])}

    def _fill_nans(self, run: RunResult) -> Array:
        """Return a run's values with each NaN replaced by the last finite value, so that NaN improves no line.

        After a run has diverged, it gets its task's worst final value, if that is worse.
        """
        values = self.shown[run]
        last = np.maximum.accumulate(np.where(np.isfinite(values), np.arange(len(values)), 0))
        filled = values[last]
        if self.data.direction.sure and not np.isfinite(values[-1]):
            worst = self._worst_ends.get(run.key(self.data.task_params), np.nan)
            filled[last[-1] + 1 :] = ranking.worst_score([filled[-1], worst], self.data.lower_is_better)
        return filled

    @cached_property
    def _worst_ends(self) -> dict[GroupKey, float]:
        data = self.data
        ends = {run: self.shown[run][-1] for run in data.curves if np.isfinite(self.shown[run][-1])}
        return worst_by_task(ends, data.task_params, data.lower_is_better)

    def _summarize_steps(self, runs: list[RunResult], values: Array, pen: Pen) -> Array:
        """Summarise `values`, which has a row for each run. Steps that the same runs reach are done together."""
        estimate = np.full((3, values.shape[1]), np.nan)
        patterns, pattern_of_step = np.unique(np.isfinite(values), axis=1, return_inverse=True)
        for index, present in enumerate(patterns.T):
            columns = pattern_of_step.reshape(-1) == index
            rows = dict(zip(itertools.compress(runs, present), values[present][:, columns]))
            if len(tasks := self._make_samples(rows, rows)) >= self.min_tasks:
                estimate[:, columns] = self.summary(tasks, pen)
        return estimate

    def describe(self, traced: LinePlot) -> list[str]:
        parts = []
        if self.options.smooth > 1:
            parts.append(f"each run is smoothed by a moving average of its last {self.options.smooth} points")
        if self.is_binned:
            parts.append(f"each run's points are averaged in even bins of {self.data.step_word}s")
        if any(len(set(mark.seeds) - {0}) > 1 for mark in traced.marks):
            parts.append("dotted where some runs have no value")
        return parts
