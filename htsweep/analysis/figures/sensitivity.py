"""Plot scores against one parameter, or as a heat map against two."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np

from htsweep.analysis import methods_and_tasks, notes
from htsweep.analysis.dataset import Dataset
from htsweep.analysis.figures.elements import GREY, Axis, BandedLine, ErrorBars, HeatMap, LevelLine, Panel, Pen, Plot
from htsweep.analysis.figures.line_plots import CENTER_NAMES, CenterAndBand, LineLayout
from htsweep.analysis.figures.options import FigureOptions
from htsweep.analysis.run_result import GroupKey, RunResult, group_by
from htsweep.analysis.stats import samples
from htsweep.metrics.curve import Array
from htsweep.model import parameters
from htsweep.model.errors import HtsweepError

_MAX_TICKS = 6  # with more values than this, only some get a tick
_SPREAD = 0.5  # the fraction of a category's width over which its points are spread


def swept_params(data: Dataset) -> list[str]:
    """Return the parameters that a sensitivity plot could show, the likeliest first."""
    names = [name for name in methods_and_tasks.guess_method_params(data) if name not in data.never_pooled]
    return sorted(names, key=lambda name: (not methods_and_tasks.is_numeric(data, name), -len(data.param_values(name))))


def plot_sensitivity(data: Dataset, options: FigureOptions) -> Plot:
    names = list(dict.fromkeys(data.resolve_params([*options.x, *options.y]))) or _guess_axes(data)
    if len(names) > 2:
        raise HtsweepError(f"a plot has two axes, and not {len(names)}", "give the others to --panel")
    return _plot_heat_map(data, options, names) if names[1:] else _plot_one_param(data, options, names[0])


def _guess_axes(data: Dataset) -> list[str]:
    if not (names := swept_params(data)):
        raise HtsweepError("no parameter varies, so there is no sensitivity to show", "use --kind curves")
    numeric = [name for name in names if methods_and_tasks.is_numeric(data, name)]
    cells = math.prod(len(data.param_values(name)) for name in numeric)
    is_a_grid = len(numeric) == 2 and 2 * len(group_by(data.runs, numeric)) > cells  # unlike a random search
    return numeric if is_a_grid else names[:1]


def _plot_one_param(data: Dataset, options: FigureOptions, name: str) -> Plot:
    """Plot scores against one parameter. If it is numeric, runs without it, such as baselines, are level lines."""
    summary = CenterAndBand.from_options(options)
    is_numeric = methods_and_tasks.is_numeric(data, name)
    keys = [key for key in data.group_for_display(data.runs, [name]) if not (is_numeric and key == (None,))]
    places, x = _numeric_axis(data, options, name, keys) if is_numeric else _category_axis(data, name, keys)
    layout = LineLayout.from_options(data, options, [name])
    is_the_method = not (is_numeric or layout.line_params)
    if is_the_method:  # each point then has its method's colour
        layout.line_params = [name]
    scores = data.penalized_scores()

    def summarize(runs: list[RunResult], pen: Pen) -> Array:
        return summary([samples.make_sample(data, runs, scores)], pen)

    def trace(runs: list[RunResult], pen: Pen) -> BandedLine | LevelLine:
        points = {key: point_runs for key, point_runs in group_by(runs, [name]).items() if key in places}
        if not points:
            return LevelLine(pen, summarize(runs, pen)[0])
        positions = np.array([places[key] for key in points], float)
        estimate = np.array([summarize(point_runs, pen) for point_runs in points.values()]).T
        values = [np.array([scores[run] for run in point_runs]) for point_runs in points.values()]
        each = [(np.full(len(row), place), row) for place, row in zip(positions, values)] if options.each_seed else []
        survivors = list(map(data.format_survivors, points.values()))
        return ErrorBars(pen, positions, estimate, np.array(list(map(len, values))), each, is_numeric, survivors)

    traced = layout.build_plot(trace, scores, x, Axis(data.score_label, options.logy, options.ylim, shows_metric=True))
    if not (is_numeric or is_the_method):
        _spread_points([[mark for mark in marks if isinstance(mark, BandedLine)] for marks in traced.lines.values()])
    center = CENTER_NAMES[options.center or "mean"]
    method = traced.describe(options, center, layout.unit, summary.interval_kind(layout.pooled_params))
    legend = [entry if is_numeric else entry._replace(line="none") for entry in traced.plot.legend]
    return replace(traced.plot, method=method, notes=layout.collect_notes(), legend=[] if is_the_method else legend)


def _spread_points(lines: list[list[BandedLine]]) -> None:
    """Shift the lines' points so that they stand side by side within each category."""
    for index, marks in enumerate(lines):
        shift = _SPREAD * ((index + 0.5) / len(lines) - 0.5)
        for mark in marks:
            mark.x = mark.x + shift
            mark.single_runs = [(places + shift, scores) for places, scores in mark.single_runs]


def _numeric_axis(
    data: Dataset, options: FigureOptions, name: str, keys: list[GroupKey]
) -> tuple[dict[GroupKey, float], Axis]:
    """Return the position of each value of a numeric parameter, and the axis."""
    values = sorted(value for (value,) in keys)
    if options.logx and values[0] <= 0:
        raise HtsweepError(f"{name} is {values[0]} in some runs, which a log axis cannot show", "leave --logx out")
    is_wide = values[0] > 0 and values[-1] >= 10 * values[0]
    if len(values) > _MAX_TICKS:
        values = [values[round(third * (len(values) - 1) / 3)] for third in range(4)]
    ticks = dict(zip(values, _tick_labels(data, name, values)))
    axis = Axis(data.display_names.name_label(name), options.logx or is_wide, options.xlim, ticks)
    return {key: key[0] for key in keys}, axis


def _category_axis(data: Dataset, name: str, keys: list[GroupKey]) -> tuple[dict[GroupKey, float], Axis]:
    ticks: dict[float, str] = dict(enumerate(_tick_labels(data, name, [value for (value,) in keys])))
    axis = Axis(data.display_names.name_label(name), limits=(-0.5, len(keys) - 0.5), ticks=ticks)
    return dict(zip(keys, ticks)), axis


def _tick_labels(data: Dataset, name: str, values: list[Any]) -> list[str]:
    """Format tick labels. Numbers get three digits, or more if two would look the same."""
    shown = [data.display_names.value_label(name, value) for value in values]
    for digits in range(3, 18):
        words = [f"{item:.{digits}g}" if isinstance(item, float) else parameters.format_value(item) for item in shown]
        if len({*words, "1"}) == len({*shown, 1}):  # also keeps a discount of 0.9995 from showing as 1
            break
    return words


def _plot_heat_map(data: Dataset, options: FigureOptions, names: list[str]) -> Plot:
    """Plot scores against two parameters, with a panel for each method. The panels of a task share a colour scale."""
    options.drop_unused("heat map")
    lined = LineLayout.from_options(data, options, names)
    layout = LineLayout(data, [*lined.panel_params, *lined.line_params], [], names)
    columns, x = _category_axis(data, names[0], list(data.group_for_display(data.runs, names[:1])))
    rows, y = _category_axis(data, names[1], list(data.group_for_display(data.runs, names[1:])))
    summary = CenterAndBand.from_options(options)
    tasks = [name for name in data.task_params if name in layout.panel_params]
    scores, grids, counts = data.penalized_scores(), {}, []
    survivors: dict[GroupKey, dict[tuple[int, int], str]] = defaultdict(dict)
    for panel, panel_runs in layout.group_panels().items():
        grids[panel] = panel_runs[0].key(tasks), np.full((len(rows), len(columns)), np.nan)
        for (across, up), runs in group_by(filter(scores.__contains__, panel_runs), names).items():
            cell = int(rows[up,]), int(columns[across,])
            grids[panel][1][cell] = summary([samples.make_sample(data, runs, scores)], GREY)[0]
            survivors[panel][cell] = data.format_survivors(runs)
            counts.append(len(runs))
    panels = []
    for panel, (task, grid) in grids.items():
        task_grids = np.ma.masked_invalid([other for other_task, other in grids.values() if other_task == task])
        ends = (task_grids.min(), task_grids.max())
        heat_map = HeatMap(grid, ends, data.lower_is_better, data.score_label, survivors[panel])
        panels.append(Panel(layout.panel_title(panel), [heat_map] if task_grids.count() else []))
    center, seeds = CENTER_NAMES[options.center or "mean"], notes.format_seed_range(counts, layout.unit)
    method = [f"{data.score_label}: {center} of {seeds}", "lighter is better"]
    return Plot(panels, x, y, method, layout.collect_notes())
