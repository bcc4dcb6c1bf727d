"""The function that builds each kind of plot."""

from __future__ import annotations

from collections.abc import Callable

from htsweep.analysis.dataset import Dataset
from htsweep.analysis.figures import aggregate_plots, learning_curves, sensitivity
from htsweep.analysis.figures.elements import Plot
from htsweep.analysis.figures.options import FigureOptions
from htsweep.analysis.figures.several_metrics import join_plots
from htsweep.model.errors import HtsweepError

_BUILDERS: dict[str, Callable[[Dataset, FigureOptions], Plot]] = {
    "curves": learning_curves.plot_curves,
    "sensitivity": sensitivity.plot_sensitivity,
    "profile": aggregate_plots.plot_profile,
    "aggregate": aggregate_plots.plot_aggregates,
    "efficiency": learning_curves.plot_efficiency,
    "improvement": aggregate_plots.plot_improvement,
}


def build_plot(data: Dataset, options: FigureOptions) -> Plot:
    """Return the plot of all metrics that are shown. Resource use has no curve, and so is left out of curves."""
    parts = data.by_metric()
    measured = [name for name, part in parts.items() if part.usage and options.kind in ("curves", "efficiency")]
    hint = "show it with `plot -x PARAM` or `table`"
    if len(measured) == len(parts):
        raise HtsweepError(f"{measured[0]} is one number for each run, and has no curve", hint)
    parts = {name: part for name, part in parts.items() if name not in measured}
    plots = {name: _BUILDERS[options.kind](part, options) for name, part in parts.items()}
    plot = join_plots(parts, plots) if len(plots) > 1 else next(iter(plots.values()))
    if measured:
        plot.notes.append(f"left out, as it has no curve: {', '.join(measured)}; {hint}")
    return plot
