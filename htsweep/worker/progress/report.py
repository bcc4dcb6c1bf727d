"""Build the progress report of an active run: two lines of JSON, a `ProgressSummary` and its `ProgressDetails`."""

from __future__ import annotations

import json
import math
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING

from .. import MAX_REPORT_BYTES, logs
from .watch import FileCurve, downsample

if TYPE_CHECKING:
    from ..spec import LatestPoint, ProgressCurve, ProgressDetails, ProgressSummary

MAIN_POINTS, OTHER_POINTS, MAX_CURVES = 100, 25, 12
LOG_TAIL_LENGTH = 2000  # characters of each stream


class ProgressReporter:
    """Builds one run's progress reports, and remembers what it saw at earlier polls."""

    def __init__(self, run: int, began: float) -> None:
        self.run, self.start_time = run, began
        self.last_growth_time = began  # when any of its curves last grew
        self.longest_wait = 0.0  # the longest wait so far for a curve to grow
        self.latest: LatestPoint | None = None
        self._last_steps: dict[tuple[str, str], float] = {}
        self._first_seen: dict[tuple[str, str], tuple[float, float]] = {}  # each curve's first step seen, and when
        self._rate = 0.0
        self._curves: list[ProgressCurve] = []

    def update(self, curves: list[FileCurve]) -> None:
        """Record the latest curves. The first is the main metric."""
        if not curves:
            return
        now = time.time()
        last_steps = {(metric.file, metric.column): metric.curve.steps[-1] for metric in curves}
        if last_steps != self._last_steps:
            self.longest_wait = max(self.longest_wait, now - self.last_growth_time)
            self.last_growth_time = now
        main = curves[0]
        key = main.file, main.column
        step, value = last_steps[key], main.curve.values[-1]
        if key not in self._first_seen or step < self._last_steps.get(key, 0):
            self._first_seen[key] = step, now
            self._rate = 0
        elif step != self._last_steps.get(key):
            first_step, first_time = self._first_seen[key]
            self._rate = (step - first_step) / (now - first_time)
        self._last_steps = last_steps
        self.latest = {
            "metric": main.column[:200],
            "axis": main.curve.axis[:200],
            "step": step,
            "value": value if math.isfinite(value) else None,
            "rate": self._rate,
            "broken": next((metric.column[:200] for metric in curves if _has_diverged(metric, metric is main)), ""),
        }
        others = (_to_report_curve(metric, OTHER_POINTS) for metric in curves[1:MAX_CURVES])
        self._curves = [_to_report_curve(main, MAIN_POINTS), *others]

    def encode(self, streams: tuple[str, str], secrets: Iterable[str]) -> bytes:
        """Encode the report. Curves are dropped, and then logs shortened, until it fits the size limit."""
        summary: ProgressSummary = {
            "run": self.run,
            "began": self.start_time,
            "moved": self.last_growth_time,
            "longest": self.longest_wait,
            "latest": self.latest,
        }
        out, err = (logs.read_tail(path, secrets)[-LOG_TAIL_LENGTH:] for path in streams)
        log_tails = {"out": out, "err": err}
        details: ProgressDetails = {"curves": list(self._curves), "logs": log_tails}
        while True:
            text = "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in (summary, details)).encode()
            if len(text) <= MAX_REPORT_BYTES:
                return text
            if details["curves"][1:] or not any(log_tails.values()):
                details["curves"].pop()
            else:
                log_tails.update({name: tail[len(tail) // 2 + 1 :] for name, tail in log_tails.items()})


def _has_diverged(metric: FileCurve, is_main: bool) -> bool:
    """Return whether a curve ends in NaN or infinity.

    A metric other than the main one that was never finite, or is NaN only now and then, is undefined and not diverged.
    """
    finite = list(map(math.isfinite, metric.curve.values))
    return not finite[-1] and (is_main or (finite[0] and finite == sorted(finite, reverse=True)))


def _to_report_curve(metric: FileCurve, points: int) -> ProgressCurve:
    axis, steps, values = metric.curve[:3]
    kept = downsample(steps, points)
    return {
        "file": metric.file,
        "column": metric.column,
        "axis": axis,
        "steps": [int(steps[index]) if steps[index] % 1 == 0 else steps[index] for index in kept],
        "values": [float(f"{values[index]:.7g}") if math.isfinite(values[index]) else None for index in kept],
        "estimated": metric.estimated,
    }
