"""The progress of running runs, the ETA of a run and of a sweep, and warnings about stalled or diverged runs."""

from __future__ import annotations

import re
import statistics
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from htsweep.model import units
from htsweep.model.parameters import Params
from htsweep.model.values import ACTIVE_STATES, Command
from htsweep.run_status import RunStatus
from htsweep.store import progress_reports
from htsweep.worker.spec import LatestPoint, ProgressSummary

STALL_INTERVALS = 20  # a run has stalled if it logs no point for this many times `live_interval`,
STALL_GAPS = 5  # and for this many times its longest gap between two points
_MAX_WORD = re.compile(r"(?i)(?<![a-z])max(imum)?(?![a-z])")


class RunProgress(NamedTuple):
    """How far a running run has come."""

    latest: LatestPoint | None
    total: float | None  # the step at which the run will end, if known
    seconds_left: float | None
    stalled: float  # the seconds since its last point if the run has stalled, else 0

    @property
    def total_seconds(self) -> float | None:
        """The expected duration of the whole run, if it can be estimated."""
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


def read_progress(runs: Sequence[RunStatus], parameters: Mapping[Command, Params]) -> dict[int, RunProgress]:
    """Return the progress of each running run that has reported, by run number."""
    reported = [(item, summary) for item in runs if item.state == "running" and (summary := _read_summary(item))]
    if not reported:
        return {}
    final_steps, now = _FinalStepEstimator(runs, parameters), time.time()
    slowest = max((summary["longest"] for _, summary in reported if summary["latest"]), default=float("inf"))
    progress = {}
    for run_status, summary in reported:
        assert run_status.batch
        latest, idle = summary["latest"], now - summary["moved"]
        longest_gap = summary["longest"] if latest else slowest
        batch = run_status.batch
        report_interval = max(batch.settings.live_interval, len(batch.jobs) / progress_reports.MAX_REPORTS_PER_SECOND)
        stalled = idle if idle > max(STALL_INTERVALS * max(report_interval, 1), STALL_GAPS * longest_gap) else 0
        total = final_steps.estimate(run_status.run.command, latest) if latest else None
        seconds_left = None
        if latest and total and latest["rate"] and not stalled:
            seconds_left = max((total - latest["step"]) / latest["rate"] - idle, 0)
        progress[run_status.run.number] = RunProgress(latest, total, seconds_left, stalled)
    return progress


def _read_summary(run_status: RunStatus) -> ProgressSummary | None:
    if not run_status.batch:
        return None
    report = progress_reports.read_current(run_status.batch, run_status.job, run_status.seen.since)
    return report.summary if report and report.summary["run"] == run_status.run.number else None


class _FinalStepEstimator:
    """Estimates a run's last step: from its configuration's done runs, else its arguments, else all done runs."""

    def __init__(self, runs: Sequence[RunStatus], parameters: Mapping[Command, Params]) -> None:
        self.parameters = parameters
        self.reached: dict[object, list[float]] = {}
        for run_status in runs:
            if run_status.state == "done" and run_status.outcome and "step" in run_status.outcome:
                self.reached.setdefault(run_status.run.command.key, []).append(run_status.outcome["step"])
        all_steps = [step for steps in self.reached.values() for step in steps]
        self.common = [max(all_steps)] if all_steps and min(all_steps) > 0.98 * max(all_steps) else []
        self._candidates: dict[tuple[Command, str], list[float]] = {}

    def estimate(self, command: Command, latest: LatestPoint) -> float | None:
        """Return the first estimate that the run has not already passed."""
        key = command, latest["axis"]
        if key not in self._candidates:
            steps = self.reached.get(command.key)
            from_done_runs = [statistics.median(steps)] if steps else []
            from_arguments = _final_step_from_arguments(self.parameters[command], latest["axis"])
            self._candidates[key] = from_done_runs + (from_arguments or self.common)
        return next((total for total in self._candidates[key] if total >= latest["step"]), None)


def _final_step_from_arguments(row: Params, axis: str) -> list[float]:
    """Return the largest argument in the axis's unit, in a list: --total-timesteps rather than --num-steps."""
    from htsweep.worker.metrics import name_heuristics

    def unit(name: str) -> object:
        rank = name_heuristics.counter_rank(_MAX_WORD.sub("", name))
        return rank and ("step" if name_heuristics.counts_steps(name) else rank[0])

    axis_unit = unit(axis) or ""
    same_unit = [value for name, value in row.items() if type(value) in (int, float) and unit(name) == axis_unit]
    return [max(same_unit)] if same_unit else []


def find_warnings(
    runs: Sequence[RunStatus], progress: Mapping[int, RunProgress]
) -> Iterator[tuple[list[RunStatus], str]]:
    """Yield the stalled runs and the diverged runs, each group worst first, with the problem of its first run."""
    reported = [(item, progress[item.run.number]) for item in runs if item.run.number in progress]
    if stalled := sorted((pair for pair in reported if pair[1].stalled), key=lambda pair: -pair[1].stalled):
        latest, idle = stalled[0][1].latest, units.format_duration(stalled[0][1].stalled)
        where = f"at step {latest['step']:,.12g}" if latest else "with no point yet"
        yield [item for item, _ in stalled], f"has made no progress for {idle}, {where}"
    latest_points = [(item, report.latest) for item, report in reported if report.latest]
    if broken := [(item, point["broken"]) for item, point in latest_points if point["broken"]]:
        yield [item for item, _ in broken], f"has turned NaN or infinite in {broken[0][1]}"


def estimate_time_left(runs: Sequence[RunStatus], progress: Mapping[int, RunProgress]) -> float | None:
    """Estimate the seconds until all runs have ended, if as many jobs as now keep running.

    A running run uses its own ETA. Other runs take as long as the done runs of their configuration, or else as long as
    its running runs.
    """
    running = {(item.batch, item.job) for item in runs if item.state == "running"}
    if not running or not (typical := _typical_seconds(runs, progress)):
        return None
    default, now = statistics.median(typical.values()), time.time()
    jobs: dict[object, float] = {}
    for item in runs:
        if item.state in ACTIVE_STATES:
            remaining = progress[item.run.number].seconds_left if item.run.number in progress else None
            if remaining is None:
                remaining = max(typical.get(item.run.command.key, default) - _seconds_running(item, now), 0)
            jobs[item.batch, item.job] = jobs.get((item.batch, item.job), 0) + remaining
    return max(*jobs.values(), sum(jobs.values()) / len(running), 1)


def _seconds_running(run_status: RunStatus, now: float) -> float:
    """Return how long a run has been running. In a packed job this is known only for the first run."""
    is_first = run_status.batch and run_status.batch.jobs[run_status.job][0].number == run_status.run.number
    return now - run_status.seen.since if run_status.state == "running" and run_status.seen.since and is_first else 0


def _typical_seconds(runs: Sequence[RunStatus], progress: Mapping[int, RunProgress]) -> dict[object, float]:
    """Return the median duration of each configuration that has done runs, or running runs with an ETA."""
    taken: dict[object, list[float]] = {}
    expected: dict[object, list[float]] = {}
    for item in runs:
        if item.state == "done" and item.outcome:
            taken.setdefault(item.run.command.key, []).append(item.outcome["seconds"])
        elif (report := progress.get(item.run.number)) and report.total_seconds:
            expected.setdefault(item.run.command.key, []).append(report.total_seconds)
    return {key: statistics.median(times) for key, times in (expected | taken).items()}
