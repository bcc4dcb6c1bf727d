"""What has become of sweeps."""

from __future__ import annotations

from htsweep.config.project import Project
from htsweep.engine import describe, peeking
from htsweep.engine.advance import advance
from htsweep.engine.hosting import on_the_host
from htsweep.engine.resolve import Where, resolve_part
from htsweep.engine.status import Status
from htsweep.engine.tracker import Tracker
from htsweep.engine.waiting import Wait
from htsweep.store.folder import Store


@on_the_host
def status(sweep: str | None, *, manifest: str | None = None, project: Where = None) -> Status:
    """Every run of a sweep, or of one batch, with its state. Runs that were waiting for their turn are sent."""
    target = resolve_part(project, sweep, manifest)
    tracker = Tracker([target.store])
    (survey,) = advance(tracker)
    return describe.whole(peeking.looked_into(tracker, survey)).only(target.part)


def overview(*, project: Where = None) -> list[Status]:
    """The same of every sweep. The scheduler is asked once for all."""
    return list(map(describe.whole, advance(Tracker(Store.every(Project.find(project))))))


def wait(sweep: str | None, *, manifest: str | None = None, project: Where = None) -> Wait:
    """For a sweep, for one batch, or with neither named, for everything."""
    if not (sweep or manifest):
        return Wait(Tracker(Store.every(Project.find(project))))
    target = resolve_part(project, sweep, manifest)
    return Wait(Tracker([target.store]), None if target.part is None else {run.key for run in target.part})
