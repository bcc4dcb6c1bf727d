"""Driving a search one step: make the decisions that are due, record them, and only then submit their runs."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from htsweep import backends
from htsweep.config import stored_settings
from htsweep.config.settings import read_settings
from htsweep.engine import controllers
from htsweep.engine.state import search_state
from htsweep.engine.state.search_state import SearchSpec, VariantSpec
from htsweep.engine.state.tracker import SweepState, Tracker
from htsweep.engine.submit import stage_payload
from htsweep.engine.submit.dispatch import BatchSpec, Sent, dispatch
from htsweep.engine.waiting_runs import submit_batches
from htsweep.model.errors import HtsweepError, SchedulerError
from htsweep.model.values import RunRequest
from htsweep.planners import searches
from htsweep.planners.search_records import Search
from htsweep.planners.searches.replay import GroupProgress
from htsweep.store import lease
from htsweep.store.batch import Batch, SearchEnd, SubmitRequest
from htsweep.util.console import log

READ_SECONDS = 3  # how long a controller job reads new result files; sites allow a script only a few seconds


def submit_controller(
    tracker: Tracker, state: SweepState, search: Search, specs: list[BatchSpec], request: SubmitRequest
) -> Batch:
    """Submit the search's own batch, replacing any earlier search. An identical one with a controller job is kept."""
    first, backend = specs[0], tracker.backend(specs[0].backend)
    variants = [
        VariantSpec(
            spec.runs[0][0].identifying_labels,
            spec.payload,
            backend.resolve_settings(state.store.project, spec.settings).raw,
        )
        for spec in specs
    ]
    search_spec = SearchSpec(search, first.backend, tuple(variants))
    previous = state.search if state.searching else None
    if previous and backend.has_controller_job and search_state.read_search_spec(previous) == search_spec:
        return previous
    controller_backend = first.backend if backend.has_controller_job else backends.FOREGROUND_CONTROLLER
    spec = BatchSpec((), first.payload, first.settings, controller_backend, request, waits=True, search=search_spec)
    (batch,) = dispatch(tracker, state, [spec]).batches
    if previous:
        end_search(tracker, previous, SearchEnd("replaced"))
    return batch


def step_search(
    tracker: Tracker, state: SweepState, read_seconds: float = READ_SECONDS, initial_runs: Sequence[RunRequest] = ()
) -> Sent:
    """Take the sweep's search one step further, and also submit `initial_runs`.

    It is safe to repeat this, to run it from two commands at once, and to kill it. If the scheduler refuses, the error
    is raised and the next step tries again. Any other error stops the search.
    """
    batch, sent = state.search, Sent(state.store)
    assert batch
    if any(map(lease.is_held, _lease_folders(batch))) and not initial_runs:
        return sent
    lease_folder = batch.folder / f"step-{os.urandom(8).hex()}"
    lease.acquire(lease_folder)  # before checking for an ending, so that `cancel` can wait for what we submit
    try:
        if not batch.read_search_end():
            sent = _decide_and_submit(tracker, state, batch, read_seconds, initial_runs)
    except SchedulerError:
        raise
    except HtsweepError as error:
        batch.mark_search_ended(SearchEnd("stopped", str(error), error.hint))
    finally:
        shutil.rmtree(lease_folder, ignore_errors=True)
    state.searching = not batch.read_search_end()
    if state.searching:
        controllers.schedule(tracker, batch, state.runs.values())
    return sent


def _lease_folders(batch: Batch) -> list[Path]:
    """Return the lease folders of the command that submits the search, and of each command that is taking a step."""
    return [batch.folder, *batch.folder.glob("step-*")]


def _decide_and_submit(
    tracker: Tracker, state: SweepState, batch: Batch, read_seconds: float, initial_runs: Sequence[RunRequest]
) -> Sent:
    spec = search_state.read_search_spec(batch)
    groups = _make_decisions(state, spec.search, None if initial_runs else read_seconds)
    if batch.read_search_end():  # cancelled while we were reading scores
        return Sent(state.store)
    requests = [*initial_runs, *(run for progress in groups for run in progress.due)]
    due = {(command.key, seed): (command, seed) for command, seed in requests}
    sent = submit_batches(tracker, state, _batch_specs(batch, spec, list(due.values())))
    error = _combined_error(groups)
    if not sent.count and all(progress.is_finished or progress.error for progress in groups):
        batch.mark_search_ended(SearchEnd("stopped", str(error), error.hint) if error else SearchEnd("finished"))
    elif error and not initial_runs:
        state.notes.append(f"a part of the search has stopped: {error}; {error.hint}")
    return sent


def _make_decisions(state: SweepState, search: Search, read_seconds: float | None) -> list[GroupProgress]:
    """Replay the search and record its new decisions. If `read_seconds` is None, make none that needs scores."""
    context = search_state.planner_input(state.store, state.runs, state.batches)
    if read_seconds is not None and any(status.state == "done" for status in state.runs.values()):
        from htsweep.engine.tuning.scoring import SearchScorer  # loads NumPy

        context = replace(context, scores=SearchScorer(state, search, read_seconds))
    while True:
        groups = searches.replay_search(search, context)
        if all(_record_decisions(state, progress) for progress in groups):
            return groups


def _record_decisions(state: SweepState, progress: GroupProgress) -> bool:
    """Record a group's new decisions. Return False if another command was first: the group must be replayed."""
    for decision in progress.unrecorded:
        if not search_state.record_decision(state.store, decision):
            return False
        log.info(" ".join(filter(None, [progress.group.title, decision.reason])))
    return True


def _combined_error(groups: Sequence[GroupProgress]) -> HtsweepError | None:
    """Return one error that stands for all groups that have stopped, or None if none has."""
    stopped = [progress for progress in groups if progress.error]
    if not stopped or not (error := stopped[0].error):
        return None
    if len(stopped) == len(groups):
        return error
    more = f" (and {len(stopped) - 1:,} more)" if stopped[1:] else ""
    return HtsweepError(f"for {stopped[0].group.title}{more}, {error}", error.hint)


def _batch_specs(batch: Batch, spec: SearchSpec, due: Sequence[RunRequest]) -> Iterator[BatchSpec]:
    for variant in spec.variants:
        runs = [(command, seed) for command, seed in due if command.identifying_labels == variant.labels]
        if not runs:
            continue
        settings = read_settings(stored_settings.mark_as_stored(variant.settings))
        stage_payload.require_own_inputs(variant.payload, settings, runs)
        payload = stage_payload.reuse_payload(replace(batch, payload=variant.payload), settings, spec.backend)
        yield BatchSpec(runs, payload, settings, spec.backend, batch.request)


def end_search(tracker: Tracker, batch: Batch, ending: SearchEnd) -> None:
    """End a search. Once this returns, no more runs are submitted for it."""
    batch.mark_search_ended(ending)
    if tracker.backend(batch.backend).has_controller_job:
        for folder in _lease_folders(batch):
            lease.wait_for_release(folder, timeout=60)
    cancel_controller(tracker, batch)


def cancel_controller(tracker: Tracker, batch: Batch) -> None:
    """Cancel the controller job of an ended search. If this fails, the job exits the next time that it runs."""
    if batch.copy_of:
        return
    with suppress(SchedulerError):
        tracker.backend(batch.backend).cancel(batch, [0], whole_batch=True)
