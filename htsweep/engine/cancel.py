"""Cancelling active runs and searches."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterable

from htsweep.engine.poll import catch_up
from htsweep.engine.state.status import Status, submitted_status
from htsweep.engine.state.tracker import SweepState, Tracker
from htsweep.model.errors import HtsweepError, SchedulerNoAnswer
from htsweep.model.units import format_duration, plural
from htsweep.model.values import ACTIVE_STATES, Key, RunRequest, State
from htsweep.run_status import RunStatus
from htsweep.store.batch import Batch, SearchEnd
from htsweep.util.console import log

REMOVAL_TIMEOUT = 15  # seconds to wait for jobs to leave the queue, so that the next command sees them gone
TRANSFER_TIMEOUT = 120  # seconds for running jobs to return their files, after the grace period


def runs_in_queue(runs: Iterable[RunStatus]) -> list[RunStatus]:
    """Return the active runs, and the cancelled runs whose jobs an interrupted `cancel` did not remove."""
    return [item for item in runs if item.state in ACTIVE_STATES or item.seen.state in ACTIVE_STATES]


def refuse_foreign_jobs(batches: Iterable[Batch | None]) -> None:
    """Raise an error if a batch's jobs belong to another copy of the project."""
    for batch in batches:
        if batch and batch.copy_of:
            problem = f"this is a copy of {batch.copy_of}, to which the jobs of batch {batch.number} belong"
            raise HtsweepError(problem, "cancel the jobs in the original project")


def cancel_search(tracker: Tracker, state: SweepState) -> SweepState:
    """Cancel the sweep's search if it is active, and return the sweep's state afterwards."""
    if not (state.search and state.searching) or state.search.copy_of:
        return state
    from htsweep.engine.tuning import driver

    driver.end_search(tracker, state.search, SearchEnd("cancelled"))
    log.info(f"ended the search of {state.store.name}; `submit` would continue it")
    return catch_up(tracker, query_queue=False)[0]


def cancel_runs(tracker: Tracker, status: Status, chosen: list[RunStatus], now: bool) -> list[RunStatus]:
    """Cancel active runs and wait for them to end. Return the runs that were cancelled before they finished."""
    by_batch: dict[Batch, list[RunStatus]] = {}
    for item in chosen:
        assert item.batch
        by_batch.setdefault(item.batch, []).append(item)
    cancelled = []
    for batch, runs in by_batch.items():
        cancelled += _cancel_in_batch(tracker, status, batch, runs, now)
    timeout: float = REMOVAL_TIMEOUT
    if not now and (running := [item for item in cancelled if item.state == "running"]):
        grace = max(item.batch.settings.grace for item in running if item.batch)
        timeout = grace + TRANSFER_TIMEOUT
        note = f"{plural(len(running), 'running run')} may take {format_duration(grace)} to save"
        log.info(f"{note}; Ctrl-C ends only the wait")
    states = _wait_for_end(tracker, _runs_to_wait_for(status, cancelled), timeout)
    if late := sum(state in ACTIVE_STATES for state in states.values()):
        log.info(f"{plural(late, 'run')} will end a little later, as `htsweep status` will show")
    if done := sum(state == "done" for state in states.values()):
        log.info(f"{plural(done, 'run')} finished before being cancelled")
    return [item for item in cancelled if states.get(item.run.key) != "done"]


def cancel_blocked(runs: list[RunStatus]) -> list[RunStatus]:
    """Keep runs that wait for a retry of their sources from being submitted after it. Return them."""
    refuse_foreign_jobs(item.batch for item in runs)
    numbers = {item.run.number for item in runs}
    for batch in {item.batch for item in runs if item.batch}:
        batch.mark_blocked({run: source for run, source in batch.blocked_runs().items() if run not in numbers})
    return runs


def cancel_active(tracker: Tracker, state: SweepState, runs: Iterable[RunRequest], now: bool = False) -> SweepState:
    """Cancel the active runs among some that will be replaced or deleted, and return the state afterwards."""
    keys = {(command.key, seed) for command, seed in runs}
    active = [item for key, item in state.runs.items() if item.state in ACTIVE_STATES and key in keys]
    if not (active and tracker.may_write):
        return state
    refuse_foreign_jobs(item.batch for item in active)
    log.info(f"cancelling {plural(len(active), 'active run')}")
    cancel_runs(tracker, submitted_status(state), active, now)
    after = poll_after_cancel(tracker, active)
    if late := [item for item in active if after.runs[item.run.key].state in ACTIVE_STATES]:
        problem = f"{plural(len(late), 'run')} of {state.store.name} did not end yet, so the command stopped"
        raise HtsweepError(problem, "run the same command again once `htsweep status` shows them as cancelled")
    after.notes += [note for note in state.notes if note not in after.notes]
    return after


def poll_after_cancel(tracker: Tracker, cancelled: Iterable[RunStatus]) -> SweepState:
    """Return the sweep's state after `cancel_runs`.

    A queued run counts as cancelled at once. If its job was just starting, it then runs for a moment, so wait for that.
    """
    queued = {item.run.key for item in cancelled if item.state == "queued"}
    deadline = time.monotonic() + REMOVAL_TIMEOUT
    (state,) = catch_up(tracker)
    while time.monotonic() < deadline and any(state.runs[key].state == "running" for key in queued & state.runs.keys()):
        time.sleep(min(tracker.poll_interval([state]), 1))
        (state,) = catch_up(tracker, query_queue=False)
    return state


def _cancel_in_batch(
    tracker: Tracker, status: Status, batch: Batch, runs: list[RunStatus], now: bool
) -> list[RunStatus]:
    """Cancel runs of one batch, and return those that will really end."""
    ending = _remove_jobs(tracker, status, batch, {item.run.number for item in runs}, now)
    if batch.settings.nodes > 1 and not tracker.backend(batch.backend).shares_filesystem:
        log.warning("a multi-node run may return only its last progress report")
    cancelled = [item for item in runs if item.seen.state == "queued" or item.job in ending]
    if kept := len(runs) - len(cancelled):
        log.warning(f"{plural(kept, 'run')} may continue, in a packed job that has already started")
    return cancelled


def _remove_jobs(tracker: Tracker, status: Status, batch: Batch, numbers: set[int], now: bool) -> Collection[int]:
    """Record runs as cancelled, remove the jobs that have no other active run, and return the jobs that will end."""
    before, backend = batch.cancelled_runs(), tracker.backend(batch.backend)
    active = [item for item in status.runs if item.batch is batch and item.seen.state in ACTIVE_STATES]
    kept_jobs = {item.job for item in active if item.run.number not in numbers and item.run.number not in before}
    batch.mark_cancelled(before | numbers, numbers if now else ())
    try:
        if now and (running := {item.job for item in active if item.state == "running"} - kept_jobs):
            backend.kill_now(batch, running)
        return backend.cancel(batch, {item.job for item in active} - kept_jobs, whole_batch=not kept_jobs)
    except SchedulerNoAnswer:
        raise
    except HtsweepError:
        batch.mark_cancelled(before)
        raise


def _runs_to_wait_for(status: Status, cancelled: list[RunStatus]) -> list[RunStatus]:
    """Return the cancelled runs, except those in a packed job that is still busy with another run."""
    numbers = {item.run.number for item in cancelled}
    running = [item for item in status.runs if item.state == "running"]
    busy = {(item.batch, item.job) for item in running if item.run.number not in numbers}
    return [item for item in cancelled if (item.batch, item.job) not in busy]


def _wait_for_end(tracker: Tracker, runs: list[RunStatus], timeout: float) -> dict[Key, State]:
    """Wait until the runs have ended or the time is up, and return their last states."""
    states, deadline = {item.run.key: item.state for item in runs}, time.monotonic() + timeout
    while states:
        (sweep_state,) = catch_up(tracker, query_queue=False)
        states = {key: sweep_state.runs[key].state for key in states if key in sweep_state.runs}
        if ACTIVE_STATES.isdisjoint(states.values()) or time.monotonic() > deadline:
            break
        time.sleep(min(tracker.poll_interval([sweep_state]), 5))
    return states
