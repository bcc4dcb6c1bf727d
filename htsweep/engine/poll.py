"""Polling sweeps, fetching the files of finished jobs, and submitting the jobs that a backend left for later."""

from __future__ import annotations

from htsweep.backends.capabilities import DefersSubmission
from htsweep.engine.state.tracker import BatchStates, SweepState, Tracker
from htsweep.model.errors import HtsweepError, SchedulerError
from htsweep.store.batch import Batch


def catch_up(tracker: Tracker, query_queue: bool = True) -> list[SweepState]:
    """Return each sweep's state. First fetch the files of finished jobs, unless the tracker is read-only."""
    return tracker.derive_states(_poll_and_fetch(tracker, tracker.load_unfinished(), query_queue))


def _poll_and_fetch(tracker: Tracker, batches: list[Batch], query_queue: bool) -> BatchStates:
    states = tracker.poll_batches(batches, query_queue)
    if not tracker.may_write:
        return states
    ours = [batch for batch in states if not batch.copy_of]
    return states | {batch: tracker.backend(batch.backend).fetch(batch, states[batch]) for batch in ours}


def fetch_and_submit_deferred(tracker: Tracker, query_queue: bool) -> list[SweepState]:
    """Do as `catch_up`, and submit the jobs that a backend has left for later."""
    states = _poll_and_fetch(tracker, tracker.load_unfinished(), query_queue)  # this frees space for more jobs
    deferred = [
        batch for batch, state in states.items() if state.needs_submit and tracker.may_write and not batch.copy_of
    ]
    refusals = {}
    for batch in deferred:
        backend = tracker.backend(batch.backend)
        if not isinstance(backend, DefersSubmission):
            problem = f"the backend {batch.backend!r} sets `needs_submit`, but does not inherit from DefersSubmission"
            raise HtsweepError(problem, "fix the package that provides it")
        try:
            backend.submit_pending(batch, states[batch])
        except SchedulerError as error:
            refusals[batch] = str(error)
    states |= _poll_and_fetch(tracker, deferred, query_queue)
    for batch, refusal in refusals.items():
        states[batch].notes.append(refusal)
    return tracker.derive_states(states)
