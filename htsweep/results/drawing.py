"""Laying traces out as a figure that is fit for a paper as it comes. No display is needed."""

from __future__ import annotations

import io
import math
import textwrap
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, NullLocator

from htsweep import params
from htsweep.results.dataset import Dataset, Key
from htsweep.results.readers import Array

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


@matplotlib.rc_context(STYLE)
def draw(
    data: Dataset,
    kind: str,
    traces: dict[Key, dict[Key, Trace]],
    coloured: list[Key],
    names: tuple[list[str], list[str]],
    labels: tuple[str, str],
    axis: dict[str, Any],
    notes: list[str],
) -> Figure:
    drawn = {line for panel in traces.values() for line in panel}
    columns = 2 if len(traces) == 4 else min(len(traces), 3 if len(traces) <= 12 else 5)
    rows, width = math.ceil(len(traces) / columns), max(5.5, 2.35 * columns, 7.0 * (columns > 1))
    unit = "runs" if kind == "profile" or any(note.startswith("pooled") for note in notes) else "seeds"
    handles, counts = [], {}
    for line in drawn:
        seeds = np.concatenate([panel[line].seeds for panel in traces.values() if line in panel])
        counts[line] = (int(seeds[seeds > 0].min(initial=max(seeds))), int(seeds.max()))
    fewest, most = min((c[0] for c in counts.values()), default=0), max((c[1] for c in counts.values()), default=0)
    for index, line in enumerate(coloured if names[1] else ()):
        label = ", ".join(map(params.show, line))
        label = textwrap.fill(label + f" (n = {_span(*counts[line])})" * (fewest < most), int(width * 14))
        handles.append(Line2D([], [], color=COLOURS[index], marker=MARKERS[index], markersize=4, label=f" {label}"))
    if len(drawn) > len(coloured):
        handles.append(Line2D([], [], color=GREY, label=f" {len(drawn) - len(coloured)} that score lower"))
    said = [
        f"Mean of {_span(fewest, most)} {unit[: -1 if most == 1 else None]}"
        + " with its 95% bootstrap interval" * (most > 1)
    ]
    said += ["dotted where some have no value"] * (kind == "curves" and any(a < b for a, b in counts.values()))
    caption = textwrap.fill("; ".join([*said, *notes]) + ".", int(width * 18))
    longest = max((max(map(len, handle.get_label().split("\n"))) for handle in handles), default=1)  # type: ignore[attr-defined]
    across = max(1, min(len(handles), int(width * 15 / (longest + 7))))
    below, above = 0.13 * (caption.count("\n") + 1) + 0.06, 0.2 * (math.ceil(len(handles) / across) + bool(handles))
    height = rows * (3.0 if len(traces) == 1 else 2.35 if columns == 2 else 1.95) + above + below + 0.2
    canvas = Figure(figsize=(width, height), layout="constrained")
    canvas.get_layout_engine().set(rect=(0, below / height, 1, 1 - below / height))  # type: ignore[call-arg, union-attr]
    for number, (panel, lines) in enumerate(traces.items()):
        axes = canvas.add_subplot(rows, columns, number + 1)
        shown = (params.show(v) if n == data.task else f"{n} = {params.show(v)}" for n, v in zip(names[0], panel))
        axes.set_title(textwrap.fill(", ".join(shown), int(width / columns * 13)))
        for line, trace in lines.items():
            _line(axes, trace, kind, coloured.index(line) if line in coloured else None)
        if not lines:
            axes.text(0.5, 0.5, "no results", ha="center", transform=axes.transAxes)
        if axis:
            crowded = max(map(len, axis["words"])) * len(axis["words"]) > 9 * width / columns
            axes.set_xscale(axis["scale"])
            axes.set_xticks(axis["ticks"], axis["words"], rotation=40 * crowded)
            axes.xaxis.set_minor_locator(NullLocator())
        elif kind == "curves" and axes.get_xlim()[1] >= 1000:
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.set_xlabel(labels[0] if number + columns >= len(traces) else "")
        axes.set_ylabel(labels[1] if number % columns == 0 else "")
    if handles:
        title = textwrap.fill(", ".join(names[1]), int(width * 14))
        canvas.legend(
            handles=handles,
            loc="outside upper center",
            ncols=across,
            frameon=False,
            fontsize=8,
            title=title,
            title_fontsize=8,
        )
    canvas.text(0.01, 0.04 / height, caption, fontsize=7, color="#444444", va="bottom")
    return canvas


def _span(low: int, high: int) -> str:
    return f"{low} to {high}" if low < high else str(low)


def _line(axes: Any, trace: Trace, kind: str, colour: int | None) -> None:
    value, low, high = trace.estimate
    if colour is None:
        axes.plot(trace.x, value, color=GREY, linewidth=0.6, zorder=1.8, marker="." if len(value) == 1 else "")
        return
    style = {"color": COLOURS[colour], "linewidth": 1.4, "marker": MARKERS[colour], "markersize": 3.5}
    if kind == "sensitivity" or len(value) == 1:
        axes.errorbar(
            trace.x,
            value,
            [np.maximum(value - low, 0), np.maximum(high - value, 0)],
            capsize=2,
            elinewidth=0.8,
            **style,
        )
        return
    whole = trace.seeds == trace.seeds.max()
    if not whole.all():
        axes.plot(trace.x, value, color=COLOURS[colour], linewidth=1.2, linestyle=":")
    axes.plot(trace.x, np.where(whole, value, np.nan), markevery=max(1, len(value) // 8), **style)
    axes.fill_between(trace.x, low, high, color=COLOURS[colour], alpha=0.15, linewidth=0)


def render(canvas: Figure, kind: str, dpi: int = 200) -> bytes:
    """The file's bytes, which hold no date, so that the same results give the same file."""
    stream, undated = io.BytesIO(), {"pdf": {"CreationDate": None}, "svg": {"Date": None}}
    with matplotlib.rc_context(STYLE):
        canvas.savefig(stream, format=kind, dpi=dpi, metadata=undated.get(kind))
    return stream.getvalue()
