"""What all line plots share: which runs form each line and panel, the legend, and the band around a line."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Union

import numpy as np

from htsweep.analysis import methods_and_tasks, notes
from htsweep.analysis.dataset import Dataset
from htsweep.analysis.figures import palette
from htsweep.analysis.figures.elements import (
    END_MARKERS,
    GREY,
    Axis,
    BandedLine,
    LegendEntry,
    LevelLine,
    Panel,
    Pen,
    Plot,
    UnfinishedLine,
)
from htsweep.analysis.figures.options import FigureOptions
from htsweep.analysis.run_result import GroupKey, RunResult, group_by, varying_within
from htsweep.analysis.stats import estimates
from htsweep.analysis.stats.estimates import Sample
from htsweep.metrics.curve import Array, Curve
from htsweep.model import parameters
from htsweep.model.errors import HtsweepError

MAX_PANELS = 128
CENTER_STATISTICS = {"mean": estimates.mean, "median": estimates.median, "iqm": estimates.iqm}
CENTER_NAMES = {"mean": "mean", "median": "median", "iqm": "interquartile mean"}

LineBuilder = Callable[[list[RunResult], Pen], Union[BandedLine, LevelLine, None]]


@dataclass(frozen=True)
class CenterAndBand:
    """How the centre of several runs and the band around it are computed."""

    statistic: estimates.Statistic
    band: str

    @classmethod
    def from_options(cls, options: FigureOptions, center: str = "mean") -> CenterAndBand:
        return cls(CENTER_STATISTICS[options.center or center], options.band or "ci")

    def __call__(self, tasks: Sequence[Sample], pen: Pen) -> Array:
        """Return the value, the low end and the high end."""
        rows = np.concatenate([stratum.values for task in tasks for stratum in task])
        band = "none" if pen is GREY or len(rows) < 2 else self.band
        if band == "ci":
            return np.array(np.broadcast_arrays(*estimates.estimate(tasks, self.statistic)))
        value = estimates.point_estimate(tasks, self.statistic)
        half_width = rows.std(axis=0, ddof=1) if band == "std" else np.nan
        return np.array([value, value - half_width, value + half_width])

    def interval_kind(self, pooled: object) -> str:
        """Name the kind of interval that is used on one task."""
        has_a_formula = self.statistic is estimates.mean or (self.statistic is estimates.iqm and not pooled)
        return "t" if has_a_formula else "bootstrap"


@dataclass
class LineLayout:
    """The assignment of runs to panels and lines."""

    data: Dataset
    panel_params: list[str]
    line_params: list[str]
    spanned: list[str]  # the parameters whose values all lie on one line, such as the x axis
    unfinished: Mapping[RunResult, Curve] = field(default_factory=dict)  # drawn one by one, beside the lines

    @classmethod
    def from_options(cls, data: Dataset, options: FigureOptions, spanned: Sequence[str] = ()) -> LineLayout:
        """Arrange a dataset. By default each task has a panel and each method a line."""
        typed = methods_and_tasks.choose_method_params(data, options.line) if options.line else []
        untyped_tasks = [name for name in data.task_params if name not in typed]
        requested = data.resolve_params(options.panel) if options.panel else untyped_tasks
        panel_names = [name for name in requested if name not in spanned]
        if options.line:
            line_names = [name for name in typed if name not in (*panel_names, *spanned)]
        else:
            line_names = _choose_line_params(data, panel_names, spanned)
        return cls(data, panel_names, line_names, list(spanned))

    def group_panels(self) -> dict[GroupKey, list[RunResult]]:
        panels = self.data.group_for_display(self.data.runs, self.panel_params)
        if len(panels) > MAX_PANELS:
            raise HtsweepError(f"that would be {len(panels)} panels", "choose fewer with -w KEY=VALUE, or set --panel")
        return panels

    def panel_title(self, panel: GroupKey) -> str:
        """Return a panel's title. Values other than tasks and labels are shown with their parameter's name."""
        display_names, parts = self.data.display_names, []
        for name, value in zip(self.panel_params, panel):
            shown = display_names.value_label(name, value)
            is_plain = isinstance(shown, str) and (name in self.data.task_params or shown != value)
            parts.append(shown if is_plain else f"{display_names.name_label(name)} = {parameters.format_value(shown)}")
        return ", ".join(parts)

    @cached_property
    def pooled_params(self) -> list[str]:
        """The parameters that have several values within one point of a line."""
        points = group_by(self.data.runs, [*self.panel_params, *self.line_params, *self.spanned])
        return varying_within(points.values(), self.data.varying)

    @property
    def unit(self) -> str:
        return "run" if self.pooled_params or self.data.repeats else "seed"

    def collect_notes(self, of_curves: bool = False) -> list[str]:
        pooled = [f"pooled over {', '.join(self.pooled_params)}"] if self.pooled_params else []
        return notes.collect_notes(self.data, of_curves, unfinished=self.unfinished, penalized=not of_curves) + pooled

    def build_plot(self, trace: LineBuilder, drawn: Mapping[RunResult, object], x: Axis, y: Axis) -> LinePlot:
        """Build the plot, calling `trace` for each line of each panel. `drawn` has the runs with values to show."""
        data = self.data
        if not (drawn or self.unfinished):
            raise HtsweepError(f"no run of {data.title} has a {data.score_name}", "see `htsweep table --runs`")
        all_lines = data.group_for_display([*drawn, *self.unfinished], self.line_params)
        pens = palette.choose_pens(data, self.line_params, all_lines)
        marks: dict[GroupKey, list[BandedLine | LevelLine]] = {key: [] for key in pens}
        panels = []
        for panel, panel_runs in self.group_panels().items():
            panels.append(Panel(self.panel_title(panel), []))
            shown = [run for run in panel_runs if run in drawn]
            for line, line_runs in data.group_for_display(shown, self.line_params).items():
                if mark := trace(line_runs, pens[line]):
                    marks[line].append(mark)
                    panels[-1].marks.append(mark)
            for run in filter(self.unfinished.__contains__, panel_runs):
                colour = pens[run.key(self.line_params)].colour
                panels[-1].marks.append(UnfinishedLine(colour, self.unfinished[run], run.state))
        lines = {key: line_marks for key, line_marks in marks.items() if line_marks}
        legend = self._legend(lines) + self._unfinished_legend(pens, lines)
        plot = Plot(panels, x, y, [], [], legend, self._legend_title())
        return LinePlot(plot, {self._line_label(key): line_marks for key, line_marks in lines.items()})

    def _line_label(self, key: GroupKey) -> str:
        return self.data.display_names.join_labels(self.line_params, key)

    def _legend(self, lines: Mapping[GroupKey, list[BandedLine | LevelLine]]) -> list[LegendEntry]:
        data, runs = self.data, group_by(self.data.runs, self.line_params)

        def label(key: GroupKey) -> str:
            return notes.add_survivors(self._line_label(key) if self.line_params else data.title, data, runs[key])

        entries = [
            LegendEntry(label(key), first.pen, "--" if isinstance(first, LevelLine) else "-")
            for key, (first, *_) in lines.items()
            if first.pen is not GREY
        ]
        if grey := len(lines) - len(entries):
            entries.append(LegendEntry(f"{grey} that score worse", GREY))
        return entries if self.line_params or data.failed else []

    def _unfinished_legend(self, pens: Mapping[GroupKey, Pen], lines: Container[GroupKey]) -> list[LegendEntry]:
        """Return legend entries for methods that have only unfinished runs, and for each state's marker."""
        by_line = self.data.group_for_display(self.unfinished, self.line_params) if self.line_params else {}
        keys = [key for key in by_line if key not in lines and pens[key] is not GREY]
        entries = [LegendEntry(self._line_label(key), Pen(pens[key].colour), "-.") for key in keys]
        states = {run.state for run in self.unfinished}
        markers = {state: marker for state, marker in END_MARKERS.items() if state in states}
        return entries + [LegendEntry(state, Pen("#555555", marker), "-.") for state, marker in markers.items()]

    def _legend_title(self) -> str:
        """Return the legend's title, which numbers and switches need and method names do not."""
        names, display_names = self.line_params, self.data.display_names
        labels = [display_names.name_label(name) for name in names]
        if len(names) == 1 and labels == names:
            values = self.data.param_values(names[0]) - {None}
            if all(isinstance(display_names.value_label(names[0], value), str) for value in values):
                return ""
        return ", ".join(labels)


def _choose_line_params(data: Dataset, panel_names: list[str], spanned: Sequence[str]) -> list[str]:
    """Return the parameters that tell lines apart, without those that follow from the task."""
    tasks = [name for name in data.task_params if name not in (*panel_names, *spanned) and name in data.varying]
    fixed = [*data.task_params, *(name for name in panel_names if not methods_and_tasks.is_numeric(data, name))]
    others = [name for name in (*spanned, *panel_names) if name not in fixed]
    return [*tasks, *methods_and_tasks.guess_method_params(data, list(dict.fromkeys(fixed)), others)]


@dataclass
class LinePlot:
    """A plot without its caption, and the lines that it shows."""

    plot: Plot
    lines: dict[str, list[BandedLine | LevelLine]]  # each line's marks in all panels, by its label

    @property
    def marks(self) -> list[BandedLine]:
        return [mark for marks in self.lines.values() for mark in marks if isinstance(mark, BandedLine)]

    def describe(self, options: FigureOptions, center: str, unit: str, interval: str) -> list[str]:
        """Return the first parts of the caption, which say what the lines and bands show."""
        counts = {
            label: [int(count) for mark in marks if isinstance(mark, BandedLine) for count in set(mark.seeds) if count]
            for label, marks in self.lines.items()
        }
        all_counts = [count for line_counts in counts.values() for count in line_counts]
        bands = {"ci": f" with its 95% {interval} interval", "std": " and their standard deviation"}
        has_band = any(np.isfinite(mark.estimate[1]).any() for mark in self.marks)
        band = bands.get(options.band or "ci", "") if has_band else ""
        parts = [f"{center[0].upper()}{center[1:]} of {notes.format_seed_range(all_counts, unit)}{band}"]
        fewer = [
            f"{label} has {notes.format_seed_range(line_counts, unit)}"
            for label, line_counts in counts.items()
            if line_counts and max(line_counts) < max(all_counts)
        ]
        if fewer:
            parts.append(notes.short_list(fewer))
        if (options.band or "ci") == "ci" and 1 < max(all_counts, default=0) < estimates.ENOUGH_SEEDS:
            parts.append(notes.FEW_SEEDS_NOTE)
        if options.each_seed:
            parts.append(f"single {unit}s are drawn faintly")
        if len(self.marks) < sum(map(len, self.lines.values())):
            parts.append("a dashed line is a single published score")
        return parts + self._log_axis_notes(options)

    def _log_axis_notes(self, options: FigureOptions) -> list[str]:
        values = np.concatenate([[], *(mark.estimate[0] for mark in self.marks)])
        if options.logy and not (values > 0).any():
            raise HtsweepError("no value is above 0, so a log axis cannot show any", "leave --logy out")
        return ["values of 0 or less lie below the log axis"] if options.logy and (values <= 0).any() else []
