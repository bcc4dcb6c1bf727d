"""What all line plots share: which runs form each line and panel, the legend, and the band around a line."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Optional, Union

import numpy as np

from htsweep import params
from htsweep.errors import HtsweepError
from htsweep.results import methods, notes, statistics
from htsweep.results.curves import Array, Curve
from htsweep.results.dataset import Dataset
from htsweep.results.figures import palette
from htsweep.results.figures.look import Look
from htsweep.results.figures.marks import ENDS, GREY, Level, Line, Pen, Unfinished
from htsweep.results.figures.plot import Axis, Entry, Panel, Plot
from htsweep.results.runs import Key, Record, group, varying_within
from htsweep.results.statistics import Sample

MAX_PANELS = 128
CENTERS: dict[str, statistics.Statistic] = {"mean": statistics.mean, "median": statistics.median, "iqm": statistics.iqm}
CENTER_WORDS = {"mean": "mean", "median": "median", "iqm": "interquartile mean"}

Tracer = Callable[[list[Record], Pen], Optional[Union[Line, Level]]]


@dataclass(frozen=True)
class Summary:
    """Computes the centre of several runs and the band around it."""

    statistic: statistics.Statistic
    band: str

    @classmethod
    def of(cls, options: Look, center: str = "mean") -> Summary:
        return cls(CENTERS[options.center or center], options.band or "ci")

    def __call__(self, tasks: Sequence[Sample], pen: Pen) -> Array:
        """Return the value, the low end and the high end."""
        rows = np.concatenate([stratum.values for task in tasks for stratum in task])
        band = "none" if pen is GREY or len(rows) < 2 else self.band
        if band == "ci":
            return np.array(np.broadcast_arrays(*statistics.estimate(tasks, self.statistic)))
        value = statistics.value_of(tasks, self.statistic)
        half_width = rows.std(axis=0, ddof=1) if band == "std" else np.nan
        return np.array([value, value - half_width, value + half_width])

    def interval(self, pooled: object) -> str:
        """Name the kind of interval that is used on one task."""
        has_a_formula = self.statistic is statistics.mean or (self.statistic is statistics.iqm and not pooled)
        return "t" if has_a_formula else "bootstrap"


@dataclass
class Arrangement:
    """The assignment of runs to panels and lines."""

    data: Dataset
    panel_names: list[str]
    line_names: list[str]
    spanned: list[str]  # the parameters whose values all lie on one line, such as the x axis
    unfinished: Mapping[Record, Curve] = field(default_factory=dict)  # drawn one by one, beside the lines

    @classmethod
    def of(cls, data: Dataset, options: Look, spanned: Sequence[str] = ()) -> Arrangement:
        """Arrange a dataset. By default each task has a panel and each method a line."""
        typed = methods.chosen(data, options.line) if options.line else []
        requested = data.resolve(options.panel) if options.panel else [name for name in data.tasks if name not in typed]
        panel_names = [name for name in requested if name not in spanned]
        if options.line:
            line_names = [name for name in typed if name not in (*panel_names, *spanned)]
        else:
            line_names = _line_names(data, panel_names, spanned)
        return cls(data, panel_names, line_names, list(spanned))

    def panels(self) -> dict[Key, list[Record]]:
        panels = self.data.grouped(self.data.records, self.panel_names)
        if len(panels) > MAX_PANELS:
            raise HtsweepError(f"that would be {len(panels)} panels", "choose fewer with -w KEY=VALUE, or set --panel")
        return panels

    def title(self, panel: Key) -> str:
        """Return a panel's title. Values other than tasks and labels are shown with their parameter's name."""
        display_names, parts = self.data.wording, []
        for name, value in zip(self.panel_names, panel):
            shown = display_names.value(name, value)
            is_plain = isinstance(shown, str) and (name in self.data.tasks or shown != value)
            parts.append(shown if is_plain else f"{display_names.name(name)} = {params.show(shown)}")
        return ", ".join(parts)

    @cached_property
    def pooled(self) -> list[str]:
        """The parameters that have several values within one point of a line."""
        points = group(self.data.records, [*self.panel_names, *self.line_names, *self.spanned])
        return varying_within(points.values(), self.data.varying)

    @property
    def unit(self) -> str:
        return "run" if self.pooled or self.data.repeats else "seed"

    def notes(self, of_curves: bool = False) -> list[str]:
        pooled = [f"pooled over {', '.join(self.pooled)}"] if self.pooled else []
        return notes.of(self.data, of_curves, unfinished=self.unfinished, penalized=not of_curves) + pooled

    def plot(self, trace: Tracer, drawn: Mapping[Record, object], x: Axis, y: Axis) -> Traced:
        """Build the plot, calling `trace` for each line of each panel. `drawn` has the runs with values to show."""
        data = self.data
        if not (drawn or self.unfinished):
            raise HtsweepError(f"no run of {data.title} has a {data.score_name}", "see `htsweep table --runs`")
        pens = palette.pens(data, self.line_names, data.grouped([*drawn, *self.unfinished], self.line_names))
        marks: dict[Key, list[Line | Level]] = {key: [] for key in pens}
        panels = []
        for panel, panel_runs in self.panels().items():
            panels.append(Panel(self.title(panel), []))
            for line, line_runs in data.grouped(filter(drawn.__contains__, panel_runs), self.line_names).items():
                if mark := trace(line_runs, pens[line]):
                    marks[line].append(mark)
                    panels[-1].marks.append(mark)
            for run in filter(self.unfinished.__contains__, panel_runs):
                colour = pens[run.key(self.line_names)].colour
                panels[-1].marks.append(Unfinished(colour, self.unfinished[run], run.state))
        lines = {key: line_marks for key, line_marks in marks.items() if line_marks}
        plot = Plot(
            panels, x, y, [], [], self._legend(lines) + self._legend_of_unfinished(pens, lines), self._legend_title()
        )
        return Traced(plot, {data.wording.words(self.line_names, key): line_marks for key, line_marks in lines.items()})

    def _legend(self, lines: Mapping[Key, list[Line | Level]]) -> list[Entry]:
        data, runs = self.data, group(self.data.records, self.line_names)

        def label(key: Key) -> str:
            words = data.wording.words(self.line_names, key) if self.line_names else data.title
            return notes.with_survivors(words, data, runs[key])

        entries = [
            Entry(label(key), first.pen, "--" if isinstance(first, Level) else "-")
            for key, (first, *_) in lines.items()
            if first.pen is not GREY
        ]
        if grey := len(lines) - len(entries):
            entries.append(Entry(f"{grey} that score worse", GREY))
        return entries if self.line_names or data.failed else []

    def _legend_of_unfinished(self, pens: Mapping[Key, Pen], lines: Container[Key]) -> list[Entry]:
        """Return legend entries for methods that have only unfinished runs, and for each state's marker."""
        by_line = self.data.grouped(self.unfinished, self.line_names) if self.line_names else {}
        entries = [
            Entry(self.data.wording.words(self.line_names, key), Pen(pens[key].colour), "-.")
            for key in by_line
            if key not in lines and pens[key] is not GREY
        ]
        states = {run.state for run in self.unfinished}
        return entries + [
            Entry(state, Pen("#555555", marker), "-.") for state, marker in ENDS.items() if state in states
        ]

    def _legend_title(self) -> str:
        """Return the legend's title, which numbers and switches need and method names do not."""
        names, display_names = self.line_names, self.data.wording
        shown = [display_names.value(name, value) for name in names for value in self.data.values(name) - {None}]
        if (
            len(names) == 1
            and display_names.name(names[0]) == names[0]
            and all(isinstance(value, str) for value in shown)
        ):
            return ""
        return ", ".join(map(display_names.name, names))


def _line_names(data: Dataset, panel_names: list[str], spanned: Sequence[str]) -> list[str]:
    """Return the parameters that tell lines apart, without those that follow from the task."""
    tasks = [name for name in data.tasks if name not in (*panel_names, *spanned) and name in data.varying]
    fixed = [*data.tasks, *(name for name in panel_names if not methods.is_numeric(data, name))]
    others = [name for name in (*spanned, *panel_names) if name not in fixed]
    return [*tasks, *methods.parameters(data, list(dict.fromkeys(fixed)), others)]


@dataclass
class Traced:
    """A plot without its caption, and the lines that it shows."""

    plot: Plot
    lines: dict[str, list[Line | Level]]  # each line's marks in all panels, by its label

    @property
    def marks(self) -> list[Line]:
        return [mark for marks in self.lines.values() for mark in marks if isinstance(mark, Line)]

    def method(self, options: Look, center: str, unit: str, interval: str) -> list[str]:
        """Return the first parts of the caption, which say what the lines and bands show."""
        counts = {
            label: [int(count) for mark in marks if isinstance(mark, Line) for count in set(mark.seeds) if count]
            for label, marks in self.lines.items()
        }
        all_counts = [count for line_counts in counts.values() for count in line_counts]
        bands = {"ci": f" with its 95% {interval} interval", "std": " and their standard deviation"}
        has_band = any(np.isfinite(mark.estimate[1]).any() for mark in self.marks)
        band = bands.get(options.band or "ci", "") if has_band else ""
        parts = [f"{center[0].upper()}{center[1:]} of {notes.seeds(all_counts, unit)}{band}"]
        fewer = [
            f"{label} has {notes.seeds(line_counts, unit)}"
            for label, line_counts in counts.items()
            if line_counts and max(line_counts) < max(all_counts)
        ]
        if fewer:
            parts.append(notes.listing(fewer))
        if (options.band or "ci") == "ci" and 1 < max(all_counts, default=0) < statistics.ENOUGH_SEEDS:
            parts.append(notes.FEW_SEEDS)
        if options.each_seed:
            parts.append(f"single {unit}s are drawn faintly")
        if len(self.marks) < sum(map(len, self.lines.values())):
            parts.append("a dashed line is a single published score")
        return parts + self._beyond_a_log_axis(options)

    def _beyond_a_log_axis(self, options: Look) -> list[str]:
        values = np.concatenate([[], *(mark.estimate[0] for mark in self.marks)])
        if options.logy and not (values > 0).any():
            raise HtsweepError("no value is above 0, so a log axis cannot show any", "leave --logy out")
        return ["values of 0 or less lie below the log axis"] if options.logy and (values <= 0).any() else []
