"""Cancelling queued and running runs."""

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
    """Cancel a sweep's queued and running runs. Without a selection, also end the sweep's search.

    Args:
        sweep: The sweep's name, its file, its results folder, or LATEST. It may be None if `manifest` is given.
        runs: Run numbers to select. An empty list selects nothing, and None selects all.
        where: KEY=VALUE filters on the runs' parameters.
        dry_run: Only return the runs that would be cancelled.
        manifest: Select one batch, as SWEEP/N or as the path of its manifest.json.
        project: The project's folder. By default it is found from the current folder.
        now: Kill the programs at once. Otherwise each gets a grace period, and its files are copied back.

    Returns:
        The status before cancelling, and the runs that were cancelled.

    Raises:
        HtsweepError: The sweep or the selection is not valid, the jobs belong to the project that this one was copied
            from, or the scheduler fails.
    """
    target = resolve_part(project, sweep, manifest)
    tracker = Tracker([target.store], write=not dry_run)
    (state,) = catch_up(tracker, ask=False)
    where = texts(where)
    if runs is None and target.part is None and not (where or dry_run):
        stopping.refuse_others_jobs([state.search] if state.searching else [])
        state = stopping.end_search(tracker, state)
    status = submitted(state)
    selected = stopping.in_the_queue(status.select(_numbers(target, runs), where))
    stopping.refuse_others_jobs(run_status.batch for run_status in selected)
    if dry_run:
        return status, selected
    cancelled = stopping.stop(tracker, status, selected, now)
    return status, sorted(cancelled, key=lambda run_status: run_status.run.number)


def _numbers(target: Target, runs: Iterable[int] | None) -> Iterable[int] | None:
    """Return the run numbers to cancel, limited to the target's batch if it names one. None means all runs."""
    if target.part is None:
        return runs
    numbers = {run.number for run in target.part}
    if runs is not None and not (numbers := numbers & set(runs)):
        raise HtsweepError("the selection leaves nothing to cancel", "none of the selected runs is in this batch")
    return numbers
