"""Starting a search, or updating a running one with the current description and code."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from htsweep import backends
from htsweep.engine import plan, stopping
from htsweep.engine.advance import advance
from htsweep.engine.dispatch import Order, Sent, dispatch
from htsweep.engine.searches import books, standing, steering
from htsweep.engine.searches.books import Mandate, Variant
from htsweep.engine.tracker import Survey, Tracker
from htsweep.errors import HtsweepError, NoAnswer
from htsweep.planners.base import Plan
from htsweep.store import run_inputs
from htsweep.store.batch import Batch, Request, SearchEnd
from htsweep.values import Wanted, distinct


def start(
    tracker: Tracker,
    state: Survey,
    sweep_plan: Plan,
    due: list[Wanted],
    stage: Callable[[list[Wanted]], list[Order]],
    request: Request,
    rerun: bool,
) -> Sent:
    """Start a search and submit its first runs. If the backend has no controller jobs, drive it here until it ends."""
    if rerun and books.has_ranked(state.store):
        problem = f"the decisions of {sweep_plan.sweep.name} depend on its runs, so not all runs can be repeated"
        raise HtsweepError(problem, "choose some with -w or --run, or start a new search with -s name=NAME")
    if not due and standing.has_finished(state, sweep_plan.search):
        return Sent(tracker, state)
    if sweep_plan.search and not rerun and any(status.state == "done" for status in state.runs.values()):
        from htsweep.engine.searches import scoring  # loads NumPy

        scoring.require_a_goal(state, sweep_plan.search)
    specs = stage(_to_stage(sweep_plan))
    if not tracker.write:
        return dispatch(tracker, state, [_narrowed(spec, due) for spec in specs])
    state = stopping.cancel_active(tracker, state, due) if rerun else state
    previous = state.search
    batch = _standing_order(tracker, state, sweep_plan, specs, request)
    due = plan.due(due, state, rerun=rerun)  # without the runs that another command has submitted meanwhile
    if tracker.backend(specs[0].backend).wakes:
        return _first_step(tracker, state, batch, due, is_new=batch is not previous)
    try:
        return _attend(_first_step(tracker, state, batch, due, is_new=True), batch)
    finally:
        if batch.anchor.exists():
            steering.end(tracker, batch, SearchEnd("interrupted"))


def _to_stage(sweep_plan: Plan) -> list[Wanted]:
    """Return the runs to stage for. If runs have inputs of their own, that is every run the search may ever need."""
    assert sweep_plan.search
    if not run_inputs.patterns(sweep_plan.sweep.settings.inputs):
        return list(sweep_plan.runs)
    commands = distinct(command for command, _ in sweep_plan.runs)
    return [(command, seed) for command in commands for seed in (*sweep_plan.search.seeds, *sweep_plan.search.fresh)]


def _narrowed(spec: Order, due: Sequence[Wanted]) -> Order:
    return replace(spec, runs=[(command, seed) for command, seed in due if command.variant == _variant(spec)])


def _variant(spec: Order) -> dict[str, str]:
    """Return the identifying labels that all runs of a batch share."""
    command, _ = spec.runs[0]
    return command.variant


def _standing_order(tracker: Tracker, state: Survey, sweep_plan: Plan, specs: list[Order], request: Request) -> Batch:
    """Submit the search's own batch, replacing any earlier search. An identical one with a controller job is kept."""
    assert sweep_plan.search
    first, backend = specs[0], tracker.backend(specs[0].backend)
    variants = [
        Variant(_variant(spec), spec.payload, backend.settled(state.store.project, spec.settings).typed)
        for spec in specs
    ]
    search_spec = Mandate(sweep_plan.search, first.backend, tuple(variants))
    previous = state.search if state.searching else None
    if previous and backend.wakes and books.mandate(previous) == search_spec:
        return previous
    controller_backend = first.backend if backend.wakes else backends.ATTENDED
    spec = Order((), first.payload, first.settings, controller_backend, request, waits=True, search=search_spec)
    (batch,) = dispatch(tracker, state, [spec]).batches
    if previous:
        steering.end(tracker, previous, SearchEnd("replaced"))
    return batch


def _first_step(tracker: Tracker, state: Survey, batch: Batch, due: list[Wanted], is_new: bool) -> Sent:
    """Submit the first runs. If the scheduler refuses them, end a new search, so that it does not keep retrying."""
    try:
        sent = steering.step(tracker, state, first=due)
    except HtsweepError as error:
        if is_new and not isinstance(error, NoAnswer):
            steering.end(tracker, batch, SearchEnd("stopped", str(error), error.hint))
        raise
    if not state.searching:
        steering.dismiss(tracker, batch)
        _raise_if_stopped(batch)
    return sent


def _attend(sent: Sent, batch: Batch) -> Sent:
    tracker = sent.tracker
    while not batch.ending():
        (state,) = advance(tracker)
        if state.search is not batch:
            break
        step = steering.step(tracker, state, reading=math.inf)
        sent = replace(sent, survey=state, batches=sent.batches + step.batches, files=sent.files + step.files)
        if state.searching and not step.count:
            time.sleep(tracker.pause([state]))
    _raise_if_stopped(batch)
    return sent


def _raise_if_stopped(batch: Batch) -> None:
    if (ending := batch.ending()) and ending.how == "stopped":
        raise HtsweepError(f"the search has stopped: {ending.problem}", ending.hint)
