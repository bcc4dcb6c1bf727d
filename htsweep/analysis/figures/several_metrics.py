"""Join the plots of several metrics into one, in which each metric has its own panels."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from htsweep.analysis import notes
from htsweep.analysis.dataset import Dataset
from htsweep.analysis.figures.elements import Axis, LegendEntry, Panel, Plot
from htsweep.analysis.figures.line_plots import MAX_PANELS
from htsweep.analysis.tables.several_metrics import describe_scores
from htsweep.model.errors import HtsweepError


def join_plots(parts: Mapping[str, Dataset], plots: Mapping[str, Plot]) -> Plot:
    """Return one plot with the panels of all. The label of each metric moves from its axis to its panels' titles."""
    first = next(iter(plots.values()))
    if (count := sum(len(plot.panels) for plot in plots.values())) > MAX_PANELS:
        hint = "choose fewer metrics with -m, such as -m a,b or -m 'eval/*', or fewer tasks with -w"
        raise HtsweepError(f"that would be {count:,} panels, for {len(plots):,} metrics", hint)
    panels, methods, scores = [], {}, describe_scores(parts)
    legend: dict[object, LegendEntry] = {}
    for name, plot in plots.items():
        data = parts[name]
        x, y = (replace(axis, label="") if axis.shows_metric else axis for axis in (plot.x, plot.y))
        label = next((axis.label for axis in (plot.x, plot.y) if axis.shows_metric), data.score_label)
        panels += [_move_panel(panel, label, x, y) for panel in plot.panels]
        methods[name] = [
            scores + text[len(data.score_label) :] if _names_score(text, data) else text for text in plot.method
        ]
        for entry in plot.legend:  # the longest label is the one that counts failed runs
            known = legend.get((entry.pen, entry.line), entry)
            legend[entry.pen, entry.line] = max(known, entry, key=lambda item: len(item.label))
    leading = {name: texts[:1] for name, texts in methods.items()}
    return replace(
        first,
        panels=panels,
        method=[*notes.join_notes(leading), *notes.join_notes({name: texts[1:] for name, texts in methods.items()})],
        notes=notes.join_notes({name: plot.notes for name, plot in plots.items()}),
        legend=list(legend.values()),
        rows=max(plot.rows for plot in plots.values()),
        panels_per_metric=len(first.panels),
    )


def _move_panel(panel: Panel, label: str, x: Axis, y: Axis) -> Panel:
    return Panel(f"{label}: {panel.title}" if panel.title else label, panel.marks, x, y)


def _names_score(text: str, data: Dataset) -> bool:
    return text.startswith((f"{data.score_label}:", f"{data.score_label} over "))
