"""Keeping controller jobs in step with their batches, on backends that start them only when they are needed."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from htsweep.backends.capabilities import SchedulesControllers
from htsweep.engine.state.tracker import SweepState, Tracker
from htsweep.engine.submit.dispatch import Sent
from htsweep.model.values import ACTIVE_STATES
from htsweep.run_status import RunStatus
from htsweep.store import lease
from htsweep.store.batch import Batch


def _backend(tracker: Tracker, batch: Batch) -> SchedulesControllers | None:
    backend = tracker.backend(batch.backend)
    return backend if isinstance(backend, SchedulesControllers) and not batch.copy_of else None


def starts_on_events(tracker: Tracker, batch: Batch) -> bool:
    return bool(_backend(tracker, batch))


def begin(tracker: Tracker, batch: Batch) -> None:
    """Tell the backend that this process is the batch's controller job."""
    if backend := _backend(tracker, batch):
        backend.begin_controller(batch)


def stop(tracker: Tracker, batch: Batch) -> None:
    if backend := _backend(tracker, batch):
        backend.stop_controller(batch)


def schedule(tracker: Tracker, batch: Batch, awaited: Iterable[RunStatus] = ()) -> None:
    """Have the batch's controller job start when there is something to decide, such as the end of the awaited runs."""
    if backend := _backend(tracker, batch):
        by_batch: dict[Batch, set[int]] = {}
        for status in awaited:
            if status.batch and status.state in ACTIVE_STATES:
                by_batch.setdefault(status.batch, set()).add(status.run.number)
        backend.schedule_controller(batch, by_batch)


def update_all(tracker: Tracker, state: SweepState) -> None:
    """Replace the missing controller jobs of active runs, and stop those that have nothing left to wait for."""
    active = {status.batch for status in state.runs.values() if status.state in ACTIVE_STATES}
    active |= {state.search} if state.searching else set()
    for batch in state.batches:
        if batch in active and not batch.waits:
            schedule(tracker, batch)
        elif batch not in active and batch.waits and tracker.is_unfinished(batch) and not _may_get_runs_back(state):
            stop(tracker, batch)


def _may_get_runs_back(state: SweepState) -> bool:
    """Return whether a submission may still fail, after which its runs would be waiting again."""
    return state.unconfirmed or any(lease.is_held(batch.folder) for batch in state.batches)


def note_missing(tracker: Tracker, sent: Sent, search: Batch | None = None) -> Sent:
    """If a submission has no controller job, return it with one note that says why, and what waits for a login."""
    batches = [search] if search else sent.batches  # a search's controller job also serves its runs
    problems = (backend.why_no_controller(batch) for batch in batches if (backend := _backend(tracker, batch)))
    if not (problem := next(filter(None, problems), None)):
        return sent
    work = ["starts each round of the search"] * sent.has_search
    work += ["submits the runs that wait for others"] * any(batch.waits and batch.runs for batch in batches)
    if not (work or problem.fix):
        return replace(sent, needs_login=True)
    work.append("resubmits jobs that ran out of memory, lost their node or did not fit in the queue")
    note = f"there is no controller job, since {problem.text}. Only `htsweep status` {', and '.join(work)}"
    note += f"; `status --wait` keeps doing so. {problem.fix}"
    return replace(sent, notes=[*sent.notes, note.strip(" .")], needs_login=True)
