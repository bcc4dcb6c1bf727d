"""Polling running jobs for their progress reports, on pools where jobs cannot upload them."""

from __future__ import annotations

import os
import time
from contextlib import suppress

from htsweep.backends.capabilities import FetchesProgress
from htsweep.engine.poll import catch_up
from htsweep.engine.state.tracker import SweepState, Tracker
from htsweep.model.errors import SchedulerError
from htsweep.model.units import plural
from htsweep.store import progress_reports
from htsweep.store.batch import Batch

MAX_JOBS = 40  # jobs that one command polls, the least recently polled first
THREADS = 8
TIME_TO_REPORT = 3  # seconds after a job's start before it is polled

JobKey = tuple[Batch, int]


def poll_silent_jobs(tracker: Tracker, state: SweepState) -> SweepState:
    """Poll the jobs that have not reported, and return the sweep's new state, with a note if polling was needed."""
    silent = _find_silent_jobs(tracker, state)
    if not (silent and tracker.may_write):
        return state
    due = sorted((job for job in silent if _is_due(*job)), key=lambda job: _last_polled(*job))[:MAX_JOBS]
    refusals = _poll_jobs(tracker, due) if due else []
    reports = {job: progress_reports.read_current(*job, since) for job, since in silent.items()}
    polled = [job for job, report in reports.items() if report and report.was_polled]
    if polled:
        notes = state.notes
        (state,) = catch_up(tracker, query_queue=False)  # a packed job may have advanced
        tool = _fetcher(tracker, polled[0][0]).progress_tool
        note = f"{plural(len(polled), 'job')} cannot report, as Chirp is off or unreachable on the machine"
        state.notes = [*notes, f"{note}; polling with {tool} instead, up to {MAX_JOBS} jobs at a time"]
    elif refusal := next((text for text in refusals if "ENABLE_PEEK_JOB" in text), ""):
        state.notes.append(f"this pool does not let running jobs report progress or be polled: {refusal}")
    return state


def _find_silent_jobs(tracker: Tracker, state: SweepState) -> dict[JobKey, float]:
    """Return the running jobs that should have uploaded a report but have not, each with its start time."""
    running = {(item.batch, item.job): item.seen.since for item in state.runs.values() if item.state == "running"}
    silent, now = {}, time.time()
    for (batch, job), since in running.items():
        if not (batch and batch.settings.live_interval and now - since > TIME_TO_REPORT):
            continue
        can_poll = isinstance(tracker.backend(batch.backend), FetchesProgress)
        if can_poll and _modified_time(progress_reports.report_path(batch, job)) < since - 1:
            silent[batch, job] = since
    return silent


def _fetcher(tracker: Tracker, batch: Batch) -> FetchesProgress:
    backend = tracker.backend(batch.backend)
    assert isinstance(backend, FetchesProgress)
    return backend


def _modified_time(path: str) -> float:
    with suppress(OSError):
        return os.stat(path).st_mtime
    return 0


def _last_polled(batch: Batch, job: int) -> float:
    return _modified_time(progress_reports.report_path(batch, job) + progress_reports.POLLED_SUFFIX)


def _is_due(batch: Batch, job: int) -> bool:
    return time.time() - _last_polled(batch, job) >= min(batch.settings.live_interval, 10)


def _poll_jobs(tracker: Tracker, jobs: list[JobKey]) -> list[str]:
    """Poll jobs in parallel, and return the error messages. A job that is starting or ending gives an error too."""
    from concurrent.futures import ThreadPoolExecutor

    def poll_job(batch: Batch, job: int) -> str:
        try:
            progress_reports.save_polled(batch, job, _fetcher(tracker, batch).fetch_progress(batch, job))
        except SchedulerError as error:
            progress_reports.save_polled(batch, job, b"")
            return str(error)
        return ""

    with ThreadPoolExecutor(THREADS) as pool:
        return list(filter(None, pool.map(poll_job, *zip(*jobs))))
