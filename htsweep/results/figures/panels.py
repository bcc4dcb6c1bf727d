"""Draw one panel in matplotlib axes."""

from __future__ import annotations

import math
from typing import Any

from matplotlib import ticker

from htsweep.results.figures.plot import Axis, Panel, Plot


def draw_panel(axes: Any, plot: Plot, panel: Panel) -> None:
    """Draw a panel without its title and axis labels, which depend on its position."""
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(True, color="#e8e8e8", linewidth=0.5)
    axes.set_axisbelow(True)
    for axis, set_scale in ((plot.x, axes.set_xscale), (plot.y, axes.set_yscale)):
        if axis.log and panel.marks:
            set_scale("log")
    for mark in panel.marks:
        mark.draw(axes)
    if not panel.marks:
        axes.text(0.5, 0.5, "no results", ha="center", transform=axes.transAxes)
    if plot.x.limits:
        axes.set_xlim(_resolve_limits(plot.x, *axes.get_xlim()))
    if plot.y.limits:
        axes.set_ylim(_resolve_limits(plot.y, *axes.get_ylim()))
    _set_ticks(axes.xaxis, plot.x, short_from=10_000 if plot.rows else 1000)
    _set_ticks(axes.yaxis, plot.y, short_from=10_000)


def _resolve_limits(axis: Axis, data_low: float, data_high: float) -> tuple[float, float]:
    """Return an axis's limits. An open end comes from the data, unless that would reverse the axis."""
    low, high = axis.limits
    if low is None:
        high = data_high if high is None else high
        return (data_low if data_low < high else high - (abs(high) / 2 or 1)), high
    if high is None:
        return low, (data_high if data_high > low else low + (abs(low) or 1))
    return low, high


def _set_ticks(mpl_axis: Any, axis: Axis, short_from: float) -> None:
    """Set an axis's ticks. Numbers from `short_from` on are written as 20k or 3M."""
    low, high = sorted(mpl_axis.get_view_interval())
    mpl_axis.set_minor_locator(ticker.NullLocator())
    if axis.ticks is not None:
        shown = {place: word for place, word in axis.ticks.items() if low <= place <= high}
        mpl_axis.set_ticks(list(shown), list(shown.values()))
    elif mpl_axis.get_scale() == "log":
        decades = math.log10(high / low)
        linear = ticker.MaxNLocator(4, steps=[1, 2, 5, 10])
        mpl_axis.set_major_locator(linear if decades < 1 else ticker.LogLocator(subs=(1, 3) if decades < 2.5 else (1,)))
        mpl_axis.set_major_formatter(lambda value, _: _format_short(value) if value >= short_from else f"{value:g}")
    else:
        mpl_axis.set_major_locator(ticker.MaxNLocator("auto", steps=[1, 2, 2.5, 5, 10], min_n_ticks=3))
        if max(-low, high) >= short_from:
            mpl_axis.set_major_formatter(_format_short)


def _format_short(value: float, _: object = None) -> str:
    return ticker.EngFormatter(sep="", useMathText=False, usetex=False).format_eng(value)
