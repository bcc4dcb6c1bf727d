"""Getting the status of sweeps."""

from __future__ import annotations

from htsweep.config.project import Project
from htsweep.engine import poll_progress
from htsweep.engine.advance import advance
from htsweep.engine.resolve_sweep import ProjectLike, resolve_with_runs
from htsweep.engine.state.status import Status, SweepSummary, summarize
from htsweep.engine.state.tracker import Tracker
from htsweep.engine.submit.dispatch import Sent
from htsweep.engine.submit.sweep_status import full_status
from htsweep.engine.wait import Waiter
from htsweep.remote.api_proxy import runs_on_host
from htsweep.store.sweep_folder import Store


@runs_on_host
def status(sweep: str | None, *, manifest: str | None = None, project: ProjectLike = None) -> Status:
    """Return the state of every run of a sweep. Runs that were waiting for their turn are submitted.

    Args:
        sweep: The sweep's name, its file, its results folder, or LATEST. It may be None if `manifest` is given.
        manifest: Select one batch, as SWEEP/N or as the path of its manifest.json.
        project: The project's folder. By default it is found from the current folder.

    Returns:
        A `Status`, with the `counts` by state, a `RunStatus` for each of its `runs`, and `live`, which is true while
        runs are queued or running or a search goes on.

    Raises:
        HtsweepError: The sweep or the batch is not found, or a record is damaged.
    """
    target = resolve_with_runs(project, sweep, manifest)
    tracker = Tracker([target.store])
    (state,) = advance(tracker)
    return full_status(poll_progress.poll_silent_jobs(tracker, state)).only(target.selected_runs)


def summaries() -> list[SweepSummary]:
    """Return a summary of every sweep, and submit runs that are due. The scheduler is queried once for all sweeps."""
    tracker = Tracker(Store.all_sweeps(Project.find()))
    return [summarize(full_status(state)) for state in advance(tracker)]


def make_waiter(sweep: str | None, *, manifest: str | None = None) -> Waiter:
    """Return an object that waits for one sweep, for one batch or, if neither is named, for all sweeps."""
    if not (sweep or manifest):
        return Waiter(Tracker(Store.all_sweeps(Project.find())))
    target = resolve_with_runs(None, sweep, manifest)
    run_keys = None if target.selected_runs is None else {run.key for run in target.selected_runs}
    return Waiter(Tracker([target.store]), run_keys)


def make_waiter_for(sent: Sent) -> Waiter:
    """Return an object that waits for the runs that a submission asked for, or for the whole of its search."""
    run_keys = (
        None if sent.has_search or sent.is_deferred else {(command.key, seed) for command, seed in sent.requested}
    )
    earlier = {stage.store.name: stage.store for stage in sent.earlier if stage.count}  # they are collected too
    return Waiter(Tracker([sent.store, *earlier.values()]), run_keys)
