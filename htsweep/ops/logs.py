"""Runs' logs, wherever they are at the moment."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path

from htsweep import backends
from htsweep.backends import job_files
from htsweep.engine import describe
from htsweep.engine.advance import catch_up
from htsweep.engine.resolve import Where, resolve
from htsweep.engine.status import Status
from htsweep.engine.tracker import Tracker
from htsweep.states import RunStatus

NAMES = {"out": "stdout", "err": "stderr"}


def choose(
    sweep: str, run: int | None = None, where: Iterable[str] = (), project: Where = None
) -> tuple[Status, list[RunStatus]]:
    """The run that is named, else the failed ones."""
    status = describe.whole(catch_up(Tracker([resolve(project, sweep).store]))[0])
    if run is not None:
        return status, status.select([run], where)
    return status, [item for item in status.select(where=where) if item.state == "failed"]


def logs(status: Status, item: RunStatus) -> Iterator[tuple[str, Path | str]]:
    """A title and a file for each log that holds something; for a job that is running elsewhere, a title and text."""
    store, batch = status.store, item.batch
    if batch is None:
        return
    backend = backends.create(batch.backend)
    if item.state == "running" and not backend.foreground:
        for stream, name in NAMES.items():
            if text := backend.tail(batch, item.job, stream):
                yield f"the end of {name} so far", text
        return
    own = store.log(item.run.number, "out")
    others = sorted(set(own.parent.glob(store.log(item.run.number, "*").name)) - {own})
    for path in (own, *others, *(job_files.job_log(batch, item.job, stream) for stream in NAMES)):
        if path.is_file() and path.stat().st_size:
            yield store.project.shown(path), path
