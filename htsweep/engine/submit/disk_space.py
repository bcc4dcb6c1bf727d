"""Checking that a sweep's outputs will fit on the disk and in the quota, and holding its jobs while they would not."""

from __future__ import annotations

import re
import shutil
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from htsweep.backends import run_tool
from htsweep.backends.base import HELD_FOR_DISK_SPACE
from htsweep.backends.capabilities import HoldsJobs
from htsweep.config.project import Project
from htsweep.config.settings import Settings
from htsweep.engine.diagnose import large_outputs
from htsweep.engine.state.tracker import SweepState, Tracker
from htsweep.engine.submit import load_sweep
from htsweep.model import units
from htsweep.model.errors import CheckResult, SchedulerError
from htsweep.model.units import format_bytes, plural
from htsweep.model.values import ACTIVE_STATES, Command, Key, RunRequest
from htsweep.run_status import RunStatus
from htsweep.store import disk_usage
from htsweep.store.batch import Batch
from htsweep.store.merge_ledger import MergeLedger
from htsweep.util.console import log

QUOTA_TOOL_TIMEOUT = 5  # seconds
RECHECK_INTERVAL = 10  # seconds between two measurements, for a command that keeps polling
_FIX = "`htsweep du` and `htsweep prune` help to free disk space, and `outputs` can exclude large files"


class FreeSpace(NamedTuple):
    """The free space on the disk, or under one quota."""

    free: float  # bytes
    description: str

    def __str__(self) -> str:
        return f"{self.description} has {format_bytes(max(round(self.free), 0))} left"


class OutputSize(NamedTuple):
    """The bytes that runs take on the project's disk."""

    returned: float  # their tarballs and logs
    merged: float  # what `collect` adds


class _QuotaTool(NamedTuple):
    command: list[str]
    row_pattern: str  # has the groups path, used and limit
    unit: int


_QUOTA_TOOLS = (
    _QuotaTool(["get_quotas"], r"^[ |]*(?P<path>/[^\s|]*)[ |]+(?P<used>\d+\.?\d*)[ |]+(?P<limit>\d+\.?\d*)", units.GB),
    # The soft limit, or the hard one where there is none.
    _QuotaTool(
        ["quota", "--no-wrap", "--show-mntpoint", "--hide-device"],
        r"^ *(?P<path>/\S*) +(?P<used>\d+)\*? +(?:0 +)?(?P<limit>\d+)",
        1024,
    ),
)


def check_disk_space(state: SweepState, due: Sequence[RunRequest], settings: Settings) -> Iterator[CheckResult]:
    """Yield an error if the outputs of these runs and of the active ones would not fit."""
    pending = [(command, settings) for command, _ in due] + _active_runs(state)
    if not (due and (needed := _estimate_size(state, pending))):
        return
    estimate = f"the results of {plural(len(pending), 'run')} will take about {format_bytes(round(needed.returned))}"
    estimate += f", and {format_bytes(round(sum(needed)))} once collected"
    space = min(_free_spaces(state.store.project, settings))
    if needed.returned > space.free:
        yield CheckResult("error", f"{estimate}, but {space}", f"{_FIX}; or submit fewer runs, with --limit")
    elif sum(needed) > space.free:
        yield CheckResult("warning", f"{estimate}, but {space}", "they will not be collected automatically")
    else:
        log.info(estimate)


def why_not_collect(state: SweepState, settings: Settings) -> str:
    """Return why the done runs should not be collected automatically, or "" if there is enough space."""
    ledger, done = MergeLedger(state.store), _done_runs(state)
    new = [status for status in done if status.batch and not ledger.entry(status.run.number, status.batch.number)]
    if not (new and settings.preflight):
        return ""
    shared = large_outputs.shared_bytes(done)
    needed = sum(_run_size(status, shared).merged for status in new) + (0 if ledger.entries else shared)
    space = min(_free_spaces(state.store.project, settings))
    pending = _estimate_size(state, _active_runs(state)) or OutputSize(0, 0)
    if needed + pending.returned <= space.free:
        return ""
    size = format_bytes(round(needed))
    problem = f"{plural(len(new), 'run')} not collected: that would take about {size}, and {space}"
    hint = f"Tables and plots work without collecting; `htsweep collect {state.store.name}` unpacks them anyway"
    return f"{problem}. {hint}"


def hold_or_release_jobs(tracker: Tracker, state: SweepState) -> None:
    """Hold the jobs that have not started if the active runs' outputs would not fit, and release them once they fit."""
    waiting = _not_started(tracker, state)
    if waiting and time.monotonic() - tracker.disk_checked_at.get(state.store, -RECHECK_INTERVAL) >= RECHECK_INTERVAL:
        tracker.disk_checked_at[state.store] = time.monotonic()
        shortage = _shortage_note(state)
        state.notes += [shortage] if shortage else []
        for batch, runs in waiting.items():
            backend = tracker.backend(batch.backend)
            assert isinstance(backend, HoldsJobs)
            try:
                (_hold if shortage else _release)(backend, state, batch, runs)
            except SchedulerError as error:
                state.notes.append(f"the jobs of batch {batch.number} could not be held or released: {error}")


def _not_started(tracker: Tracker, state: SweepState) -> dict[Batch, list[RunStatus]]:
    """Return the runs of queued and held jobs, in the batches that this command can hold."""
    running = {(status.batch, status.job) for status in state.runs.values() if status.seen.state == "running"}
    by_batch: dict[Batch, list[RunStatus]] = {}
    for status in state.runs.values():
        if status.batch and status.seen.state in ("queued", "held") and (status.batch, status.job) not in running:
            by_batch.setdefault(status.batch, []).append(status)
    return {batch: runs for batch, runs in by_batch.items() if _can_hold(tracker, batch)}


def _can_hold(tracker: Tracker, batch: Batch) -> bool:
    return isinstance(tracker.backend(batch.backend), HoldsJobs) and not batch.waits and tracker.controls(batch)


def _shortage_note(state: SweepState) -> str:
    if not _done_runs(state):
        return ""
    settings, active = load_sweep.current_settings(state), _active_runs(state)
    if not (settings.preflight and (needed := _estimate_size(state, active))):
        return ""
    space = min(_free_spaces(state.store.project, settings))
    if needed.returned <= space.free:
        return ""
    problem = f"the results of {plural(len(active), 'run')} will take about {format_bytes(round(needed.returned))}"
    held = "The jobs that have not started are held, and `htsweep status` releases them once there is enough space"
    return f"{problem}, but {space}. {held}; {_FIX}, for runs that you cancel and submit again"


def _hold(backend: HoldsJobs, state: SweepState, batch: Batch, runs: list[RunStatus]) -> None:
    if queued := [status for status in runs if status.state == "queued"]:
        backend.hold(batch, {status.job for status in queued})
        state.runs.update((item.run.key, item._replace(state="held", detail=HELD_FOR_DISK_SPACE)) for item in queued)


def _release(backend: HoldsJobs, state: SweepState, batch: Batch, runs: list[RunStatus]) -> None:
    if held := [status for status in runs if status.detail.startswith(HELD_FOR_DISK_SPACE)]:
        backend.release(batch, {status.job for status in held})
        state.runs.update((status.run.key, status._replace(state="queued", detail="")) for status in held)


def _done_runs(state: SweepState) -> list[RunStatus]:
    return [status for status in state.runs.values() if status.state == "done" and status.outcome]


def _active_runs(state: SweepState) -> list[tuple[Command, Settings]]:
    active = (status for status in state.runs.values() if status.state in ACTIVE_STATES)
    return [(status.run.command, status.batch.settings) for status in active if status.batch]


def _estimate_size(state: SweepState, pending: Iterable[tuple[Command, Settings]]) -> OutputSize | None:
    """Estimate the pending runs' size from the done runs, if any: those of the same configuration, or else all."""
    if not (done := _done_runs(state)):
        return None
    typical: dict[tuple[str, ...] | None, tuple[dict[Key, OutputSize], OutputSize]] = {}
    estimates = []
    for command, settings in pending:
        if settings.outputs not in typical:
            typical[settings.outputs] = _mean_sizes(done, settings)
        by_configuration, overall = typical[settings.outputs]
        estimates.append(by_configuration.get(command.key, overall))
    return OutputSize(sum(size.returned for size in estimates), sum(size.merged for size in estimates))


def _mean_sizes(done: list[RunStatus], settings: Settings) -> tuple[dict[Key, OutputSize], OutputSize]:
    """Return the mean size of each configuration's runs, and the mean of those, as these settings would save them."""
    alike = [status for status in done if status.batch and status.batch.settings.outputs == settings.outputs] or done
    shared = large_outputs.shared_bytes(alike, settings)
    measured: dict[Key, list[OutputSize]] = {}
    for status in alike:
        size = _run_size(status, shared, excluded=large_outputs.excluded_bytes(status, settings))
        measured.setdefault(status.run.command.key, []).append(size)
    means = {key: _mean(run_sizes) for key, run_sizes in measured.items()}
    return means, _mean(list(means.values()))


def _run_size(status: RunStatus, shared: int, excluded: int = 0) -> OutputSize:
    """Return a run's size. `shared` bytes are equal in all runs and merged once; `excluded` ones will not be saved."""
    outcome = status.outcome
    assert outcome
    packed = 0 if "stored_at" in outcome else outcome["tarball_bytes"]
    unpacked = outcome.get("unpacked_bytes", outcome["tarball_bytes"])
    packed = min(packed, max(unpacked - excluded, 0)) if excluded else packed
    return OutputSize(packed + outcome.get("log_bytes", 0), max(unpacked - excluded - shared, 0))


def _mean(run_sizes: Sequence[OutputSize]) -> OutputSize:
    count = len(run_sizes)
    return OutputSize(sum(size.returned for size in run_sizes) / count, sum(size.merged for size in run_sizes) / count)


def _free_spaces(project: Project, settings: Settings) -> Iterator[FreeSpace]:
    yield FreeSpace(shutil.disk_usage(project.results).free, "the disk")
    if settings.quota:
        used = disk_usage.total_bytes(project.results) + disk_usage.total_bytes(project.staging)
        yield FreeSpace(settings.quota * units.GB - used, f"the `quota` of {units.format_size(settings.quota)}")
    for tool in _QUOTA_TOOLS:
        with suppress(SchedulerError):  # the tool is missing, or does not answer
            yield from _query_quota(tool, project.results.resolve())


def _query_quota(tool: _QuotaTool, folder: Path) -> Iterator[FreeSpace]:
    for row in re.finditer(tool.row_pattern, run_tool.run(tool.command, QUOTA_TOOL_TIMEOUT, "")[1], re.M):
        used, limit = (float(row[name]) * tool.unit for name in ("used", "limit"))
        mount = Path(row["path"])
        if limit and folder.is_relative_to(mount.resolve()) and mount.stat().st_dev == folder.stat().st_dev:
            yield FreeSpace(limit - used, f"your quota of {format_bytes(round(limit))} in {mount}")
