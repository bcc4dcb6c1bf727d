"""One number for a run's curve."""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np

from htsweep import units
from htsweep.errors import HtsweepError
from htsweep.results.curves import Curve, reach

PLAIN = {"final": "final", "best": "best", "auc": "average"}  # and how a label words each


class Scoring(NamedTuple):
    kind: str = "final"  # a plain one, or `points`, `percent` or `at`
    amount: float = 0

    @classmethod
    def parse(cls, typed: str) -> Scoring:
        word = str(typed).strip().lower()
        if word in PLAIN:
            return cls(word)
        if match := re.fullmatch(r"last: *(0*[1-9]\d{0,17})", word):
            return cls("points", int(match[1]))
        if (match := re.fullmatch(r"last: *(\d+\.?\d*|\.\d+) *%", word)) and 0 < float(match[1]) <= 100:
            return cls("percent", float(match[1]))
        hint = "choose from: final, best, auc, last:5 (points), last:10% (of the steps), at:500k (a step)"
        try:
            if word.startswith("at:"):
                return cls("at", units.amount(word.removeprefix("at:")))
        except ValueError as problem:
            hint = f"the step {problem}"
        raise HtsweepError(f"score cannot be {typed!r}", hint)

    @property
    def words(self) -> str:
        if self.kind == "points":
            return f"last {units.plural(int(self.amount), 'point')}"
        if self.kind == "percent":
            return f"last {self.amount:g}% of steps"
        return f"at step {self.amount:,.12g}" if self.kind == "at" else PLAIN[self.kind]

    def name(self, metric: str) -> str:
        return f"{self.words} {metric}" if self.kind in PLAIN else f"{metric} ({self.words})"

    def of(self, curve: Curve, lower: bool) -> float:
        """A run that ends in NaN has only a best score: an earlier value would flatter it."""
        steps, values = curve
        if not self.fits(curve):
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

    def fits(self, curve: Curve) -> bool:
        """Whether the run was there at the step, or so near it that no further point was due."""
        if self.kind != "at":
            return True
        steps = curve[0]
        return bool(steps[0] <= self.amount <= steps[-1] or steps[-1] < self.amount < reach(steps))


def value_where_best(shown: Curve, selecting: Curve, lower: bool) -> float:
    """Return the value of one curve that was logged nearest to the best step of another; the earliest, of equals."""
    steps, values = selecting
    if not np.isfinite(values).any():
        return np.nan
    best = np.where(np.isfinite(values), values if lower else -values, np.inf).argmin()
    return float(shown[1][np.abs(shown[0] - steps[best]).argmin()])
