"""Cancelling live runs."""

from __future__ import annotations

from collections.abc import Iterable

from htsweep.engine import stopping
from htsweep.engine.advance import catch_up
from htsweep.engine.hosting import on_the_host
from htsweep.engine.resolve import Target, Where, resolve_part
from htsweep.engine.status import Status, submitted
from htsweep.engine.tracker import Tracker
from htsweep.errors import HtsweepError
from htsweep.states import RunStatus
from htsweep.values import texts


@on_the_host
def cancel(
    sweep: str | None,
    *,
    runs: Iterable[int] | None = None,
    where: Iterable[str] = (),
    dry_run: bool = False,
    manifest: str | None = None,
    project: Where = None,
    now: bool = False,
) -> tuple[Status, list[RunStatus]]:
    """Cancel a sweep's live runs, or a selection. Returns the status before, and the runs that were cancelled.

    A running program gets its grace, and its files come home, unless it is to end `now`.
    An empty `runs` selects nothing. With no selection, the sweep's search ends too.
    """
    target = resolve_part(project, sweep, manifest)
    tracker = Tracker([target.store], write=not dry_run)
    (survey,) = catch_up(tracker, ask=False)
    where = texts(where)
    if runs is None and target.part is None and not (where or dry_run):
        stopping.refuse_others_jobs([survey.search] if survey.searching else [])
        survey = stopping.end_search(tracker, survey)
    status = submitted(survey)
    chosen = stopping.in_the_queue(status.select(_numbers(target, runs), where))
    stopping.refuse_others_jobs(item.batch for item in chosen)
    if dry_run:
        return status, chosen
    cancelled = stopping.stop(tracker, status, chosen, now)
    return status, sorted(cancelled, key=lambda item: item.run.number)


def _numbers(target: Target, runs: Iterable[int] | None) -> Iterable[int] | None:
    if target.part is None:
        return runs
    numbers = {run.number for run in target.part}
    if runs is not None and not (numbers := numbers & set(runs)):
        raise HtsweepError("that names nothing to cancel", "none of those runs is in that batch")
    return numbers
