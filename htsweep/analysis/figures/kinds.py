"""The function that builds each kind of plot."""

from __future__ import annotations

from collections.abc import Callable

from htsweep.analysis.dataset import Dataset
from htsweep.analysis.figures import aggregate_plots, learning_curves, sensitivity
from htsweep.analysis.figures.elements import Plot
from htsweep.analysis.figures.options import FigureOptions

_BUILDERS: dict[str, Callable[[Dataset, FigureOptions], Plot]] = {
    "curves": learning_curves.plot_curves,
    "sensitivity": sensitivity.plot_sensitivity,
    "profile": aggregate_plots.plot_profile,
    "aggregate": aggregate_plots.plot_aggregates,
    "efficiency": learning_curves.plot_efficiency,
    "improvement": aggregate_plots.plot_improvement,
}


def build_plot(data: Dataset, options: FigureOptions) -> Plot:
    return _BUILDERS[options.kind](data, options)
