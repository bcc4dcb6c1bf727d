"""Reduce a run's curve to one score."""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np

from htsweep import units
from htsweep.errors import HtsweepError
from htsweep.results.curves import Curve, estimate_last_step

SIMPLE_SCORES = {"final": "final", "best": "best", "auc": "average"}  # the kinds without an amount, and their labels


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


def value_at_best_step(shown: Curve, selecting: Curve, lower: bool) -> float:
    """Return the value of `shown` that is nearest to the best step of `selecting`. The earliest wins a tie."""
    steps, values = selecting
    if not np.isfinite(values).any():
        return np.nan
    best = np.where(np.isfinite(values), values if lower else -values, np.inf).argmin()
    return float(shown[1][np.abs(shown[0] - steps[best]).argmin()])
