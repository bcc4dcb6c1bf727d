"""How far running runs have come, how long they will still take, and which of them need a look."""

from __future__ import annotations

import re
import statistics
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from htsweep import params, units
from htsweep.states import RunStatus
from htsweep.store import digests
from htsweep.values import Command
from htsweep.worker.metrics import vocabulary
from htsweep.worker.spec import Latest, Summary

PATIENCE = 20  # times `live_interval`, without a new point, before a run is named
LONGEST_WAITS = 5  # and as many times the longest that it has ever taken for one
_A_LIMIT = re.compile(r"(?i)(?<![a-z])max(imum)?(?![a-z])")


class Progress(NamedTuple):
    latest: Latest | None
    total: float | None  # the step at which it will end, if that can be told
    seconds_left: float | None
    stalled: float  # the seconds since its last point, if they are too many

    @property
    def seconds_in_all(self) -> float | None:
        return self.total / self.latest["rate"] if self.latest and self.total and self.latest["rate"] else None

    def as_json(self) -> dict[str, Any]:
        latest: Mapping[str, Any] = self.latest or {}
        return {
            **{name: latest.get(name) for name in ("step", "value", "metric")},
            "total": self.total,
            "seconds_left": self.seconds_left,
            "stalled": bool(self.stalled),
            "nan": latest.get("broken") or None,
        }


def of(runs: Sequence[RunStatus], known: Mapping[Command, params.Params]) -> dict[int, Progress]:
    """Of each running run that has reported, by its number."""
    reported = [(item, summary) for item in runs if item.state == "running" and (summary := _summary(item))]
    if not reported:
        return {}
    ends, now = _Ends(runs, known), time.time()
    slowest = max((summary["longest"] for _, summary in reported if summary["latest"]), default=float("inf"))
    found = {}
    for item, summary in reported:
        assert item.batch
        latest, idle = summary["latest"], now - summary["moved"]
        usual = summary["longest"] if latest else slowest
        lag = max(item.batch.settings.live_interval, len(item.batch.jobs) / digests.A_SECOND)
        stalled = idle if idle > max(PATIENCE * max(lag, 1), LONGEST_WAITS * usual) else 0
        total = ends.of(item.run.command, latest) if latest else None
        left = None
        if latest and total and latest["rate"] and not stalled:
            left = max((total - latest["step"]) / latest["rate"] - idle, 0)
        found[item.run.number] = Progress(latest, total, left, stalled)
    return found


def _summary(item: RunStatus) -> Summary | None:
    digest = digests.current(item.batch, item.job, item.seen.since) if item.batch else None
    return digest.summary if digest and digest.summary["run"] == item.run.number else None


class _Ends:
    """Where a configuration's done runs ended; else what its own arguments say; else where all done runs did."""

    def __init__(self, runs: Sequence[RunStatus], known: Mapping[Command, params.Params]) -> None:
        self.known = known
        self.reached: dict[object, list[float]] = {}
        for item in runs:
            if item.state == "done" and item.outcome and "step" in item.outcome:
                self.reached.setdefault(item.run.command.key, []).append(item.outcome["step"])
        every = [step for steps in self.reached.values() for step in steps]
        self.common = [max(every)] if every and min(every) > 0.98 * max(every) else []
        self._proposed: dict[tuple[int, str], list[float]] = {}

    def of(self, command: Command, latest: Latest) -> float | None:
        """A guess that the run has already passed was wrong."""
        key = id(command), latest["axis"]
        if key not in self._proposed:
            own = [statistics.median(steps)] if (steps := self.reached.get(command.key)) else []
            self._proposed[key] = own + (_stated(self.known[command], latest["axis"]) or self.common)
        return next((total for total in self._proposed[key] if total >= latest["step"]), None)


def _stated(row: params.Params, axis: str) -> list[float]:
    """Of the arguments that count what the axis does, the largest: --total-timesteps, and not --num-steps."""

    def unit(name: str) -> object:
        rank = vocabulary.counter_rank(_A_LIMIT.sub("", name))
        return rank and ("step" if vocabulary.counts_steps(name) else rank[0])

    alike = [value for name, value in row.items() if type(value) in (int, float) and unit(name) == (unit(axis) or "")]
    return [max(alike)] if alike else []


def alarms(runs: Sequence[RunStatus], progress: Mapping[int, Progress]) -> Iterator[tuple[list[RunStatus], str]]:
    """Runs that need a look, the worst first, and what is wrong with that one."""
    reported = [(item, progress[item.run.number]) for item in runs if item.run.number in progress]
    if stalled := sorted((pair for pair in reported if pair[1].stalled), key=lambda pair: -pair[1].stalled):
        latest, idle = stalled[0][1].latest, units.show_time(stalled[0][1].stalled)
        where = f"at step {latest['step']:,.12g}" if latest else "with no point yet"
        yield [item for item, _ in stalled], f"has made no progress for {idle}, {where}"
    if broken := [(item, one.latest["broken"]) for item, one in reported if one.latest and one.latest["broken"]]:
        yield [item for item, _ in broken], f"has turned NaN or infinite in {broken[0][1]}"
