"""The function that builds each kind of plot."""

from __future__ import annotations

from collections.abc import Callable

from htsweep.results.dataset import Dataset
from htsweep.results.figures import over_steps, over_tasks, sensitivity
from htsweep.results.figures.look import Look
from htsweep.results.figures.plot import Plot

_MAKERS: dict[str, Callable[[Dataset, Look], Plot]] = {
    "curves": over_steps.curves,
    "sensitivity": sensitivity.plot,
    "profile": over_tasks.profile,
    "aggregate": over_tasks.aggregate,
    "efficiency": over_steps.efficiency,
    "improvement": over_tasks.improvement,
}


def plot(data: Dataset, options: Look) -> Plot:
    return _MAKERS[options.kind](data, options)
