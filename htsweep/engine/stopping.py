"""Ending live runs."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterable

from htsweep.engine.advance import catch_up
from htsweep.engine.status import Status, submitted
from htsweep.engine.tracker import Survey, Tracker
from htsweep.errors import HtsweepError, NoAnswer
from htsweep.progress import log
from htsweep.states import RunStatus
from htsweep.store.batch import Batch, SearchEnd
from htsweep.units import plural, show_time
from htsweep.values import LIVE, Key, State, Wanted

SETTLE = 15  # seconds to wait for jobs to go, so that the next command sees them gone
TIME_TO_RETURN = 120  # and for running ones, after their grace, to bring their files home


def in_the_queue(runs: Iterable[RunStatus]) -> list[RunStatus]:
    """Return the active runs, and the cancelled ones whose jobs a killed `cancel` did not get to remove."""
    return [item for item in runs if item.state in LIVE or item.seen.state in LIVE]


def refuse_others_jobs(batches: Iterable[Batch | None]) -> None:
    for batch in batches:
        if batch and batch.copy_of:
            problem = f"this is a copy of {batch.copy_of}, to which the jobs of batch {batch.number} belong"
            raise HtsweepError(problem, "cancel them in that project")


def end_search(tracker: Tracker, survey: Survey) -> Survey:
    """Returns how the sweep stands once its search, if it has one under way, sends no more."""
    if not (survey.search and survey.searching) or survey.search.copy_of:
        return survey
    from htsweep.engine.searches import steering

    steering.end(tracker, survey.search, SearchEnd("cancelled"))
    log.info(f"ended the search of {survey.store.name}; `submit` would take it up again")
    return catch_up(tracker, ask=False)[0]


def stop(tracker: Tracker, status: Status, chosen: list[RunStatus], now: bool) -> list[RunStatus]:
    """Cancel these live runs, and wait for them to end. Returns those that will."""
    by_batch: dict[Batch, list[RunStatus]] = {}
    for item in chosen:
        assert item.batch
        by_batch.setdefault(item.batch, []).append(item)
    cancelled = [item for batch, items in by_batch.items() for item in _cancel(tracker, status, batch, items, now)]
    patience: float = SETTLE
    if not now and (running := [item for item in cancelled if item.state == "running"]):
        grace = max(item.batch.settings.grace for item in running if item.batch)
        patience = grace + TIME_TO_RETURN
        log.info(
            f"{plural(len(running), 'running run')} may take {show_time(grace)} to save; Ctrl-C ends only the wait"
        )
    states = _await_end(tracker, _first_to_end(status, cancelled), patience)
    if late := sum(state in LIVE for state in states.values()):
        log.info(f"{plural(late, 'run')} will end a little later, as `htsweep status` will show")
    if done := sum(state == "done" for state in states.values()):
        log.info(f"{plural(done, 'run')} finished first")
    return [item for item in cancelled if states.get(item.run.key) != "done"]


def cancel_active(tracker: Tracker, survey: Survey, runs: Iterable[Wanted], now: bool = False) -> Survey:
    """Cancel the active ones among runs that are to be replaced or deleted. Returns the sweep once they are gone."""
    keys = {(command.key, seed) for command, seed in runs}
    active = [item for key, item in survey.runs.items() if item.state in LIVE and key in keys]
    if not (active and tracker.write):
        return survey
    refuse_others_jobs(item.batch for item in active)
    log.info(f"cancelling {plural(len(active), 'active run')}")
    stop(tracker, submitted(survey), active, now)
    (after,) = catch_up(tracker)
    if late := [item for item in active if after.runs[item.run.key].state in LIVE]:
        problem = f"{plural(len(late), 'run')} of {survey.store.name} did not end yet, so nothing more was done"
        raise HtsweepError(problem, "run the same command again once `htsweep status` shows that")
    after.notes += [note for note in survey.notes if note not in after.notes]
    return after


def _cancel(tracker: Tracker, status: Status, batch: Batch, items: list[RunStatus], now: bool) -> list[RunStatus]:
    """Returns those that will end."""
    ending = _end_jobs(tracker, status, batch, {item.run.number for item in items}, now)
    if batch.settings.nodes > 1 and not tracker.backend(batch.backend).shares_disk:
        log.warning("of a run on several nodes, only the last report may be returned")
    cancelled = [item for item in items if item.seen.state == "queued" or item.job in ending]
    if len(cancelled) < len(items):
        log.warning(f"{plural(len(items) - len(cancelled), 'run')} may go on, in a job that has begun with others")
    return cancelled


def _end_jobs(tracker: Tracker, status: Status, batch: Batch, numbers: set[int], now: bool) -> Collection[int]:
    before, backend = batch.cancelled(), tracker.backend(batch.backend)
    live = [item for item in status.runs if item.batch is batch and item.seen.state in LIVE]
    spared = {item.job for item in live if item.run.number not in numbers and item.run.number not in before}
    batch.mark_cancelled(before | numbers, numbers if now else ())
    try:
        if now and (running := {item.job for item in live if item.state == "running"} - spared):
            backend.hurry(batch, running)
        return backend.cancel(batch, {item.job for item in live} - spared, whole=not spared)
    except NoAnswer:
        raise
    except HtsweepError:
        batch.mark_cancelled(before)
        raise


def _first_to_end(status: Status, cancelled: list[RunStatus]) -> list[RunStatus]:
    """Without those that a packed job will skip only once it has done the run that it is at."""
    numbers = {item.run.number for item in cancelled}
    busy = {
        (item.batch, item.job) for item in status.runs if item.state == "running" and item.run.number not in numbers
    }
    return [item for item in cancelled if (item.batch, item.job) not in busy]


def _await_end(tracker: Tracker, items: list[RunStatus], patience: float) -> dict[Key, State]:
    """Returns their last states."""
    states, deadline = {item.run.key: item.state for item in items}, time.monotonic() + patience
    while states:
        (survey,) = catch_up(tracker, ask=False)
        states = {key: survey.runs[key].state for key in states if key in survey.runs}
        if LIVE.isdisjoint(states.values()) or time.monotonic() > deadline:
            break
        time.sleep(min(tracker.pause([survey]), 5))
    return states
