"""Runs' logs, wherever they are at the moment."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from htsweep import backends
from htsweep.backends import job_files
from htsweep.backends.base import TAIL_BYTES, Backend
from htsweep.engine import describe, packed, peeking
from htsweep.engine.advance import catch_up
from htsweep.engine.resolve import Where, resolve
from htsweep.engine.status import Status
from htsweep.engine.tracker import Tracker
from htsweep.errors import HtsweepError, SchedulerError
from htsweep.states import RunStatus
from htsweep.store import digests
from htsweep.store.folder import Store
from htsweep.values import LIVE
from htsweep.worker.logs import end_of, presentable

NAMES = {"out": "stdout", "err": "stderr"}
FOLLOW_PAUSE = 2  # seconds between two questions to a scheduler
WINDOW = 1024**2  # bytes of the end of a file


def choose(
    sweep: str, run: int | None = None, where: Iterable[str] = (), project: Where = None
) -> tuple[Status, list[RunStatus]]:
    """The run that is named, else the failed ones."""
    tracker = Tracker([resolve(project, sweep).store])
    status = describe.whole(peeking.looked_into(tracker, catch_up(tracker)[0]))
    if run is not None:
        return status, status.select([run], where)
    return status, [item for item in status.select(where=where) if item.state == "failed"]


def logs(status: Status, item: RunStatus) -> Iterator[tuple[str, Path | str]]:
    """A title and a file for each log that holds something; for a run that is running, a title and text."""
    store, batch = status.store, item.batch
    if batch is None:
        return
    if item.state == "running":
        ends = _live_ends(store, item, backends.create(batch.backend))
        yield from ((f"the end of {NAMES.get(stream, stream)} so far", end) for stream, end in ends.items() if end)
        return
    for path in (*_files(store, item).values(), *(job_files.job_log(batch, item.job, stream) for stream in NAMES)):
        if path.is_file() and path.stat().st_size:
            yield store.project.shown(path), path


def follow(status: Status, item: RunStatus, lines: int | None = None) -> Iterator[tuple[str, str] | RunStatus]:
    """The name of a stream with each new piece of it, and the run whenever its state changes, until it has ended."""
    tracker, shown = Tracker([status.store]), dict.fromkeys(NAMES, "")
    while True:
        for stream, end in _ends(tracker, item).items():
            if stream in shown and (new := _news(shown[stream], end)):
                yield stream, "".join(new.splitlines(True)[-lines:]) if lines and not shown[stream] else new
                shown[stream] = end
        if item.state not in LIVE:
            return
        assert item.batch
        time.sleep(0.5 if tracker.backend(item.batch.backend).shares_disk else FOLLOW_PAUSE)
        before, item = item, catch_up(tracker, ask=False)[0].runs.get(item.run.key, item._replace(state="new"))
        if item.state != before.state:
            yield item


def _files(store: Store, item: RunStatus) -> dict[str, Path]:
    """By the name of the stream, stdout first."""
    own = store.log(item.run.number, "out")
    others = sorted(own.parent.glob(store.log(item.run.number, "*").name))
    return {path.name.partition(".")[2]: path for path in (own, *others)}


def _ends(tracker: Tracker, item: RunStatus) -> dict[str, str]:
    """Of a run that goes on, only whole lines."""
    store = tracker.stores[0]
    if item.state not in LIVE:
        return {stream: end_of(str(store.log(item.run.number, stream)), (), WINDOW) for stream in NAMES}
    if item.state == "running" and item.batch:
        with suppress(SchedulerError):  # as when the job is just starting or ending
            ends = _live_ends(store, item, tracker.backend(item.batch.backend))
            return {stream: end[: end.rfind("\n") + 1] for stream, end in ends.items()}
    return {}


def _live_ends(store: Store, item: RunStatus, backend: Backend) -> dict[str, str]:
    """A log is rid of secrets only when its run ends, so until then that is done here."""
    batch = item.batch
    assert batch
    if (secrets := batch.payload.secrets()) is None:
        problem = "the run's secrets cannot be read here, so its live log could not be rid of them"
        raise HtsweepError(problem, "look where it was submitted, or once it has ended")
    if backend.shares_disk:
        return {stream: end_of(str(path), secrets, WINDOW) for stream, path in _files(store, item).items()}
    if item.detail == packed.NOT_HOME:  # the job's streams are another run's by now
        return {}
    try:
        ends = {stream: (backend.tail(batch, item.job, stream) or "").encode() for stream in NAMES}
    except SchedulerError:
        digest = digests.current(batch, item.job, item.seen.since)
        if digest and digest.summary["run"] == item.run.number:
            return digest.details()["logs"]
        raise
    return {stream: presentable(end, secrets, cut=len(end) >= TAIL_BYTES) for stream, end in ends.items()}


def _news(shown: str, end: str) -> str:
    """What a log's end has that the last one had not. The two may start at different places."""
    if end.startswith(shown) or shown.startswith(end):
        return end[len(shown) :]
    for overlap in (shown[-4096:], shown[-256:], shown.splitlines(True)[-1]):
        if overlap in end:
            return end.rpartition(overlap)[2]
    return f"[...]\n{end}"
