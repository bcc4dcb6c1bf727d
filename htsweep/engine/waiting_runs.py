"""Submitting runs that take other runs' files: now, when those runs have finished, or after they are retried."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from htsweep import backends
from htsweep.config.project import Project
from htsweep.engine import controllers
from htsweep.engine.poll import catch_up, fetch_and_submit_deferred
from htsweep.engine.state.tracker import SweepState, Tracker
from htsweep.engine.submit import source_runs
from htsweep.engine.submit.dispatch import BatchSpec, Sent, dispatch
from htsweep.model.units import plural
from htsweep.model.values import ACTIVE_STATES, Command, Key, Run, RunRequest, unique_commands
from htsweep.run_status import RunStatus
from htsweep.store import lease, records
from htsweep.store.batch import BLOCKED_FILE, Batch, BlockedRuns
from htsweep.store.sweep_folder import Store
from htsweep.util.console import log


def submit_batches(tracker: Tracker, state: SweepState, specs: Iterable[BatchSpec]) -> Sent:
    """Submit new batches. Runs whose inputs are not ready go into a waiting batch.

    With a read-only tracker, this is a dry run.
    """
    sent = dispatch(tracker, state, (part for spec in specs for part in _split_by_readiness(tracker, spec)))
    for batch in [batch for batch in sent.batches if batch.waits and tracker.may_write]:
        if batch.backend == backends.FOREGROUND_CONTROLLER:
            sent.remove(batch)
            sent.add(_release_in_foreground(tracker, state, batch))
        elif batch.runs[0].command.is_placeholder:
            controllers.schedule(tracker, batch, find_open_work(tracker, batch))
        else:
            requests = _requests(batch.runs)
            controllers.schedule(tracker, batch, source_runs.awaited(requests, _poll_sources(tracker, requests)))
    return controllers.note_missing(tracker, sent)


def active_runs_in(state: SweepState, batch: Batch) -> list[Run]:
    return [status.run for status in state.runs.values() if status.batch is batch and status.state in ACTIVE_STATES]


def backend_for_runs(batch: Batch) -> str:
    """Return the backend that the runs of a batch are meant for. A waiting batch may itself be on another."""
    return batch.settings.backend if batch.backend == backends.FOREGROUND_CONTROLLER else batch.backend


def _requests(runs: Iterable[Run]) -> list[RunRequest]:
    return [(run.command, run.seed) for run in runs]


def _poll_sources(tracker: Tracker, runs: Sequence[RunRequest], query_queue: bool = False) -> source_runs.SourceRuns:
    """Poll the sweeps that these runs take inputs from, and return the source runs. A lost one counts as failed."""
    needed = {item.name: item for command in unique_commands(command for command, _ in runs) for item in command.inputs}
    statuses: dict[str, RunStatus] = {}
    for sweep in {run_input.sweep for run_input in needed.values()}:
        (state,) = fetch_and_submit_deferred(tracker.input_tracker(sweep), query_queue)
        statuses |= {f"{sweep}/{status.run.number}": status for status in state.runs.values()}
    return {
        name: statuses.get(name) or RunStatus(Run(run_input.run, Command(run_input.argv), run_input.seed), "failed")
        for name, run_input in needed.items()
    }


def find_open_work(tracker: Tracker, batch: Batch, query_queue: bool = False) -> list[RunStatus]:
    """Return what a batch of placeholders waits for: the searches of earlier stages, and their own placeholders."""
    awaited = []
    for run_input in batch.runs[0].command.inputs:
        (state,) = fetch_and_submit_deferred(tracker.input_tracker(run_input.sweep), query_queue)
        awaited += [
            item for item in state.runs.values() if item.run.command.is_placeholder and item.state in ACTIVE_STATES
        ]
        if state.searching:
            awaited.append(RunStatus(batch.runs[0], "queued", batch=state.search))
    return awaited


def _split_by_readiness(tracker: Tracker, spec: BatchSpec) -> Iterator[BatchSpec]:
    """Split a batch into the runs whose inputs are ready, and a waiting batch for the others."""
    has_controller = tracker.backend(spec.backend).has_controller_job
    if spec.stage:
        yield replace(spec, waits=has_controller)
        return
    if not (sources := _poll_sources(tracker, spec.runs)):
        yield spec
        return
    source_runs.refuse_unclear_checkpoint(spec.runs, sources, spec.settings)
    ready, waiting, blocked = source_runs.sort_by_readiness(spec.runs, sources)
    yield replace(spec, runs=source_runs.prepare_ready_runs(ready, sources, spec.settings, tracker.may_write))
    spec = replace(spec, resumed={})
    if not tracker.may_write:  # the earlier stages of a dry run were not submitted
        yield replace(spec, runs=[*waiting, *blocked], waits=has_controller)
        return
    if has_controller:
        yield replace(spec, runs=waiting, waits=True)
    # This command itself looks after the runs that no controller job will.
    settings = spec.settings.with_overrides({"backend": spec.backend})
    runs = blocked if has_controller else [*waiting, *blocked]
    yield replace(spec, runs=runs, settings=settings, backend=backends.FOREGROUND_CONTROLLER, waits=True)


def _release_in_foreground(tracker: Tracker, state: SweepState, batch: Batch) -> Sent:
    """Submit a waiting batch's runs from this process, each when its inputs are ready."""
    backend, sent = tracker.backend(backend_for_runs(batch)), Sent(state.store)
    try:
        sent.add(release_ready_runs(tracker, state, batch))
        if requests := _requests(active_runs_in(state, batch)):
            active = sum(status.state in ACTIVE_STATES for status in _poll_sources(tracker, requests).values())
            log.info(f"waiting for the files of {plural(active, 'run')}")
        while active_runs_in(state, batch):
            time.sleep(1 if backend.runs_in_foreground else batch.settings.follow_interval)
            vars(state).update(vars(catch_up(tracker, query_queue=False)[0]))
            sent.add(release_ready_runs(tracker, state, batch))
    finally:
        tracker.backend(batch.backend).cancel(batch, [], whole_batch=True)
    return sent


def _spec_for(batch: Batch, runs: Sequence[RunRequest]) -> BatchSpec:
    """Return a spec for runs of a waiting batch, with the code and settings that they were submitted with."""
    from htsweep.engine.submit import stage_payload

    backend = backend_for_runs(batch)
    payload = stage_payload.reuse_payload(batch, batch.settings, backend)
    return BatchSpec(runs, payload, batch.settings, backend, batch.request)


def release_ready_runs(tracker: Tracker, state: SweepState, batch: Batch, query_queue: bool = False) -> Sent:
    """Submit the runs of a waiting batch whose inputs are ready, and end the wait of those that can get none."""
    sent, requests = Sent(state.store), _requests(active_runs_in(state, batch))
    if not requests or lease.is_held(batch.folder):
        return sent
    # `max_parallel` limits one batch, so the runs that were released earlier must end first.
    released = [item for item in state.runs.values() if item.batch and not item.batch.waits]
    if batch.settings.max_parallel and (busy := [item for item in released if item.state in ACTIVE_STATES]):
        controllers.schedule(tracker, batch, busy[-1:])
        return sent
    sources = _poll_sources(tracker, requests, query_queue)
    ready, waiting, blocked = source_runs.sort_by_readiness(requests, sources)
    if ready:
        ready = source_runs.prepare_ready_runs(ready, sources, batch.settings, write=True)
        sent = dispatch(tracker, state, [_spec_for(batch, ready)])
    still_waiting = {(command.key, seed) for command, seed in waiting}
    causes: dict[Key, str] = {
        (command.key, seed): source_runs.find_failed(command, sources) for command, seed in blocked
    }
    cancel_waiting(state, batch, [run for run in active_runs_in(state, batch) if run.key not in still_waiting], causes)
    if waiting:
        controllers.schedule(tracker, batch, source_runs.awaited(waiting, sources))
    return sent


def cancel_waiting(state: SweepState, batch: Batch, runs: Sequence[Run], causes: Mapping[Key, str]) -> None:
    """End the wait of these runs. Those with a cause are blocked by it, and the others are only cancelled."""
    if not runs:
        return
    if causes:
        batch.mark_blocked(batch.blocked_runs() | {run.number: causes[run.key] for run in runs if run.key in causes})
    batch.mark_cancelled(batch.cancelled_runs() | {run.number for run in runs})
    for run in runs:
        status = state.runs[run.key]._replace(state="cancelled", detail="")
        state.runs[run.key] = status.blocked_by(causes[run.key]) if run.key in causes else status


def resume_blocked_runs(tracker: Tracker, state: SweepState, in_foreground: bool) -> Sent:
    """Submit the runs whose failed sources have been submitted again. `in_foreground` allows backends that block."""
    by_batch: dict[Batch, list[RunRequest]] = {}
    for status in state.runs.values():
        if status.is_blocked and status.batch and not status.batch.copy_of:
            by_batch.setdefault(status.batch, []).append((status.run.command, status.run.seed))
    specs = []
    for batch, runs in by_batch.items():
        if in_foreground or tracker.backend(backend_for_runs(batch)).has_controller_job:
            sources = _poll_sources(tracker, runs)
            if runs := [run for run in runs if not source_runs.find_failed(run[0], sources)]:
                specs.append(_spec_for(batch, runs))
    return submit_batches(tracker, state, specs) if specs else Sent(state.store)


def resume_later_stages(project: Project) -> list[Sent]:
    """After failed runs were submitted again, submit the runs of later stages that were blocked by them."""
    paths = project.results.glob(f"*/records/*/{BLOCKED_FILE}")
    folders = {
        path.parents[2] for path in paths if (record := records.read_if_valid(path, BlockedRuns)) and record.runs
    }
    trackers = [Tracker([Store(project, folder)]) for folder in sorted(folders)]
    results: list[Sent] = []
    while True:  # each stage that resumes may free the next
        attempts = (
            resume_blocked_runs(tracker, catch_up(tracker, False)[0], in_foreground=True) for tracker in trackers
        )
        if not (resumed := [sent for sent in attempts if sent.count]):
            break
        results += resumed
    return results
