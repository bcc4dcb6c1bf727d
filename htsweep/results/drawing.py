"""Laying traces out as a figure that is fit for a paper as it comes. No display is needed."""

from __future__ import annotations

import io
import math
import textwrap
from dataclasses import dataclass
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, NullLocator

from htsweep import params
from htsweep.results.curves import Array
from htsweep.results.runs import Key

COLOURS = (
    "#0072B2",
    "#D55E00",
    "#009E73",
    "#CC79A7",
    "#E69F00",
    "#56B4E9",
    "#000000",
    "#B8A800",
)  # after Okabe and Ito
MARKERS = "os^DvPX*"  # so that lines differ in a black-and-white print too
GREY = "#BBBBBB"
STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "#E8E8E8",
    "grid.linewidth": 0.6,
    "pdf.fonttype": 42,  # journals refuse Type 3 fonts
    "svg.hashsalt": "htsweep",
    "text.parse_math": False,  # a $ in a parameter is text
    "text.usetex": False,
}


@dataclass
class Trace:
    x: Array
    estimate: Array  # value, low and high at each x
    seeds: Array  # how many each point rests on


@dataclass(frozen=True)
class Ticks:
    """An x axis that shows a parameter's values."""

    scale: str
    places: list[float]
    words: list[str]


@dataclass(frozen=True)
class Plot:
    """All that a figure shows."""

    kind: str
    panels: dict[Key, dict[Key, Trace]]  # each panel's lines
    panel_names: list[str]  # the parameters whose values make a panel's key
    line_names: list[str]
    task: str | None  # the parameter whose value needs no name in a title
    coloured: list[Key]  # the other lines are grey
    x_label: str
    y_label: str
    ticks: Ticks | None
    notes: list[str]


class _Seeds(NamedTuple):
    """The fewest and the most that a point rests on."""

    fewest: int
    most: int

    @property
    def vary(self) -> bool:
        return self.fewest < self.most

    def __str__(self) -> str:
        return f"{self.fewest} to {self.most}" if self.vary else str(self.fewest)


class _Grid(NamedTuple):
    """How the panels are set. Lengths are in inches."""

    rows: int
    columns: int
    width: float  # of the whole figure
    row_height: float


@matplotlib.rc_context(STYLE)
def draw(plot: Plot) -> Figure:
    grid = _grid(len(plot.panels))
    seeds = _seeds_of_lines(plot)
    handles = _legend_entries(plot, seeds, grid.width)
    legend_columns = _legend_columns(handles, grid.width)
    legend_lines = math.ceil(len(handles) / legend_columns) + 1 if handles else 0  # one is its title
    caption = textwrap.fill(_caption(plot, seeds), int(grid.width * 18))

    above = 0.2 * legend_lines
    below = 0.13 * (caption.count("\n") + 1) + 0.06
    height = grid.rows * grid.row_height + above + below + 0.2
    canvas = Figure(figsize=(grid.width, height), layout="constrained")
    canvas.get_layout_engine().set(rect=(0, below / height, 1, 1 - below / height))  # type: ignore[call-arg, union-attr]

    for number, panel in enumerate(plot.panels):
        axes = canvas.add_subplot(grid.rows, grid.columns, number + 1)
        _panel(axes, plot, panel, grid)
        lowest = number + grid.columns >= len(plot.panels)
        leftmost = number % grid.columns == 0
        axes.set_xlabel(plot.x_label if lowest else "")
        axes.set_ylabel(plot.y_label if leftmost else "")
    if handles:
        canvas.legend(
            handles=handles,
            loc="outside upper center",
            ncols=legend_columns,
            frameon=False,
            fontsize=8,
            title=textwrap.fill(", ".join(plot.line_names), int(grid.width * 14)),
            title_fontsize=8,
        )
    canvas.text(0.01, 0.04 / height, caption, fontsize=7, color="#444444", va="bottom")
    return canvas


def _grid(panels: int) -> _Grid:
    if panels == 1:
        return _Grid(rows=1, columns=1, width=5.5, row_height=3.0)
    if panels in (2, 4):
        return _Grid(rows=panels // 2, columns=2, width=7.0, row_height=2.35)
    columns = 3 if panels <= 12 else 5
    return _Grid(rows=math.ceil(panels / columns), columns=columns, width=2.35 * columns, row_height=1.95)


def _seeds_of_lines(plot: Plot) -> dict[Key, _Seeds]:
    """Over all the panels that a line is in. A point that no seed reaches does not count."""
    found = {}
    for line in {line for lines in plot.panels.values() for line in lines}:
        seeds = np.concatenate([lines[line].seeds for lines in plot.panels.values() if line in lines])
        most = int(seeds.max())
        found[line] = _Seeds(int(seeds[seeds > 0].min(initial=most)), most)
    return found


def _overall(seeds: dict[Key, _Seeds]) -> _Seeds:
    fewest = min((line.fewest for line in seeds.values()), default=0)
    most = max((line.most for line in seeds.values()), default=0)
    return _Seeds(fewest, most)


def _legend_entries(plot: Plot, seeds: dict[Key, _Seeds], width: float) -> list[Line2D]:
    handles = []
    if plot.line_names:
        for index, line in enumerate(plot.coloured):
            label = ", ".join(map(params.show, line))
            if _overall(seeds).vary:
                label += f" (n = {seeds[line]})"
            label = textwrap.fill(label, int(width * 14))
            handles.append(Line2D([], [], color=COLOURS[index], marker=MARKERS[index], markersize=4, label=f" {label}"))
    if grey := len(seeds) - len(plot.coloured):
        handles.append(Line2D([], [], color=GREY, label=f" {grey} that score lower"))
    return handles


def _legend_columns(handles: list[Line2D], width: float) -> int:
    lines = [line for handle in handles for line in str(handle.get_label()).split("\n")]
    longest = max(map(len, lines), default=1)
    fitting = int(width * 15 / (longest + 7))
    return max(1, min(len(handles), fitting))


def _caption(plot: Plot, seeds: dict[Key, _Seeds]) -> str:
    overall = _overall(seeds)
    pooled = plot.kind == "profile" or any(note.startswith("pooled") for note in plot.notes)
    unit = "run" if pooled else "seed"
    if overall.most != 1:
        unit += "s"
    mean = f"Mean of {overall} {unit}"
    if overall.most > 1:
        mean += " with its 95% bootstrap interval"
    said = [mean]
    if plot.kind == "curves" and any(line.vary for line in seeds.values()):
        said.append("dotted where some have no value")
    return "; ".join([*said, *plot.notes]) + "."


def _panel(axes: Any, plot: Plot, panel: Key, grid: _Grid) -> None:
    axes.set_title(textwrap.fill(_title(plot, panel), int(grid.width / grid.columns * 13)))
    lines = plot.panels[panel]
    for line, trace in lines.items():
        colour = plot.coloured.index(line) if line in plot.coloured else None
        _line(axes, trace, plot.kind, colour)
    if not lines:
        axes.text(0.5, 0.5, "no results", ha="center", transform=axes.transAxes)
    if plot.ticks:
        words = plot.ticks.words
        crowded = max(map(len, words)) * len(words) > 9 * grid.width / grid.columns
        axes.set_xscale(plot.ticks.scale)
        axes.set_xticks(plot.ticks.places, words, rotation=40 if crowded else 0)
        axes.xaxis.set_minor_locator(NullLocator())
    elif plot.kind == "curves" and axes.get_xlim()[1] >= 1000:
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def _title(plot: Plot, panel: Key) -> str:
    parts = []
    for name, value in zip(plot.panel_names, panel):
        shown = params.show(value)
        parts.append(shown if name == plot.task else f"{name} = {shown}")
    return ", ".join(parts)


def _line(axes: Any, trace: Trace, kind: str, colour: int | None) -> None:
    value, low, high = trace.estimate
    if colour is None:
        axes.plot(trace.x, value, color=GREY, linewidth=0.6, zorder=1.8, marker="." if len(value) == 1 else "")
        return
    style = {"color": COLOURS[colour], "linewidth": 1.4, "marker": MARKERS[colour], "markersize": 3.5}
    if kind == "sensitivity" or len(value) == 1:
        reach = [np.maximum(value - low, 0), np.maximum(high - value, 0)]
        axes.errorbar(trace.x, value, reach, capsize=2, elinewidth=0.8, **style)
        return
    whole = trace.seeds == trace.seeds.max()
    if not whole.all():
        axes.plot(trace.x, value, color=COLOURS[colour], linewidth=1.2, linestyle=":")
    axes.plot(trace.x, np.where(whole, value, np.nan), markevery=max(1, len(value) // 8), **style)
    axes.fill_between(trace.x, low, high, color=COLOURS[colour], alpha=0.15, linewidth=0)


def render(canvas: Figure, kind: str, dpi: int = 200) -> bytes:
    """The file's bytes, which hold no date, so that the same results give the same file."""
    stream = io.BytesIO()
    undated = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}
    with matplotlib.rc_context(STYLE):
        canvas.savefig(stream, format=kind, dpi=dpi, metadata=undated.get(kind))
    return stream.getvalue()
