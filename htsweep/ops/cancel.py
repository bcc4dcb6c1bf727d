"""Cancelling queued and running runs."""

from __future__ import annotations

from collections.abc import Iterable

from htsweep.datasets.select_runs import select_matching
from htsweep.engine.cancel import cancel_blocked, cancel_runs, cancel_search, refuse_foreign_jobs, runs_in_queue
from htsweep.engine.poll import catch_up
from htsweep.engine.resolve_sweep import ProjectLike, SweepTarget, resolve_with_runs
from htsweep.engine.state.status import Status, submitted_status
from htsweep.engine.state.tracker import Tracker
from htsweep.model.errors import HtsweepError
from htsweep.model.values import as_string_list
from htsweep.remote.api_proxy import runs_on_host
from htsweep.run_status import RunStatus


@runs_on_host
def cancel(
    sweep: str | None,
    *,
    runs: Iterable[int] | None = None,
    where: Iterable[str] = (),
    dry_run: bool = False,
    manifest: str | None = None,
    project: ProjectLike = None,
    now: bool = False,
) -> tuple[Status, list[RunStatus]]:
    """Cancel a sweep's queued and running runs. Without a selection, also end the sweep's search.

    Args:
        sweep: The sweep's name, its file, its results folder, or LATEST. It may be None if `manifest` is given.
        runs: Run numbers to select. An empty list selects nothing, and None selects all.
        where: Filters on parameters or scores, such as "env=Hopper*", "lr<0.01" or "return>100".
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
    target = resolve_with_runs(project, sweep, manifest)
    tracker = Tracker([target.store], may_write=not dry_run)
    (state,) = catch_up(tracker, query_queue=False)
    where = as_string_list(where)
    if runs is None and target.selected_runs is None and not (where or dry_run):
        refuse_foreign_jobs([state.search] if state.searching else [])
        state = cancel_search(tracker, state)
    status = submitted_status(state)
    matching = select_matching(status, _run_numbers(target, runs), where)
    selected, blocked = runs_in_queue(matching), [item for item in matching if item.is_blocked]
    selected = [item for item in selected if not item.is_blocked]
    refuse_foreign_jobs(item.batch for item in selected)
    if dry_run:
        return status, selected + blocked
    cancelled = cancel_runs(tracker, status, selected, now) + cancel_blocked(blocked)
    return status, sorted(cancelled, key=lambda run_status: run_status.run.number)


def _run_numbers(target: SweepTarget, runs: Iterable[int] | None) -> Iterable[int] | None:
    """Return the run numbers to cancel, limited to the target's batch if it names one. None means all runs."""
    if target.selected_runs is None:
        return runs
    numbers = {run.number for run in target.selected_runs}
    if runs is not None and not (numbers := numbers & set(runs)):
        raise HtsweepError("the selection leaves nothing to cancel", "none of the selected runs is in this batch")
    return numbers
