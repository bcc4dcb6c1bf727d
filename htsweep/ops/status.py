"""Getting the status of sweeps."""

from __future__ import annotations

from htsweep.config.project import Project
from htsweep.engine import describe, peeking
from htsweep.engine.advance import advance
from htsweep.engine.hosting import on_the_host
from htsweep.engine.resolve import Where, resolve_part
from htsweep.engine.status import Status, Summary, summary
from htsweep.engine.tracker import Tracker
from htsweep.engine.waiting import Wait
from htsweep.store.folder import Store


@on_the_host
def status(sweep: str | None, *, manifest: str | None = None, project: Where = None) -> Status:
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
    target = resolve_part(project, sweep, manifest)
    tracker = Tracker([target.store])
    (survey,) = advance(tracker)
    return describe.whole(peeking.looked_into(tracker, survey)).only(target.part)


def summaries(*, project: Where = None) -> list[Summary]:
    """Return a summary of every sweep, and submit runs that are due. The scheduler is queried once for all sweeps."""
    tracker = Tracker(Store.every(Project.find(project)))
    return [summary(describe.whole(sweep_state)) for sweep_state in advance(tracker)]


def wait(sweep: str | None, *, manifest: str | None = None, project: Where = None) -> Wait:
    """Return an object that waits for one sweep, for one batch or, if neither is named, for all sweeps."""
    if not (sweep or manifest):
        return Wait(Tracker(Store.every(Project.find(project))))
    target = resolve_part(project, sweep, manifest)
    return Wait(Tracker([target.store]), None if target.part is None else {run.key for run in target.part})
