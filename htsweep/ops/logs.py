"""Reading the logs of finished and running runs."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from htsweep import backends
from htsweep.backends import job_files
from htsweep.backends.base import Backend
from htsweep.backends.capabilities import TAIL_BYTES, TailsLogs
from htsweep.datasets.select_runs import select_matching
from htsweep.engine import poll_progress
from htsweep.engine.poll import catch_up
from htsweep.engine.resolve_sweep import ProjectLike, resolve
from htsweep.engine.state.status import Status
from htsweep.engine.state.tracker import NOT_RETURNED_YET, Tracker
from htsweep.engine.submit.sweep_status import full_status
from htsweep.model.errors import HtsweepError, SchedulerError
from htsweep.model.values import ACTIVE_STATES
from htsweep.run_status import RunStatus
from htsweep.store import progress_reports
from htsweep.store.sweep_folder import Store
from htsweep.worker.logs import clean_tail, read_tail

STREAM_NAMES = {"out": "stdout", "err": "stderr"}
FOLLOW_POLL_SECONDS = 2  # between two polls of a scheduler
MAX_TAIL_BYTES = 1024**2  # read from the end of a log


def select_runs(
    sweep: str, run: int | None = None, where: Iterable[str] = (), project: ProjectLike = None
) -> tuple[Status, list[RunStatus]]:
    """Return the sweep's status, and the run with this number or else the failed runs."""
    tracker = Tracker([resolve(project, sweep).store])
    status = full_status(poll_progress.poll_silent_jobs(tracker, catch_up(tracker)[0]))
    if run is not None:
        return status, select_matching(status, [run], where)
    return status, [item for item in select_matching(status, None, where) if item.state == "failed"]


def logs(status: Status, run_status: RunStatus) -> Iterator[tuple[str, Path | str]]:
    """Yield a title and a path for each of a run's non-empty logs. For a running run, yield text instead of a path."""
    store, batch = status.store, run_status.batch
    if batch is None:
        return
    if run_status.state == "running":
        tails = _read_running_tails(store, run_status, backends.create(batch.backend))
        for stream, tail in tails.items():
            if tail:
                yield f"the end of {STREAM_NAMES.get(stream, stream)} so far", tail
        return
    job_logs = [job_files.job_log_path(batch, run_status.job, stream) for stream in STREAM_NAMES]
    for path in (*_log_files(store, run_status).values(), *job_logs):
        if path.is_file() and path.stat().st_size:
            yield store.project.display_path(path), path


def follow(status: Status, run_status: RunStatus, lines: int | None = None) -> Iterator[tuple[str, str] | RunStatus]:
    """Yield (stream, text) for each new piece of a run's output, and the run's status whenever its state changes.

    Stop when the run has finished. `lines` limits the first piece of each stream.
    """
    tracker, shown = Tracker([status.store]), dict.fromkeys(STREAM_NAMES, "")
    while True:
        for stream, tail in _read_tails(tracker, run_status).items():
            if stream in shown and (new := _new_text(shown[stream], tail)):
                if lines and not shown[stream]:
                    new = "".join(new.splitlines(True)[-lines:])
                yield stream, new
                shown[stream] = tail
        if run_status.state not in ACTIVE_STATES:
            return
        assert run_status.batch
        time.sleep(0.5 if tracker.backend(run_status.batch.backend).shares_filesystem else FOLLOW_POLL_SECONDS)
        previous = run_status
        (state,) = catch_up(tracker, query_queue=False)
        run_status = state.runs.get(previous.run.key, previous._replace(state="new"))
        if run_status.state != previous.state:
            yield run_status


def _log_files(store: Store, run_status: RunStatus) -> dict[str, Path]:
    """Return a run's log files by stream name, stdout first."""
    stdout = store.log_path(run_status.run.number, "out")
    others = sorted(stdout.parent.glob(store.log_path(run_status.run.number, "*").name))
    return {path.name.partition(".")[2]: path for path in (stdout, *others)}


def _read_tails(tracker: Tracker, run_status: RunStatus) -> dict[str, str]:
    """Return the end of each of a run's logs. For a running run, only complete lines are returned."""
    store = tracker.stores[0]
    if run_status.state not in ACTIVE_STATES:
        number = run_status.run.number
        return {stream: read_tail(str(store.log_path(number, stream)), (), MAX_TAIL_BYTES) for stream in STREAM_NAMES}
    if run_status.state == "running" and run_status.batch:
        with suppress(SchedulerError):  # as when the job is just starting or ending
            tails = _read_running_tails(store, run_status, tracker.backend(run_status.batch.backend))
            return {stream: tail[: tail.rfind("\n") + 1] for stream, tail in tails.items()}
    return {}


def _read_running_tails(store: Store, run_status: RunStatus, backend: Backend) -> dict[str, str]:
    """Return the end of each log of a running run.

    Secrets are masked here, because the worker masks them only when the run ends.
    """
    batch = run_status.batch
    assert batch
    if (secrets := batch.payload.read_secrets()) is None:
        message = "the run's secrets cannot be read here, so they cannot be masked in its log"
        raise HtsweepError(message, "read the log where the run was submitted, or after the run has ended")
    if backend.shares_filesystem:
        files = _log_files(store, run_status)
        return {stream: read_tail(str(path), secrets, MAX_TAIL_BYTES) for stream, path in files.items()}
    if not isinstance(backend, TailsLogs):
        return {}
    if run_status.detail == NOT_RETURNED_YET:  # the job's streams now belong to its next run
        return {}
    try:
        tails = {stream: (backend.tail(batch, run_status.job, stream) or "").encode() for stream in STREAM_NAMES}
    except SchedulerError:
        report = progress_reports.read_current(batch, run_status.job, run_status.seen.since)
        if report and report.summary["run"] == run_status.run.number:
            return report.details()["logs"]
        raise
    return {stream: clean_tail(tail, secrets, cut=len(tail) >= TAIL_BYTES) for stream, tail in tails.items()}


def _new_text(shown: str, tail: str) -> str:
    """Return the text in `tail` that follows `shown`. The two may start at different places in the log."""
    if tail.startswith(shown) or shown.startswith(tail):
        return tail[len(shown) :]
    for overlap in (shown[-4096:], shown[-256:], shown.splitlines(True)[-1]):
        if overlap in tail:
            return tail.rpartition(overlap)[2]
    return f"[...]\n{tail}"
