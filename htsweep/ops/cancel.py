"""Cancelling live runs."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterable
from pathlib import Path

from htsweep.config.project import Project
from htsweep.errors import HtsweepError, NoAnswer
from htsweep.ops.lookup import find_store
from htsweep.ops.status import Status, submitted
from htsweep.ops.tracker import RunStatus, Tracker
from htsweep.progress import log
from htsweep.store.batch import Batch
from htsweep.units import plural
from htsweep.values import LIVE

SETTLE = 15  # seconds to wait for running jobs to go, so that the next command sees them gone


def cancel(
    sweep: str,
    *,
    runs: Iterable[int] | None = None,
    where: Iterable[str] = (),
    dry_run: bool = False,
    project: Project | str | Path | None = None,
) -> tuple[Status, list[RunStatus]]:
    """Cancel a sweep's live runs, or a selection. Returns the status before, and the runs that were cancelled.

    An empty `runs` selects nothing.
    """
    tracker = Tracker([find_store(Project.find(project), sweep)], write=not dry_run)
    status = submitted(tracker, ask=False)
    chosen = [item for item in status.select(runs, where) if item.state in LIVE]
    if dry_run:
        return status, chosen
    for batch in dict.fromkeys(item.batch for item in chosen):
        if batch:
            ending = _cancel(tracker, status, batch, {item.run.number for item in chosen if item.batch is batch})
            kept = [item for item in chosen if item.batch is not batch or item.state == "queued" or item.job in ending]
            if len(kept) < len(chosen):
                log.warning(f"{plural(len(chosen) - len(kept), 'run')} had begun beside others, and will go on")
            chosen = kept
    keys, deadline = [item.run.key for item in chosen], time.monotonic() + SETTLE
    while keys and time.monotonic() < deadline:
        now = tracker.survey(ask=False)
        keys = [key for key in keys if key in now.runs and now.runs[key].state in LIVE]
        time.sleep(min(tracker.pause([now]), 5) * bool(keys))
    return status, chosen


def _cancel(tracker: Tracker, status: Status, batch: Batch, numbers: set[int]) -> Collection[int]:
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
