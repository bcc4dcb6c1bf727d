"""Starting a search, or updating a running one with the current description and code."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from htsweep.engine import cancel, controllers
from htsweep.engine.advance import advance
from htsweep.engine.state import search_state
from htsweep.engine.state.tracker import SweepState, Tracker
from htsweep.engine.submit import select_runs
from htsweep.engine.submit.dispatch import BatchSpec, Sent
from htsweep.engine.tuning import driver
from htsweep.engine.waiting_runs import submit_batches
from htsweep.model import input_placeholders
from htsweep.model.errors import HtsweepError, SchedulerNoAnswer
from htsweep.model.values import RunRequest, unique_commands
from htsweep.planners.base import Plan
from htsweep.store.batch import Batch, SearchEnd, SubmitRequest


def start_search(
    tracker: Tracker,
    state: SweepState,
    sweep_plan: Plan,
    due: list[RunRequest],
    stage: Callable[[], list[BatchSpec]],
    request: SubmitRequest,
    rerun: bool,
) -> Sent:
    """Start a search and submit its first runs. If the backend has no controller jobs, drive it here until it ends."""
    if rerun and search_state.has_ranking_decision(state.store):
        problem = f"the search of {sweep_plan.sweep.name} has already ranked these runs, so they cannot all be repeated"
        hint = f"choose some with -w or --run, or start a new search with -s name=NAME on {state.store.name}"
        raise HtsweepError(problem, hint)
    if not due and search_state.search_has_finished(state, sweep_plan.search):
        return Sent(state.store).with_state(state)
    if sweep_plan.search and not rerun and any(status.state == "done" for status in state.runs.values()):
        from htsweep.engine.tuning import scoring  # loads NumPy

        scoring.require_goal(state, sweep_plan.search)
    specs = stage()
    if not tracker.may_write:
        sent = submit_batches(tracker, state, [_with_due_runs(spec, due) for spec in specs])
        return controllers.note_missing(tracker, replace(sent, has_search=True))
    state = cancel.cancel_active(tracker, state, due) if rerun else state
    previous = state.search
    assert sweep_plan.search
    batch = driver.submit_controller(tracker, state, sweep_plan.search, specs, request)
    due = select_runs.runs_to_submit(due, state, rerun=rerun)  # another command may have submitted some meanwhile
    if tracker.backend(specs[0].backend).has_controller_job:
        sent = _first_step(tracker, state, batch, due, is_new=batch is not previous)
        return controllers.note_missing(tracker, replace(sent, has_search=True), batch)
    try:
        return _drive_in_foreground(tracker, _first_step(tracker, state, batch, due, is_new=True), batch)
    finally:
        if batch.token_folder.exists():
            driver.end_search(tracker, batch, SearchEnd("interrupted"))


def runs_to_stage(sweep_plan: Plan) -> list[RunRequest]:
    """Return the runs to stage for. If runs have inputs of their own, that is every run the search may ever need."""
    assert sweep_plan.search
    settings = sweep_plan.sweep.settings
    if not (input_placeholders.per_run_patterns(settings.inputs) or settings.globbed):
        return list(sweep_plan.runs)
    commands = unique_commands(command for command, _ in sweep_plan.runs)
    return [(command, seed) for command in commands for seed in (*sweep_plan.search.seeds, *sweep_plan.search.fresh)]


def _with_due_runs(spec: BatchSpec, due: Sequence[RunRequest]) -> BatchSpec:
    variant = spec.runs[0][0].identifying_labels
    return replace(spec, runs=[(command, seed) for command, seed in due if command.identifying_labels == variant])


def _first_step(tracker: Tracker, state: SweepState, batch: Batch, due: list[RunRequest], is_new: bool) -> Sent:
    """Submit the first runs. If the scheduler refuses them, end a new search, so that it does not keep retrying."""
    try:
        sent = driver.step_search(tracker, state, initial_runs=due)
    except HtsweepError as error:
        if is_new and not isinstance(error, SchedulerNoAnswer):
            driver.end_search(tracker, batch, SearchEnd("stopped", str(error), error.hint))
        raise
    if not state.searching:
        driver.cancel_controller(tracker, batch)
        _raise_if_stopped(batch)
    return sent.with_state(state)


def _drive_in_foreground(tracker: Tracker, sent: Sent, batch: Batch) -> Sent:
    """Take the search's steps in this process until it ends, and add their batches to `sent`."""
    while not batch.read_search_end():
        (state,) = advance(tracker)
        if state.search is not batch:
            break
        step = driver.step_search(tracker, state, read_seconds=math.inf)
        sent.add(step)
        sent = sent.with_state(state)
        if state.searching and not step.count:
            time.sleep(tracker.poll_interval([state]))
    _raise_if_stopped(batch)
    return sent


def _raise_if_stopped(batch: Batch) -> None:
    if (ending := batch.read_search_end()) and ending.how == "stopped":
        raise HtsweepError(f"the search has stopped: {ending.problem}", ending.hint)
