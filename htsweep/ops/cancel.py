"""Cancelling live runs."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterable

from htsweep.engine.advance import catch_up
from htsweep.engine.resolve import Target, Where, resolve_part
from htsweep.engine.status import Status, submitted
from htsweep.engine.tracker import Tracker
from htsweep.errors import HtsweepError, NoAnswer
from htsweep.progress import log
from htsweep.states import RunStatus
from htsweep.store.batch import Batch
from htsweep.units import plural
from htsweep.values import LIVE

SETTLE = 15  # seconds to wait for running jobs to go, so that the next command sees them gone


def cancel(
    sweep: str | None,
    *,
    runs: Iterable[int] | None = None,
    where: Iterable[str] = (),
    dry_run: bool = False,
    manifest: str | None = None,
    project: Where = None,
) -> tuple[Status, list[RunStatus]]:
    """Cancel a sweep's live runs, or a selection. Returns the status before, and the runs that were cancelled.

    An empty `runs` selects nothing.
    """
    target = resolve_part(project, sweep, manifest)
    tracker = Tracker([target.store], write=not dry_run)
    status = submitted(catch_up(tracker, ask=False)[0])
    chosen = [item for item in status.select(_numbers(target, runs), where) if item.state in LIVE]
    if dry_run:
        return status, chosen
    by_batch: dict[Batch, list[RunStatus]] = {}
    for item in chosen:
        assert item.batch
        by_batch.setdefault(item.batch, []).append(item)
    cancelled = [item for batch, items in by_batch.items() for item in _cancel(tracker, status, batch, items)]
    _await_end(tracker, cancelled)
    return status, sorted(cancelled, key=lambda item: item.run.number)


def _numbers(target: Target, runs: Iterable[int] | None) -> Iterable[int] | None:
    if target.part is None:
        return runs
    numbers = {run.number for run in target.part}
    if runs is not None and not (numbers := numbers & set(runs)):
        raise HtsweepError("that names nothing to cancel", "none of those runs is in that batch")
    return numbers


def _cancel(tracker: Tracker, status: Status, batch: Batch, items: list[RunStatus]) -> list[RunStatus]:
    """Returns those that will end."""
    ending = _end_jobs(tracker, status, batch, {item.run.number for item in items})
    cancelled = [item for item in items if item.state == "queued" or item.job in ending]
    if len(cancelled) < len(items):
        log.warning(f"{plural(len(items) - len(cancelled), 'run')} had begun beside others, and will go on")
    return cancelled


def _end_jobs(tracker: Tracker, status: Status, batch: Batch, numbers: set[int]) -> Collection[int]:
    before = batch.cancelled()
    live = [item for item in status.runs if item.batch is batch and item.seen.state in LIVE]
    spared = {item.job for item in live if item.run.number not in numbers and item.run.number not in before}
    batch.mark_cancelled(before | numbers)
    try:
        return tracker.backend(batch.backend).cancel(batch, {item.job for item in live} - spared, whole=not spared)
    except NoAnswer:
        raise
    except HtsweepError:
        batch.mark_cancelled(before)
        raise


def _await_end(tracker: Tracker, items: list[RunStatus]) -> None:
    keys, deadline = [item.run.key for item in items], time.monotonic() + SETTLE
    while keys and time.monotonic() < deadline:
        (survey,) = catch_up(tracker, ask=False)
        keys = [key for key in keys if key in survey.runs and survey.runs[key].state in LIVE]
        if keys:
            time.sleep(min(tracker.pause([survey]), 5))
