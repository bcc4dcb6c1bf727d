"""Reduce a run's curve to one score, and normalise the scores of different tasks to one scale."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from htsweep.analysis.run_result import GroupKey, RunResult, group_by
from htsweep.metrics.curve import Array, Curve
from htsweep.model import units
from htsweep.model.errors import HtsweepError

SIMPLE_SCORES = {"final": "final", "best": "best", "auc": "average"}  # the kinds without an amount, and their labels
POINTWISE_SCORES = ("final", "best", "at")  # the kinds that are read at one step
_STANDARD_ERRORS, _CLEAR_TREND = 2.5, 0.75  # the second applies when there are too few values to pass the first
_LAST_POINTS = 10
_EVEN_REACH, _UNEVEN_REACH = 0.01, 0.1  # shares of a run's steps; episodes are uneven, and the last is cut off


class Scoring(NamedTuple):
    """A value of --score, such as `final` or `last:10%`."""

    kind: str = "final"  # a key of SIMPLE_SCORES, or `points`, `percent` or `at`
    amount: float = 0

    @classmethod
    def parse(cls, text: str) -> Scoring:
        word = str(text).strip().lower()
        if word in SIMPLE_SCORES:
            return cls(word)
        if match := re.fullmatch(r"last: *(0*[1-9]\d{0,17})", word):
            return cls("points", int(match[1]))
        if (match := re.fullmatch(r"last: *(\d+\.?\d*|\.\d+) *%", word)) and 0 < float(match[1]) <= 100:
            return cls("percent", float(match[1]))
        hint = "choose from: final, best, auc, last:5 (points), last:10% (of the steps), at:500k (a step)"
        try:
            if word.startswith("at:"):
                return cls("at", units.parse_amount(word.removeprefix("at:")))
        except ValueError as error:
            hint = f"the step {error}"
        raise HtsweepError(f"score cannot be {text!r}", hint)

    @property
    def label(self) -> str:
        if self.kind == "points":
            return f"last {units.plural(int(self.amount), 'point')}"
        if self.kind == "percent":
            return f"last {self.amount:g}% of steps"
        return f"at step {self.amount:,.12g}" if self.kind == "at" else SIMPLE_SCORES[self.kind]

    def format_name(self, metric: str) -> str:
        return f"{self.label} {metric}" if self.kind in SIMPLE_SCORES else f"{metric} ({self.label})"

    def score_curve(self, curve: Curve, lower: bool) -> float:
        """Return the curve's score. A curve that ends in NaN has no final score: an earlier value would flatter it."""
        steps, values = curve
        if not self.applies_to(curve):
            return np.nan
        if self.kind == "best":
            finite = values[np.isfinite(values)]
            return float(finite.min() if lower else finite.max()) if len(finite) else np.nan
        if self.kind == "at":
            return float(np.interp(self.amount, steps, values))
        if self.kind == "points":
            return float(values[-int(self.amount) :].mean())
        if self.kind == "percent":
            return float(values[steps[-1] - steps <= (steps[-1] - steps[0]) * self.amount / 100].mean())
        if self.kind == "final" or len(values) == 1:
            return float(values[-1])
        return float(np.average((values[1:] + values[:-1]) / 2, weights=np.diff(steps)))

    def applies_to(self, curve: Curve) -> bool:
        """Return whether the curve reaches the step of `at:`, or ends so near it that no further point was due."""
        if self.kind != "at":
            return True
        steps = curve[0]
        return bool(steps[0] <= self.amount <= steps[-1] or steps[-1] < self.amount < estimate_last_step(steps))


def estimate_last_step(steps: Array) -> float:
    """Return the step up to which a run may have continued without logging another point."""
    gaps = np.diff(steps[-_LAST_POINTS:])
    if not len(gaps):
        return float(steps[-1])
    share = _UNEVEN_REACH if gaps.max() > 1.05 * gaps.min() else _EVEN_REACH
    return float(steps[-1] + min(gaps.max(), share * abs(steps[-1])))


def has_trend(runs: Sequence[Array]) -> bool:
    """Return whether the runs' values rise or fall more than by chance, using the mean Spearman correlation."""
    correlations, weights = [], []
    for values in runs:
        distinct, index, counts = np.unique(values, return_inverse=True, return_counts=True)
        if len(distinct) > 1:
            ranks = (np.cumsum(counts) - counts / 2)[index]
            correlations.append(np.corrcoef(ranks, np.arange(len(values)))[0, 1])
            weights.append(len(values) - 1)
    if not weights:
        return False
    by_chance = _STANDARD_ERRORS / np.sqrt(sum(weights))
    return bool(abs(np.average(correlations, weights=weights)) > min(by_chance, _CLEAR_TREND))


def running_mean(curve: Curve, window: int) -> Curve:
    """Return, at each step, the mean of the last `window` values."""
    steps, values = curve
    sums = np.convolve(values, np.ones(window))[: len(values)]
    return steps, sums / np.minimum(np.arange(1, len(values) + 1), window)


def value_at_best_step(shown: Curve, selecting: Curve, lower: bool) -> float:
    """Return the value of `shown` that is nearest to the best step of `selecting`. The earliest wins a tie."""
    steps, values = selecting
    if not np.isfinite(values).any():
        return np.nan
    best = np.where(np.isfinite(values), values if lower else -values, np.inf).argmin()
    return float(shown[1][np.abs(shown[0] - steps[best]).argmin()])


class Scale(NamedTuple):
    """A normalisation under which 0 is a task's worse end and 1 its better end."""

    file: str = ""  # the file of --normalize; without one, each task's own minimum and maximum are used
    ranges: Mapping[GroupKey, tuple[float, float]] | None = None  # each task's low and high end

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
