"""Draw a `Plot` with matplotlib: its panels, legend and caption. Lengths are in inches, and no display is needed."""

from __future__ import annotations

import io
import math
import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib import ticker
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from htsweep.analysis.figures import elements
from htsweep.analysis.figures.elements import Axis, Panel, Plot
from htsweep.model.errors import HtsweepError
from htsweep.util.console import log

_PAGE_WIDTH = 7.0  # the text width of a paper
_MIN_PANEL_SIZE = 0.9, 0.8  # the smallest readable width and height of a panel, with its ticks
_LETTER_WIDTH, _LINE_HEIGHT = 0.56 / 72, 1.25 / 72  # letter width and line height, for each point of font size
# A $ is shown as typed.
_PLAIN_TEXT_RC: Any = {"text.parse_math": False, "text.usetex": False, "axes.formatter.use_mathtext": False}
_SAVE_RC: Any = {"pdf.fonttype": 42, "ps.fonttype": 42, "svg.hashsalt": "htsweep"}  # journals refuse Type 3 fonts


class _PaperFigure(Figure):
    """A figure that applies our settings on saving, which is when matplotlib reads them."""

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with matplotlib.rc_context(_SAVE_RC):
            super().savefig(*arguments, **options)

    def _repr_png_(self) -> bytes:
        """Return the image that a notebook shows."""
        return encode_figure(self, "png", dpi=120)


def encode_figure(figure: Figure, kind: str, dpi: int = 300, provenance: str = "") -> bytes:
    """Return the figure as a file's bytes. They hold no date, so the same results give the same file."""
    stream = io.BytesIO()
    undated = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}
    described = {"Subject" if kind == "pdf" else "Description": provenance} if provenance else {}
    with matplotlib.rc_context(_SAVE_RC):
        figure.savefig(stream, format=kind, dpi=dpi, metadata={**undated.get(kind, {}), **described})
    return stream.getvalue()


def _draw_panel(axes: Any, plot: Plot, panel: Panel) -> None:
    """Draw a panel without its title and axis labels, which depend on its position."""
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(True, color="#e8e8e8", linewidth=0.5)
    axes.set_axisbelow(True)
    x, y = plot.axes_of(panel)
    for axis, set_scale in ((x, axes.set_xscale), (y, axes.set_yscale)):
        if axis.log and panel.marks:
            set_scale("log")
    for mark in panel.marks:
        mark.draw(axes)
    if not panel.marks:
        axes.text(0.5, 0.5, "no results", ha="center", transform=axes.transAxes)
    if x.limits:
        axes.set_xlim(_resolve_limits(x, *axes.get_xlim()))
    if y.limits:
        axes.set_ylim(_resolve_limits(y, *axes.get_ylim()))
    _set_ticks(axes.xaxis, x, short_from=10_000 if plot.rows else 1000)
    _set_ticks(axes.yaxis, y, short_from=10_000)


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


class _Page(NamedTuple):
    rows: int
    columns: int
    width: float
    height: float  # of the panels alone

    @property
    def font_size(self) -> float:
        return 8 if self.width / self.columns > 1.6 else 7


@matplotlib.rc_context(_PLAIN_TEXT_RC)
def draw_figure(plot: Plot, size: Sequence[float] = (), columns: int = 0, caption: bool = True) -> Figure:
    """Draw a plot in a new figure. `size` is the figure's width and height; a height of 0 is chosen automatically."""
    page = _plan_page(plot, size, columns)
    small = page.font_size - 1
    text = _wrap(plot.caption, page.width - 0.1, small - 0.5) if caption else ""
    below = (text.count("\n") + 1) * (small - 0.5) * _LINE_HEIGHT + 0.05 if text else 0
    x_label = plot.axes_of(plot.panels[0])[0].label
    is_shared = bool(plot.rows and plot.panels[1:] and x_label)  # then all panels share one x label
    line = page.font_size * _LINE_HEIGHT if is_shared else 0
    legend_columns = _legend_columns(plot, page.width, page.font_size)
    above = (math.ceil(len(plot.legend) / legend_columns) + bool(plot.legend_title)) * page.font_size * 1.5 / 72
    height = size[1] if size and size[1] else page.height + above + below
    page = page._replace(height=height - above - below)
    _check_panel_size(plot, page, has_caption=bool(text))

    with matplotlib.rc_context({"font.size": page.font_size}):
        figure = _PaperFigure(figsize=(page.width, height))
        share = (below + line) / height
        figure.set_layout_engine("constrained", rect=(0, share, 1, 1 - share), h_pad=0.03, w_pad=0.03)
        for number, panel in enumerate(plot.panels):
            axes = figure.add_subplot(page.rows, page.columns, number + 1)
            axes.tick_params(labelsize=small, length=2, pad=1.5)
            _draw_panel(axes, plot, panel)
            _label_panel(axes, plot, page, number, "" if is_shared else plot.axes_of(panel)[0].label)
        if is_shared:
            figure.text(0.55, (below + 0.02) / height, x_label, ha="center", va="bottom")
        if plot.legend:
            _draw_legend(figure, plot, page.width, loc="outside upper center", ncols=legend_columns, borderaxespad=0)
        if text:
            figure.text(0.05 / page.width, 0.03 / height, text, size=small - 0.5, color="#444444", va="bottom")
    return figure


@matplotlib.rc_context(_PLAIN_TEXT_RC)
def draw_into_axes(plot: Plot, user_axes: Any) -> Figure:
    """Draw a plot in the user's axes, one for each panel. The legend goes in the first."""
    all_axes = list(np.ravel(user_axes))
    if len(all_axes) != len(plot.panels):
        hint = "give a list with one for each, or choose a panel with where="
        raise HtsweepError(f"the plot has {len(plot.panels)} panels, and `ax` has {len(all_axes)}", hint)
    for axes, panel in zip(all_axes, plot.panels):
        _draw_panel(axes, plot, panel)
        x, y = plot.axes_of(panel)
        axes.set(title=panel.title, xlabel=x.label, ylabel=y.label)
        for text in (axes.title, axes.xaxis.label, axes.yaxis.label, *axes.get_xticklabels(), *axes.get_yticklabels()):
            text.set_parse_math(False)  # these were created outside our rc_context
    if plot.legend:
        _draw_legend(all_axes[0], plot, _PAGE_WIDTH)
    return all_axes[0].figure.figure  # the top-level figure, even if the axes are in a subfigure


def _check_panel_size(plot: Plot, page: _Page, has_caption: bool) -> None:
    least_height = 0.11 * plot.rows + 0.35 if plot.rows else _MIN_PANEL_SIZE[1]
    fit = min(page.width / page.columns / _MIN_PANEL_SIZE[0], page.height / page.rows / least_height)
    hint = "give a larger --size, or show less" + ("; --no-caption saves space" if has_caption else "")
    if fit < 0.6:
        raise HtsweepError("the panels do not fit in that size, with their legend and labels", hint)
    if fit < 1:
        log.warning(f"the panels are too small to read well; {hint}")


def _plan_page(plot: Plot, size: Sequence[float], columns: int) -> _Page:
    count = len(plot.panels)
    columns = min(columns, count) or _choose_columns(plot, size)
    rows = math.ceil(count / columns)
    usual = 4.5 if columns == 1 else max(_PAGE_WIDTH, 1.4 * columns)
    width = size[0] if size else usual
    if plot.rows:
        return _Page(rows, columns, width, rows * (0.2 * plot.rows + (0.6 if plot.panels_per_metric else 0.45)) + 0.15)
    return _Page(rows, columns, width, rows * min(0.75 * width / columns + 0.1, 2.9) + 0.15)


def _choose_columns(plot: Plot, size: Sequence[float]) -> int:
    """Return the number of columns that leaves few gaps and makes panels slightly wider than high."""
    count = len(plot.panels)
    width, height = size or (_PAGE_WIDTH, 0)
    if 1 < plot.panels_per_metric <= width / 1.3:  # a row for each metric
        return plot.panels_per_metric
    if plot.rows and plot.panels_per_metric:
        return min(count, 3 if width >= 5 else 2)
    if plot.rows:
        return count if width >= 5 else min(count, 2)

    def flaw(columns: int) -> float:
        rows = math.ceil(count / columns)
        gaps = (rows * columns - count) / count
        if height:
            return abs(math.log(width / columns / (height / rows) / 1.25)) + gaps
        ideal = max(width / 1.8, math.sqrt(count) if not size else 1)
        return abs(math.log(columns / ideal)) + 2 * gaps

    return min(range(1, count + 1), key=flaw)


def _label_panel(axes: Any, plot: Plot, page: _Page, number: int, x_label: str) -> None:
    """Set a panel's title. Of panels with equal axes, only those at the left and at the bottom get axis labels."""
    width, height, size = page.width / page.columns, page.height / page.rows, page.font_size
    x, y = plot.axes_of(plot.panels[number])
    all_x, all_y = zip(*map(plot.axes_of, plot.panels))
    is_leftmost = number % page.columns == 0 or y != all_y[number - 1]
    is_lowest = number + page.columns >= len(plot.panels) or any(other != x for other in all_x)
    words = list((x.ticks or {}).values())
    is_crowded = (max(map(len, words), default=0) + 0.5) * len(words) * (size - 1) * _LETTER_WIDTH > width - 0.4
    axes.set_title(_wrap(plot.panels[number].title, width - 0.15, size), size=size, pad=3)
    if plot.rows:
        axes.tick_params(axis="y", labelleft=is_leftmost, labelsize=size)
    if is_lowest:
        axes.set_xlabel(_wrap(x_label, width - (0.2 if page.columns > 1 else 0.8), size), labelpad=2)
    if is_leftmost:
        axes.set_ylabel(_wrap(y.label, height - (0.55 if is_crowded else 0.05), size), labelpad=2)
    if is_crowded:
        axes.tick_params(axis="x", labelbottom=is_lowest)
        for text in axes.get_xticklabels():
            text.set(rotation=40, ha="right", rotation_mode="anchor")


def _wrap(text: str, width: float, size: float) -> str:
    return textwrap.fill(text, max(int(width / (size * _LETTER_WIDTH)), 8))


def _legend_columns(plot: Plot, width: float, size: float) -> int:
    """Return the number of legend columns that fills the fewest rows evenly."""
    lengths = [len(entry.label) + 6 for entry in plot.legend]
    for rows in range(1, len(lengths) + 1):
        columns = np.array_split(lengths, math.ceil(len(lengths) / rows))
        if sum(map(max, columns)) * size * _LETTER_WIDTH <= width:
            return len(columns)
    return 1


def _draw_legend(owner: Any, plot: Plot, width: float, **place: Any) -> None:
    size = matplotlib.rcParams["font.size"]
    handles = [Line2D([], [], linestyle=entry.line, **elements.line_style(entry.pen)) for entry in plot.legend]
    spacing = {"handlelength": 1.6, "handletextpad": 0.4, "columnspacing": 1, "labelspacing": 0.25, "borderpad": 0.2}
    title = _wrap(plot.legend_title, width, size)
    legend = owner.legend(handles, ["-"] * len(handles), title=title or None, frameon=False, **spacing, **place)
    for text, entry in zip(legend.get_texts(), plot.legend):  # matplotlib would drop a label that starts with _
        text.set_text(_wrap(entry.label, width - 0.4, size))
