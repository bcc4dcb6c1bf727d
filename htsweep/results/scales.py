"""Normalise the scores of different tasks to one scale."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from htsweep.results.curves import Array
from htsweep.results.runs import Key, RunResult, group_by


class Scale(NamedTuple):
    """A normalisation under which 0 is a task's worse end and 1 its better end."""

    file: str = ""  # the file of --normalize; without one, each task's own minimum and maximum are used
    ranges: Mapping[Key, tuple[float, float]] | None = None  # each task's low and high end

    def apply(self, values: Mapping[RunResult, Array], tasks: Sequence[str], lower: bool) -> dict[RunResult, Array]:
        """Return the values normalised task by task. Each run has a score or an array of values."""
        scaled = {}
        for task, runs in group_by(values, tasks).items():
            low, high = self.ranges[task] if self.ranges else _finite_range([values[run] for run in runs])
            for run in runs:
                gain = high - values[run] if lower else values[run] - low
                scaled[run] = gain / (high - low) if high > low else gain + 1  # if all are equal, all are best
        return scaled

    def describe(self, of_curves: bool = False) -> str:
        if self.file:
            return f"normalised by {self.file}, so that 0 is a task's worse end and 1 its better"
        return f"normalised from a task's worst {'value at any step' if of_curves else 'run'} (0) to its best (1)"


def _finite_range(values: list[Array]) -> tuple[float, float]:
    pooled = np.hstack(values)
    finite = pooled[np.isfinite(pooled)]
    return (finite.min(), finite.max()) if len(finite) else (0, 0)
