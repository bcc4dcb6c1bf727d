"""What a running run says of itself: two lines of JSON, a `Summary` and its `Details`."""

from __future__ import annotations

import json
import math
import time

from .. import MAX_DIGEST, logs
from .tracks import thinned

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from ..spec import Details, Latest, LiveCurve, Summary
    from .watch import Found

MAIN_POINTS, OTHER_POINTS, MAX_CURVES = 100, 25, 12
LOG_END = 2000  # characters of each stream


class Digests:
    """Of one run, from look to look."""

    def __init__(self, run: int, began: float) -> None:
        self.run, self.began = run, began
        self.moved = began  # when any of its curves last grew
        self.longest = 0.0  # of the waits for that
        self.latest: Latest | None = None
        self._ends: dict[tuple[str, str], float] = {}  # the last step of each curve
        self._first: dict[tuple[str, str], tuple[float, float]] = {}  # the step at which each was first seen, and when
        self._rate = 0.0
        self._curves: list[LiveCurve] = []

    def update(self, found: list[Found]) -> None:
        now, ends = time.time(), {(one.file, one.column): one.curve.steps[-1] for one in found}
        if not found:
            return
        if ends != self._ends:
            self.longest, self.moved = max(self.longest, now - self.moved), now
        main, key = found[0], (found[0].file, found[0].column)
        if key not in self._first or ends[key] < self._ends.get(key, 0):
            self._first[key], self._rate = (ends[key], now), 0
        elif ends[key] != self._ends.get(key):
            self._rate = (ends[key] - self._first[key][0]) / (now - self._first[key][1])
        self._ends = ends
        self.latest = {
            "metric": main.column[:200],
            "axis": main.curve.axis[:200],
            "step": ends[key],
            "value": main.curve.values[-1] if math.isfinite(main.curve.values[-1]) else None,
            "rate": self._rate,
            "broken": next((one.column[:200] for one in found if _is_broken(one, one is main)), ""),
        }
        self._curves = [_sent(one, MAIN_POINTS if one is main else OTHER_POINTS) for one in found[:MAX_CURVES]]

    def text(self, streams: tuple[str, str], secrets: Iterable[str]) -> bytes:
        summary: Summary = {
            "run": self.run,
            "began": self.began,
            "moved": self.moved,
            "longest": self.longest,
            "latest": self.latest,
        }
        ends = {name: logs.end_of(path, secrets)[-LOG_END:] for name, path in zip(("out", "err"), streams)}
        details: Details = {"curves": list(self._curves), "logs": ends}
        while True:
            text = "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in (summary, details)).encode()
            if len(text) <= MAX_DIGEST:
                return text
            if details["curves"][1:] or not any(ends.values()):
                details["curves"].pop()
            else:
                ends.update({name: end[len(end) // 2 + 1 :] for name, end in ends.items()})


def _is_broken(found: Found, is_main: bool) -> bool:
    """A side metric that was never a number, or is none now and then, is just not defined."""
    finite = list(map(math.isfinite, found.curve.values))
    return not finite[-1] and (is_main or (finite[0] and finite == sorted(finite, reverse=True)))


def _sent(found: Found, points: int) -> LiveCurve:
    axis, steps, values = found.curve
    kept = thinned(steps, points)
    return {
        "file": found.file,
        "column": found.column,
        "axis": axis,
        "steps": [int(steps[at]) if steps[at] % 1 == 0 else steps[at] for at in kept],
        "values": [float(f"{values[at]:.7g}") if math.isfinite(values[at]) else None for at in kept],
        "estimated": found.estimated,
    }
