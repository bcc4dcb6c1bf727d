"""The elements of a figure: marks that draw themselves, and the `Plot` that holds them with its axes and text."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from htsweep.analysis.stats.estimates import Estimate
from htsweep.analysis.tables import formats
from htsweep.metrics.curve import Array, Curve

_MARKERS_ON_A_LINE = 5
END_MARKERS = {"running": ">", "failed": "x", "cancelled": "|"}  # the marker at the end of an unfinished run, by state
_MAX_NUMBERED_CELLS = 64  # a larger heat map has a colour bar in place of numbers


class Pen(NamedTuple):
    """The colour and marker of one method."""

    colour: str
    marker: str = ""  # so that lines differ in grey print too


GREY = Pen("#bbbbbb")


class Mark(Protocol):
    """Something that draws itself in a panel."""

    def draw(self, axes: Any) -> None: ...


@dataclass
class BandedLine:
    """A line with a band. It is dotted where some seeds have no value."""

    pen: Pen
    x: Array
    estimate: Array  # value, low and high at each x
    seeds: Array  # the number of runs behind each point
    single_runs: Sequence[Curve] = ()  # drawn faintly behind the line

    def draw(self, axes: Any) -> None:
        value, low, high = self.estimate
        colour = self.pen.colour
        for run in self.single_runs:
            axes.plot(*run, color=colour, linewidth=0.4, alpha=0.45, zorder=1.9)
        if self.pen is GREY:
            axes.plot(self.x, value, color=colour, linewidth=0.6, zorder=1.8)
            return
        is_complete = self.seeds == self.seeds.max()
        if not is_complete.all():
            axes.plot(self.x, value, color=colour, linewidth=1, linestyle=":")
        stride = max(1, int(is_complete.sum()) // _MARKERS_ON_A_LINE)
        marked = [int(index) for index in np.flatnonzero(is_complete)[::-stride]]
        axes.plot(self.x, np.where(is_complete, value, np.nan), markevery=marked, **line_style(self.pen))
        if np.isfinite(low).any():
            axes.fill_between(self.x, low, high, color=colour, alpha=0.16, linewidth=0)


@dataclass
class ErrorBars(BandedLine):
    """Points with error bars."""

    joined: bool = False
    survivors: Sequence[str] = ()  # for each point, such as "3 of 5" if some of its runs failed

    def draw(self, axes: Any) -> None:
        value, low, high = self.estimate
        for run in self.single_runs:
            axes.plot(*run, ".", color=self.pen.colour, markersize=2.5, alpha=0.5, zorder=1.9)
        for x, y, words in zip(self.x, value, self.survivors):
            if words and self.pen is not GREY:
                axes.annotate(words, (x, y), (3, 3), textcoords="offset points", color=self.pen.colour, size="x-small")
        options = line_style(self.pen) | {"linestyle": "-" if self.joined else "none"}
        if self.pen is GREY:
            axes.plot(self.x, value, zorder=1.8, **options | {"marker": ".", "linewidth": 0.6})
        else:
            errors = [np.maximum(value - low, 0), np.maximum(high - value, 0)]
            axes.errorbar(self.x, value, errors, capsize=2, elinewidth=0.8, **options)


@dataclass
class UnfinishedLine:
    """One unfinished run, with a marker for its state at its end."""

    colour: str
    curve: Curve
    state: str

    def draw(self, axes: Any) -> None:
        ends = [int(index) for index in np.flatnonzero(np.isfinite(self.curve[1]))[-1:]]
        options = line_style(Pen(self.colour, END_MARKERS[self.state])) | {"linewidth": 0.8, "markersize": 4.5}
        axes.plot(*self.curve, linestyle="-.", markevery=ends, alpha=0.85, zorder=1.95, **options)


@dataclass
class LevelLine:
    """A horizontal line, for a score that has no position on the x axis."""

    pen: Pen
    value: float

    def draw(self, axes: Any) -> None:
        axes.axhline(self.value, **line_style(self.pen) | {"linestyle": "--", "linewidth": 1})
        axes.update_datalim([(0, self.value)], updatex=False)
        axes.autoscale_view()


@dataclass
class IntervalBars:
    """Estimates with their intervals, one in each row from the top."""

    pens: list[Pen]
    estimates: list[Estimate]
    even: float | None = None  # the value that favours neither group

    def draw(self, axes: Any) -> None:
        axes.use_sticky_edges = False
        for row, (pen, (value, low, high)) in enumerate(zip(self.pens, self.estimates)):
            if np.isfinite(low):
                axes.barh(row, high - low, 0.6, left=low, color=pen.colour, alpha=0.6, linewidth=0, zorder=2)
            axes.plot([value, value], [row - 0.3, row + 0.3], color="black", linewidth=1.1, solid_capstyle="butt")
        if self.even is not None:
            axes.axvline(self.even, color="#666666", linewidth=0.7, linestyle="--")
        axes.set_ylim(len(self.pens) - 0.5, -0.5)
        axes.grid(False, axis="y")
        axes.tick_params(axis="y", length=0)
        axes.spines["left"].set_visible(False)


@dataclass
class HeatMap:
    """A heat map of scores."""

    values: Array  # a row for each y, NaN where there is no score
    ends: tuple[float, float]  # of the colour scale
    lower: bool  # whether lower is better; better scores get lighter cells
    label: str
    survivors: Mapping[tuple[int, int], str]  # by row and column, such as "3 of 5" if some runs failed

    def draw(self, axes: Any) -> None:
        low, high = self.ends
        edges = [np.arange(count + 1) - 0.5 for count in self.values.shape[::-1]]
        mesh = axes.pcolormesh(*edges, self.values, vmin=low, vmax=high, cmap="cividis_r" if self.lower else "cividis")
        axes.grid(False)
        is_numbered = self.values.size <= _MAX_NUMBERED_CELLS
        if not is_numbered:
            axes.figure.colorbar(mesh, ax=axes, label=self.label)
        size = float(np.nanmedian(np.abs(self.values))) if np.isfinite(self.values).any() else None
        for (row, column), value in np.ndenumerate(self.values):
            survivors = self.survivors.get((row, column))
            if np.isfinite(value) and (is_numbered or survivors):
                colour = "white" if sum(mesh.to_rgba(value)[:3]) < 1.45 else "black"
                lines = [is_numbered and formats.format_number(value, size), survivors and f"({survivors})"]
                text = "\n".join(line for line in lines if line)
                axes.text(column, row, text, ha="center", va="center", color=colour, size="small")


def line_style(pen: Pen) -> dict[str, Any]:
    return {"color": pen.colour, "marker": pen.marker, "linewidth": 1.2, "markersize": 3}


@dataclass(frozen=True)
class Axis:
    label: str = ""
    log: bool = False
    limits: tuple[float | None, ...] = ()
    ticks: dict[float, str] | None = None  # position -> text, if the axis shows parameter values or names
    shows_metric: bool = False


class Panel(NamedTuple):
    title: str
    marks: list[Mark]
    x: Axis | None = None  # the panel's own axes, in a plot of several metrics
    y: Axis | None = None


class LegendEntry(NamedTuple):
    label: str
    pen: Pen
    line: Literal["-", "--", "-.", "none"] = "-"


@dataclass
class Plot:
    """The numbers and text of a figure, before it is drawn."""

    panels: list[Panel]
    x: Axis
    y: Axis
    method: list[str]  # the first parts of the caption, on how the numbers were computed
    notes: list[str]
    legend: list[LegendEntry] = field(default_factory=list)
    legend_title: str = ""
    rows: int = 0  # the number of names, if the y axis is a list of names
    panels_per_metric: int = 0  # set if it shows several metrics

    def axes_of(self, panel: Panel) -> tuple[Axis, Axis]:
        return panel.x or self.x, panel.y or self.y

    @property
    def caption(self) -> str:
        return "; ".join([*self.method, *self.notes]) + "."
