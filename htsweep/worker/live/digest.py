"""Build the progress report of an active run: two lines of JSON, a `Summary` and its `Details`."""

from __future__ import annotations

import json
import math
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING

from .. import MAX_DIGEST, logs
from .tracks import thinned
from .watch import Found

if TYPE_CHECKING:
    from ..spec import Details, Latest, LiveCurve, Summary

MAIN_POINTS, OTHER_POINTS, MAX_CURVES = 100, 25, 12
LOG_END = 2000  # characters of each stream


class Digests:
    """Builds one run's progress reports, and remembers what it saw at earlier polls."""

    def __init__(self, run: int, began: float) -> None:
        self.run, self.began = run, began
        self.moved = began  # when any of its curves last grew
        self.longest = 0.0  # the longest wait so far for a curve to grow
        self.latest: Latest | None = None
        self._ends: dict[tuple[str, str], float] = {}  # the last step of each curve
        self._first: dict[tuple[str, str], tuple[float, float]] = {}  # each curve's first step seen, and when
        self._rate = 0.0
        self._curves: list[LiveCurve] = []

    def update(self, curves: list[Found]) -> None:
        """Record the latest curves. The first is the main metric."""
        if not curves:
            return
        now = time.time()
        last_steps = {(metric.file, metric.column): metric.curve.steps[-1] for metric in curves}
        if last_steps != self._ends:
            self.longest = max(self.longest, now - self.moved)
            self.moved = now
        main = curves[0]
        key = main.file, main.column
        step, value = last_steps[key], main.curve.values[-1]
        if key not in self._first or step < self._ends.get(key, 0):
            self._first[key] = step, now
            self._rate = 0
        elif step != self._ends.get(key):
            first_step, first_time = self._first[key]
            self._rate = (step - first_step) / (now - first_time)
        self._ends = last_steps
        self.latest = {
            "metric": main.column[:200],
            "axis": main.curve.axis[:200],
            "step": step,
            "value": value if math.isfinite(value) else None,
            "rate": self._rate,
            "broken": next((metric.column[:200] for metric in curves if _is_broken(metric, metric is main)), ""),
        }
        self._curves = [
            _sent(metric, MAIN_POINTS if metric is main else OTHER_POINTS) for metric in curves[:MAX_CURVES]
        ]

    def text(self, streams: tuple[str, str], secrets: Iterable[str]) -> bytes:
        """Encode the report. Curves are dropped, and then logs shortened, until it fits the size limit."""
        summary: Summary = {
            "run": self.run,
            "began": self.began,
            "moved": self.moved,
            "longest": self.longest,
            "latest": self.latest,
        }
        log_tails = {name: logs.end_of(path, secrets)[-LOG_END:] for name, path in zip(("out", "err"), streams)}
        details: Details = {"curves": list(self._curves), "logs": log_tails}
        while True:
            text = "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in (summary, details)).encode()
            if len(text) <= MAX_DIGEST:
                return text
            if details["curves"][1:] or not any(log_tails.values()):
                details["curves"].pop()
            else:
                log_tails.update({name: tail[len(tail) // 2 + 1 :] for name, tail in log_tails.items()})


def _is_broken(metric: Found, is_main: bool) -> bool:
    """Return whether a curve ends in NaN or infinity.

    A metric other than the main one that was never finite, or is NaN only now and then, is undefined and not diverged.
    """
    finite = list(map(math.isfinite, metric.curve.values))
    return not finite[-1] and (is_main or (finite[0] and finite == sorted(finite, reverse=True)))


def _sent(metric: Found, points: int) -> LiveCurve:
    """Return a curve as it appears in the report, with at most `points` points."""
    axis, steps, values = metric.curve
    kept = thinned(steps, points)
    return {
        "file": metric.file,
        "column": metric.column,
        "axis": axis,
        "steps": [int(steps[index]) if steps[index] % 1 == 0 else steps[index] for index in kept],
        "values": [float(f"{values[index]:.7g}") if math.isfinite(values[index]) else None for index in kept],
        "estimated": metric.estimated,
    }
