"""Learning curves, for each task and aggregated over all tasks."""

from __future__ import annotations

import itertools
from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from htsweep.errors import HtsweepError
from htsweep.results import notes, ranking, samples, statistics
from htsweep.results.curves import Array, Curve
from htsweep.results.dataset import Dataset, worst_by_task
from htsweep.results.figures import alignment
from htsweep.results.figures.lines import CENTER_WORDS, Arrangement, Summary, Traced
from htsweep.results.figures.look import Look
from htsweep.results.figures.marks import Level, Line, Pen, Points
from htsweep.results.figures.plot import Axis, Plot
from htsweep.results.runs import Key, Record, group
from htsweep.results.statistics import Sample
from htsweep.results.suite import Suite
from htsweep.worker.metrics import vocabulary


def curves(data: Dataset, options: Look) -> Plot:
    """Return a plot of the metric over steps, with a panel for each task and a line for each method."""
    tracer = _Tracer(data, options, Summary.of(options), [])
    arranged = replace(Arrangement.of(data, options), unfinished=_unfinished(data, options))
    traced = arranged.plot(tracer, tracer.shown, *_axes(data, options, data.label()))
    interval = tracer.summary.interval(arranged.pooled)
    method = (
        traced.method(options, CENTER_WORDS[options.center or "mean"], arranged.unit, interval) if traced.lines else []
    )
    return replace(traced.plot, method=method + tracer.method(traced), notes=arranged.notes(of_curves=True))


def _unfinished(data: Dataset, options: Look) -> dict[Record, Curve]:
    shown = {run: _as_shown(curve, options) for run, curve in data.unfinished.items()}
    binned = {run: alignment.aligned([curve], options.logx) for run, curve in shown.items() if len(curve[0])}
    return {run: (steps, values[0]) for run, (steps, values, _) in binned.items()}


def _as_shown(curve: Curve, options: Look) -> Curve:
    """Smooth a curve and cut it to the x limits. A log axis cannot show step 0."""
    steps, values = alignment.within(alignment.smoothed(curve, options.smooth), *(options.xlim or (None, None)))
    kept = steps > (0 if options.logx else -np.inf)
    return steps[kept], values[kept]


def efficiency(data: Dataset, options: Look) -> Plot:
    """Return a plot of an aggregate over all tasks against steps.

    A line is drawn only where every task has a run, since a changing mix of tasks would move it.
    """
    suite, center = Suite.of(data, options.line), options.center or "iqm"
    summary = Summary.of(options, "iqm")
    if center == "median":
        summary = replace(summary, statistic=statistics.median_of_means)
    tracer = _Tracer(data, options, summary, data.tasks, needed=suite.tasks)
    drawn = {run: values for run, values in tracer.shown.items() if run.key(data.tasks) in suite.common}
    y_label = data.label("IQM" if center == "iqm" else center)
    traced = Arrangement(data, [], suite.names, data.tasks).plot(tracer, drawn, *_axes(data, options, y_label))
    if not traced.lines:
        raise HtsweepError("there is no step at which every task has a run", "choose tasks of similar length with -w")
    words = "median of the tasks' means" if center == "median" else CENTER_WORDS[center]
    first, *others = traced.method(
        options, words, "run", "stratified bootstrap" if suite.tasks > 1 else summary.interval(suite.pooled)
    )
    method = [first, suite.extent, *others, *tracer.method(traced)]
    if tracer.is_cut:
        method.append("a line ends where its shortest task ends")
    return replace(traced.plot, method=method, notes=[*notes.of(data, of_curves=True), *suite.notes()])


def _axes(data: Dataset, options: Look, y_label: str) -> tuple[Axis, Axis]:
    axes = sorted(
        {location.source.axis for catalogue in data.catalogues for location in catalogue.of(catalogue.chosen).values()}
    )
    step = data.wording.name("step" if all(map(vocabulary.counts_steps, axes)) else " or ".join(axes))
    axis_labels = [label for axis in axes if (label := data.wording.name(axis)) != axis]
    return Axis(next(iter(axis_labels), step), options.logx, options.xlim), Axis(y_label, options.logy, options.ylim)


@dataclass
class _Tracer:
    """Builds the line of a group of runs, and remembers what the caption must mention."""

    data: Dataset
    look: Look
    summary: Summary
    tasks: Sequence[str]  # the parameters that a line aggregates over
    needed: int = 1  # the number of tasks that a point needs
    is_binned: bool = field(default=False, init=False)
    is_cut: bool = field(default=False, init=False)

    def __post_init__(self) -> None:
        data = self.data
        values: dict[Record, Array] = {run: curve[1] for run, curve in data.curves.items()}
        values |= data.given_scores
        self.shown = data.scale.applied(values, data.tasks, data.direction.lower) if data.scale else values

    def __call__(self, runs: list[Record], pen: Pen) -> Line | Level | None:
        if not any(run in self.data.curves for run in runs):
            return Level(pen, self.summary(self._samples(runs, self.shown), pen)[0])
        curves = self._curves(runs, self.shown)
        by_task = list(group(curves, self.tasks).values())
        if len(by_task) < self.needed:
            return None
        end = min(max(curves[run][0][-1] for run in task_runs) for task_runs in by_task) if self.needed > 1 else None
        self.is_cut |= end is not None and any(steps[-1] > 1.02 * end for steps, _ in curves.values())

        def align(by_run: dict[Record, Curve]) -> alignment.Aligned:
            return alignment.aligned([alignment.within(curve, None, end) for curve in by_run.values()], self.look.logx)

        steps, values, binned = align(curves)
        self.is_binned |= binned
        repaired = {run: self._filled(run) for run in curves if not np.isfinite(self.shown[run]).all()}
        filled = align(self._curves(runs, ChainMap(repaired, self.shown))).values if repaired else values
        for row, run in zip(filled, curves):  # a program often exits once it has diverged
            if not np.isfinite(self.shown[run][-1]) and np.isfinite(row).any():
                last = np.flatnonzero(np.isfinite(row))[-1]
                row[last + 1 :] = repaired[run][-1]
        estimate = self._of_present(list(curves), np.where(np.isfinite(values).any(axis=0), filled, np.nan), pen)
        seeds = np.where(np.isfinite(estimate[0]), np.isfinite(values).sum(axis=0), 0)
        each = [(steps, row) for row in values] if self.look.each_seed else []
        return (Line if len(steps) > 1 else Points)(pen, steps, estimate, seeds, each) if seeds.any() else None

    def _samples(self, runs: Iterable[Record], values: Mapping[Record, Array]) -> list[Sample]:
        return [samples.sample(self.data, task_runs, values) for task_runs in group(runs, self.tasks).values()]

    def _curves(self, runs: list[Record], values: Mapping[Record, Array]) -> dict[Record, Curve]:
        with_curves = filter(self.data.curves.__contains__, runs)
        shown = {run: _as_shown((self.data.curves[run][0], values[run]), self.look) for run in with_curves}
        return {run: curve for run, curve in shown.items() if len(curve[0])}

    def _filled(self, run: Record) -> Array:
        """Return a run's values with each NaN replaced by the last finite value, so that NaN improves no line.

        After a run has diverged, it gets its task's worst final value, if that is worse.
        """
        values = self.shown[run]
        last = np.maximum.accumulate(np.where(np.isfinite(values), np.arange(len(values)), 0))
        filled = values[last]
        if self.data.direction.sure and not np.isfinite(values[-1]):
            worst = self._worst_ends.get(run.key(self.data.tasks), np.nan)
            filled[last[-1] + 1 :] = ranking.worst([filled[-1], worst], self.data.lower)
        return filled

    @cached_property
    def _worst_ends(self) -> dict[Key, float]:
        data = self.data
        ends = {run: self.shown[run][-1] for run in data.curves if np.isfinite(self.shown[run][-1])}
        return worst_by_task(ends, data.tasks, data.lower)

    def _of_present(self, runs: list[Record], values: Array, pen: Pen) -> Array:
        """Summarise `values`, which has a row for each run. Steps that the same runs reach are done together."""
        estimate = np.full((3, values.shape[1]), np.nan)
        patterns, pattern_of_step = np.unique(np.isfinite(values), axis=1, return_inverse=True)
        for index, present in enumerate(patterns.T):
            columns = pattern_of_step.reshape(-1) == index
            rows = dict(zip(itertools.compress(runs, present), values[present][:, columns]))
            if len(tasks := self._samples(rows, rows)) >= self.needed:
                estimate[:, columns] = self.summary(tasks, pen)
        return estimate

    def method(self, traced: Traced) -> list[str]:
        parts = []
        if self.look.smooth > 1:
            parts.append(f"each run is smoothed by a moving average of its last {self.look.smooth} points")
        if self.is_binned:
            parts.append("each run's points are averaged in even bins of steps")
        if any(len(set(mark.seeds) - {0}) > 1 for mark in traced.marks):
            parts.append("dotted where some runs have no value")
        return parts
