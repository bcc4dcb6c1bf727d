"""The function that builds each kind of plot."""

from __future__ import annotations

from collections.abc import Callable

from htsweep.results.dataset import Dataset
from htsweep.results.figures import over_steps, over_tasks, sensitivity
from htsweep.results.figures.look import FigureOptions
from htsweep.results.figures.plot import Plot

_BUILDERS: dict[str, Callable[[Dataset, FigureOptions], Plot]] = {
    "curves": over_steps.plot_curves,
    "sensitivity": sensitivity.plot_sensitivity,
    "profile": over_tasks.plot_profile,
    "aggregate": over_tasks.plot_aggregates,
    "efficiency": over_steps.plot_efficiency,
    "improvement": over_tasks.plot_improvement,
}


def build_plot(data: Dataset, options: FigureOptions) -> Plot:
    return _BUILDERS[options.kind](data, options)
