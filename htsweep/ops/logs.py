"""Runs' logs, wherever they are at the moment."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from htsweep import backends
from htsweep.backends import job_files
from htsweep.ops.status import Status
from htsweep.ops.tracker import RunStatus

NAMES = {"out": "stdout", "err": "stderr"}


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
