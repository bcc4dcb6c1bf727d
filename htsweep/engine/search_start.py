"""Beginning a search, or giving one that is under way today's description and code."""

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
    survey: Survey,
    made: Plan,
    due: list[Wanted],
    stage: Callable[[list[Wanted]], list[Order]],
    request: Request,
    rerun: bool,
) -> Sent:
    """Send the runs that are due. Where no scheduler can wake us for the later ones, stay until the end."""
    if rerun and books.has_ranked(survey.store):
        problem = f"the decisions of {made.sweep.name} rest on its runs, so they cannot all be run again"
        raise HtsweepError(problem, "choose some with -w or --run, or search anew under another name: -s name=NAME")
    if not due and standing.has_finished(survey, made.search):
        return Sent(tracker, survey)
    if made.search and not rerun and any(item.state == "done" for item in survey.runs.values()):
        from htsweep.engine.searches import scoring  # NumPy

        scoring.require_a_goal(survey, made.search)
    staged = stage(_to_stage(made))
    if not tracker.write:
        return dispatch(tracker, survey, [_narrowed(order, due) for order in staged])
    survey = stopping.cancel_active(tracker, survey, due) if rerun else survey
    before = survey.search
    batch = _standing_order(tracker, survey, made, staged, request)
    due = plan.due(due, survey, rerun=rerun)  # less what another command has sent meanwhile
    if tracker.backend(staged[0].backend).wakes:
        return _first_step(tracker, survey, batch, due, is_new=batch is not before)
    try:
        return _attend(_first_step(tracker, survey, batch, due, is_new=True), batch)
    finally:
        if batch.anchor.exists():
            steering.end(tracker, batch, SearchEnd("interrupted"))


def _to_stage(made: Plan) -> list[Wanted]:
    """Where runs have inputs of their own, those of every run that may come to be wanted."""
    assert made.search
    if not run_inputs.patterns(made.sweep.settings.inputs):
        return list(made.runs)
    commands = distinct(command for command, _ in made.runs)
    return [(command, seed) for command in commands for seed in (*made.search.seeds, *made.search.fresh)]


def _narrowed(order: Order, due: Sequence[Wanted]) -> Order:
    return replace(order, runs=[run for run in due if run[0].variant == order.runs[0][0].variant])


def _standing_order(tracker: Tracker, survey: Survey, made: Plan, staged: list[Order], request: Request) -> Batch:
    """The batch of the search. The one that is under way serves if it is just the same, and its scheduler wakes it."""
    assert made.search
    first, runner = staged[0], tracker.backend(staged[0].backend)
    variants = [
        Variant(order.runs[0][0].variant, order.payload, runner.settled(survey.store.project, order.settings).typed)
        for order in staged
    ]
    mandate, before = Mandate(made.search, first.backend, tuple(variants)), survey.search if survey.searching else None
    if before and runner.wakes and books.mandate(before) == mandate:
        return before
    waker = first.backend if runner.wakes else backends.ATTENDED
    order = Order((), first.payload, first.settings, waker, request, waits=True, search=mandate)
    (batch,) = dispatch(tracker, survey, [order]).batches
    if before:
        steering.end(tracker, before, SearchEnd("replaced"))
    return batch


def _first_step(tracker: Tracker, survey: Survey, batch: Batch, due: list[Wanted], is_new: bool) -> Sent:
    """A new search whose first runs are refused does not stay behind to offer them again and again."""
    try:
        sent = steering.step(tracker, survey, first=due)
    except HtsweepError as problem:
        if is_new and not isinstance(problem, NoAnswer):
            steering.end(tracker, batch, SearchEnd("stopped", str(problem), problem.hint))
        raise
    if not survey.searching:
        steering.dismiss(tracker, batch)
        _raise_if_stopped(batch)
    return sent


def _attend(sent: Sent, batch: Batch) -> Sent:
    tracker = sent.tracker
    while not batch.ending():
        (survey,) = advance(tracker)
        if survey.search is not batch:
            break
        more = steering.step(tracker, survey, reading=math.inf)
        sent = replace(sent, survey=survey, batches=sent.batches + more.batches, files=sent.files + more.files)
        if survey.searching and not more.count:
            time.sleep(tracker.pause([survey]))
    _raise_if_stopped(batch)
    return sent


def _raise_if_stopped(batch: Batch) -> None:
    if (ending := batch.ending()) and ending.how == "stopped":
        raise HtsweepError(f"the search has stopped: {ending.problem}", ending.hint)
