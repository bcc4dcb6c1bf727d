"""Bring sweeps up to date: fetch finished jobs, and submit what was waiting.

Running it twice, or killing it, is harmless. Commands that only read use `catch_up`, which starts no job.
"""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from htsweep.backends.capabilities import DefersSubmission
from htsweep.engine import controllers
from htsweep.engine.state.tracker import BatchStates, SweepState, Tracker
from htsweep.engine.submit import disk_space, source_runs
from htsweep.engine.submit.dispatch import BatchSpec, Sent, dispatch
from htsweep.model.errors import HtsweepError, SchedulerError
from htsweep.model.units import plural
from htsweep.model.values import ACTIVE_STATES, Command, Run, RunRequest
from htsweep.run_status import RunStatus
from htsweep.store import lease
from htsweep.store.batch import Batch
from htsweep.util.console import log


def catch_up(tracker: Tracker, query_queue: bool = True) -> list[SweepState]:
    """Return each sweep's state. First fetch the files of finished jobs, unless the tracker is read-only."""
    return tracker.derive_states(_poll_and_fetch(tracker, tracker.load_unfinished(), query_queue))


def advance(tracker: Tracker, query_queue: bool = True) -> list[SweepState]:
    """Do as `catch_up`, and submit deferred jobs, runs whose inputs are ready, and the next round of a search.

    Queued jobs are held while their outputs would not fit on the disk, and released once they would.
    """
    states = fetch_and_submit_deferred(tracker, query_queue)
    if not tracker.may_write:
        return states
    for state in states:
        # From another access point, the runs would go to the wrong queue.
        waiting = [batch for batch in state.batches if batch.waits and active_runs_in(state, batch)]
        for batch in [batch for batch in waiting if tracker.controls(batch)]:
            try:
                submit_waiting_runs(tracker, state, batch, query_queue=False)
            except HtsweepError as error:
                state.stalled.append(batch)
                state.notes.append(
                    f"the waiting runs of batch {batch.number} could not be submitted: {error}; {error.hint}"
                )
        if state.searching:
            _advance_search(tracker, state)
        disk_space.hold_or_release_jobs(tracker, state)
        controllers.update_all(tracker, state)
    return states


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


def submit_batches(tracker: Tracker, state: SweepState, specs: Iterable[BatchSpec]) -> Sent:
    """Submit new batches, and defer runs whose inputs are not ready. With a read-only tracker, this is a dry run."""
    parts = (part for spec in specs for part in _split_by_readiness(tracker, spec))
    sent = dispatch(tracker, state, parts)
    for batch in sent.batches:
        if batch.waits and tracker.may_write:
            sources = _advance_sources(tracker, [(run.command, run.seed) for run in batch.runs])
            controllers.schedule(tracker, batch, sources.values())
    return controllers.note_missing(tracker, sent)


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


def _advance_sources(tracker: Tracker, runs: Sequence[RunRequest], query_queue: bool = False) -> source_runs.SourceRuns:
    """Advance the sweeps that these runs take inputs from, and return the source runs. A lost one counts as failed."""
    needed = {run_input.name: run_input for command, _ in runs for run_input in command.inputs}
    statuses: dict[str, RunStatus] = {}
    for sweep in {run_input.sweep for run_input in needed.values()}:
        (state,) = fetch_and_submit_deferred(tracker.input_tracker(sweep), query_queue)
        statuses |= {f"{sweep}/{status.run.number}": status for status in state.runs.values()}
    return {
        name: statuses.get(name) or RunStatus(Run(run_input.run, Command(run_input.argv), run_input.seed), "failed")
        for name, run_input in needed.items()
    }


def _split_by_readiness(tracker: Tracker, spec: BatchSpec) -> Iterator[BatchSpec]:
    """Split a batch into runs whose inputs are ready, and runs that must wait.

    If the backend has no controller job to submit them later, wait here until all source runs have finished.
    """
    sources, backend = _advance_sources(tracker, spec.runs), tracker.backend(spec.backend)
    if not sources:
        yield spec
        return
    if tracker.may_write and not backend.has_controller_job and source_runs.count_active(sources):
        log.info(f"waiting for the files of {plural(source_runs.count_active(sources), 'run')}")
        while source_runs.count_active(sources):
            time.sleep(1 if backend.runs_in_foreground else spec.settings.follow_interval)
            sources = _advance_sources(tracker, spec.runs)
    source_runs.refuse_unclear_checkpoint(spec.runs, sources, spec.settings)
    yield replace(spec, runs=source_runs.prepare_ready_runs(spec.runs, sources, spec.settings, tracker.may_write))
    yield replace(spec, runs=source_runs.waiting_runs(spec.runs, sources), waits=backend.has_controller_job, resumed={})


def active_runs_in(state: SweepState, batch: Batch) -> list[Run]:
    return [status.run for status in state.runs.values() if status.batch is batch and status.state in ACTIVE_STATES]


def submit_waiting_runs(tracker: Tracker, state: SweepState, batch: Batch, query_queue: bool) -> None:
    """Once all its source runs have finished, submit a waiting batch's runs, and cancel those that got no input."""
    runs = active_runs_in(state, batch)
    if not runs or lease.is_held(batch.folder):
        return
    requests = [(run.command, run.seed) for run in runs]
    sources = _advance_sources(tracker, requests, query_queue)
    if source_runs.count_active(sources):
        return controllers.schedule(tracker, batch, sources.values())
    from htsweep.engine.submit import stage_payload

    ready = source_runs.prepare_ready_runs(requests, sources, batch.settings, write=True)
    payload = stage_payload.reuse_payload(batch, batch.settings, batch.backend)
    dispatch(tracker, state, [BatchSpec(ready, payload, batch.settings, batch.backend, batch.request)])
    refused = active_runs_in(state, batch)
    batch.mark_cancelled(batch.cancelled_runs() | {run.number for run in refused})
    state.runs.update((run.key, state.runs[run.key]._replace(state="cancelled", detail="")) for run in refused)
