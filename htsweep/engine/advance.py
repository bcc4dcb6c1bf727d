"""Bring sweeps up to date: fetch finished jobs, and submit what was waiting.

Running it twice, or killing it, is harmless. Commands that only read use `poll.catch_up`, which starts no job.
"""

from __future__ import annotations

from htsweep.engine import controllers, waiting_runs
from htsweep.engine.poll import fetch_and_submit_deferred
from htsweep.engine.state.tracker import SweepState, Tracker
from htsweep.engine.submit import disk_space
from htsweep.model.errors import HtsweepError, SchedulerError
from htsweep.model.values import unique_commands
from htsweep.store.batch import Batch


def advance(tracker: Tracker, query_queue: bool = True) -> list[SweepState]:
    """Do as `catch_up`, and submit deferred jobs, runs whose inputs are ready, and the next round of a search.

    Queued jobs are held while their outputs would not fit on the disk, and released once they would.
    """
    states = fetch_and_submit_deferred(tracker, query_queue)
    if not tracker.may_write:
        return states
    for state in states:
        _advance_waiting_runs(tracker, state)
        if state.searching:
            _advance_search(tracker, state)
        disk_space.hold_or_release_jobs(tracker, state)
        controllers.update_all(tracker, state)
    return states


def _advance_waiting_runs(tracker: Tracker, state: SweepState) -> None:
    # From another access point, the runs would go to the wrong queue.
    waiting = [batch for batch in state.batches if batch.waits and waiting_runs.active_runs_in(state, batch)]
    waiting = [
        batch for batch in waiting if tracker.backend(batch.backend).has_controller_job and tracker.controls(batch)
    ]
    commands = unique_commands(run.command for batch in waiting for run in batch.runs)
    for sweep in {run_input.sweep for command in commands for run_input in command.inputs}:
        advance(tracker.input_tracker(sweep), query_queue=False)  # it may have no controller job
    for batch in waiting:
        try:
            advance_waiting_batch(tracker, state, batch)
        except HtsweepError as error:
            state.stalled.append(batch)
            state.notes.append(
                f"the waiting runs of batch {batch.number} could not be submitted: {error}; {error.hint}"
            )
    try:
        waiting_runs.resume_blocked_runs(tracker, state, in_foreground=False)
    except HtsweepError as error:
        state.notes.append(f"the runs that waited for a retry could not be submitted: {error}; {error.hint}")


def advance_waiting_batch(tracker: Tracker, state: SweepState, batch: Batch, query_queue: bool = False) -> None:
    if batch.runs[0].command.is_placeholder:
        from htsweep.engine import deferred_stage

        deferred_stage.plan_if_ready(tracker, state, batch, query_queue)
    else:
        waiting_runs.release_ready_runs(tracker, state, batch, query_queue)


def _advance_search(tracker: Tracker, state: SweepState) -> None:
    """Take a search one step further, if it has a controller job. Otherwise a foreground `submit` drives it."""
    batch = state.search
    if not (batch and tracker.backend(batch.backend).has_controller_job and tracker.controls(batch)):
        return
    from htsweep.engine.tuning import driver

    try:
        driver.step_search(tracker, state)
    except SchedulerError as error:
        state.stalled.append(batch)
        state.notes.append(f"the next runs of the search could not be submitted: {error}")
    if not state.searching:
        driver.cancel_controller(tracker, batch)
