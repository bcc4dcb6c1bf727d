"""The one place where things happen by themselves: fetch what has ended, and send what has waited.

Doing it twice, or being killed in it, is harmless. A command that only reads uses `catch_up`, which starts no job.
"""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from htsweep.engine import inputs, room
from htsweep.engine.dispatch import Order, Sent, dispatch
from htsweep.engine.tracker import Survey, Tracker, Views
from htsweep.errors import HtsweepError, SchedulerError
from htsweep.progress import log
from htsweep.states import RunStatus
from htsweep.store import owner
from htsweep.store.batch import Batch
from htsweep.units import plural
from htsweep.values import LIVE, Command, Run, Wanted


def catch_up(tracker: Tracker, ask: bool = True) -> list[Survey]:
    """Fetch the files of jobs that have ended, unless the tracker may not write."""
    return tracker.surveys(_fetched(tracker, tracker.observe(tracker.unsettled(), ask)))


def advance(tracker: Tracker, ask: bool = True) -> list[Survey]:
    """As `catch_up`, and submit what is due: deferred jobs, runs whose inputs are ready, and a search's next round.

    Queued jobs whose outputs would not fit are held, and released once they would.
    """
    surveys = _keep_going(tracker, ask)
    if not tracker.write:
        return surveys
    for survey in surveys:
        # From another access point, the runs would go to another queue than the one that was meant.
        waiting = [batch for batch in survey.batches if batch.waits and waiting_in(survey, batch)]
        for batch in [batch for batch in waiting if tracker.controls(batch)]:
            try:
                release(tracker, survey, batch, ask=False)
            except HtsweepError as problem:
                survey.stalled.append(batch)
                survey.notes.append(f"the waiting runs of batch {batch.number} could not be sent: {problem}")
        if survey.searching:
            _steer(tracker, survey)
        room.guard(tracker, survey)
    return surveys


def _steer(tracker: Tracker, survey: Survey) -> None:
    """A search that no scheduler wakes is left to the command that attends it."""
    from htsweep.engine.searches import steering  # which most sweeps need not load

    batch = survey.search
    if not (batch and tracker.backend(batch.backend).wakes and tracker.controls(batch)):
        return
    try:
        steering.step(tracker, survey)
    except SchedulerError as problem:
        survey.stalled.append(batch)
        survey.notes.append(f"the next runs of the search could not be sent: {problem}")
    if not survey.searching:
        steering.dismiss(tracker, batch)


def send(tracker: Tracker, survey: Survey, orders: Iterable[Order]) -> Sent:
    """Send new orders; or, if the tracker may not write, say what would be sent."""
    parts = (part for order in orders for part in _by_readiness(tracker, order))
    return dispatch(tracker, survey, parts)


def _fetched(tracker: Tracker, views: Views) -> Views:
    if not tracker.write:
        return views
    ours = [batch for batch in views if not batch.copy_of]
    return views | {batch: tracker.backend(batch.backend).fetch(batch, views[batch]) for batch in ours}


def _keep_going(tracker: Tracker, ask: bool) -> list[Survey]:
    views = _fetched(tracker, tracker.observe(tracker.unsettled(), ask))  # first, since that makes room
    held = [batch for batch, view in views.items() if view.unsent and tracker.write and not batch.copy_of]
    refusals = {}
    for batch in held:
        try:
            tracker.backend(batch.backend).send_more(batch, views[batch])
        except SchedulerError as problem:
            refusals[batch] = str(problem)
    views |= _fetched(tracker, tracker.observe(held, ask))
    for batch, refusal in refusals.items():
        views[batch].notes.append(refusal)
    return tracker.surveys(views)


def _makers(tracker: Tracker, runs: Sequence[Wanted], ask: bool = False) -> inputs.Makers:
    """The runs that these take inputs from. One that is no longer known counts as failed."""
    needed = {given.name: given for command, _ in runs for given in command.inputs}
    known: dict[str, RunStatus] = {}
    for sweep in {given.sweep for given in needed.values()}:
        (survey,) = _keep_going(tracker.other(sweep), ask)
        known |= {f"{sweep}/{item.run.number}": item for item in survey.runs.values()}
    return {
        name: known.get(name) or RunStatus(Run(given.run, Command(given.argv), given.seed), "failed")
        for name, given in needed.items()
    }


def _by_readiness(tracker: Tracker, order: Order) -> Iterator[Order]:
    """Runs whose inputs are still being made wait: on the scheduler if it can wake us, else here."""
    makers, backend = _makers(tracker, order.runs), tracker.backend(order.backend)
    if not makers:
        yield order
        return
    if tracker.write and not backend.wakes and inputs.count_live(makers):
        log.info(f"waiting for the files of {plural(inputs.count_live(makers), 'run')}")
        while inputs.count_live(makers):
            time.sleep(1 if backend.foreground else order.settings.follow_interval)
            makers = _makers(tracker, order.runs)
    inputs.refuse_unclear_checkpoint(order.runs, makers, order.settings)
    yield replace(order, runs=inputs.ready(order.runs, makers, order.settings, tracker.write))
    yield replace(order, runs=inputs.waiting(order.runs, makers), waits=backend.wakes, resumed={})


def waiting_in(survey: Survey, batch: Batch) -> list[Run]:
    return [item.run for item in survey.runs.values() if item.batch is batch and item.state in LIVE]


def release(tracker: Tracker, survey: Survey, batch: Batch, ask: bool) -> None:
    """Once all the runs that a batch waits for have ended, send its own, and cancel those that got no input."""
    from htsweep.engine import prepare  # and with it all of staging, which few commands need

    runs = waiting_in(survey, batch)
    if not runs or owner.alive(batch.folder):
        return
    wanted = [(run.command, run.seed) for run in runs]
    makers = _makers(tracker, wanted, ask)
    if inputs.count_live(makers):
        return
    ready = inputs.ready(wanted, makers, batch.settings, write=True)
    payload = prepare.reused(batch, batch.settings, batch.backend)
    dispatch(tracker, survey, [Order(ready, payload, batch.settings, batch.backend, batch.request)])
    refused = waiting_in(survey, batch)
    batch.mark_cancelled(batch.cancelled() | {run.number for run in refused})
    survey.runs.update((run.key, survey.runs[run.key]._replace(state="cancelled", detail="")) for run in refused)
