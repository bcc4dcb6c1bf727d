"""Reading what jobs report while they run: the current run's progress, and which runs of a packed job have ended."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from htsweep.store.batch import Batch
from htsweep.util.files import temporary_path
from htsweep.worker import MAX_REPORT_BYTES
from htsweep.worker.outbox import job_statuses_name, log_name, progress_report_name
from htsweep.worker.spec import Outcome, ProgressDetails, ProgressSummary

MAX_REPORTS_PER_SECOND = 50  # the limit for all jobs of a batch together
POLLED_SUFFIX = ".peeked"  # suffix of a report that was polled, because its job could not upload it
KILLED_LOG_HEADER = "htsweep: the job was killed; this is the end of its log, as it last reported it"
_SUMMARY, _DETAILS = msgspec.json.Decoder(ProgressSummary), msgspec.json.Decoder(ProgressDetails)


class ReceivedReport(NamedTuple):
    """A job's progress report on its current run."""

    summary: ProgressSummary
    raw_details: bytes  # the details, not yet parsed
    arrived: float  # by the access point's clock
    was_polled: bool

    def details(self) -> ProgressDetails:
        """Return the curves and the ends of the logs. They are empty if that part cannot be parsed."""
        with suppress(msgspec.DecodeError):
            return _DETAILS.decode(self.raw_details)
        return {"curves": [], "logs": {}}


def report_path(batch: Batch, job: int) -> str:
    return f"{batch.results}/{progress_report_name(batch.number, job)}"


def _read(file: str) -> ReceivedReport | None:
    try:
        with open(file, "rb", buffering=0) as stream:
            first, _, rest = stream.read(MAX_REPORT_BYTES).partition(b"\n")
            arrived = os.fstat(stream.fileno()).st_mtime
        return ReceivedReport(_SUMMARY.decode(first), rest, arrived, file.endswith(POLLED_SUFFIX))
    except (OSError, msgspec.DecodeError):
        return None


def _read_reports(batch: Batch, job: int) -> Iterator[ReceivedReport]:
    """Yield the report that the job uploaded, then the one that was polled, if they exist."""
    return filter(None, (_read(report_path(batch, job) + suffix) for suffix in ("", POLLED_SUFFIX)))


def read_current(batch: Batch, job: int, since: float) -> ReceivedReport | None:
    """Return the report of a job that has been running since `since`. Reports of earlier starts are ignored."""
    return next((report for report in _read_reports(batch, job) if report.arrived >= since - 1), None)


def read_last(batch: Batch, job: int, run: int, outcome: Outcome | None) -> ReceivedReport | None:
    """Return the last report of a run that has ended, unless the run's outcome was returned after it."""
    reports = [report for report in _read_reports(batch, job) if report.summary["run"] == run]
    later = [report for report in reports if report.summary["began"] > (outcome["ended"] if outcome else 0)]
    return max(later, key=lambda report: report.arrived, default=None)


def save_polled(batch: Batch, job: int, report: bytes) -> None:
    """Store a polled report. An empty one keeps the previous report, and only records the time of the poll."""
    file = Path(report_path(batch, job) + POLLED_SUFFIX)
    with suppress(OSError), temporary_path(file) as draft:
        if report:
            draft.write_bytes(report)
            draft.replace(file)
        else:
            file.touch()


def save_log_tails(batch: Batch, report: ReceivedReport) -> None:
    """Append the log ends in a killed run's last report to the run's log files, once."""
    for stream, tail in report.details()["logs"].items():
        log = batch.results / log_name(report.summary["run"], stream)
        text = f"{KILLED_LOG_HEADER}\n{tail}".encode()
        with suppress(OSError):
            if tail and stream in ("out", "err") and not (log.exists() and log.read_bytes().endswith(text)):
                log.parent.mkdir(exist_ok=True)
                with log.open("ab") as target:
                    target.write(text)


def read_ended_runs(batch: Batch, job: int) -> list[int] | None:
    """Return the exit statuses of the runs that a packed job has finished, or None if it does not report them."""
    path = f"{batch.results}/{job_statuses_name(batch.number, job)}"
    with suppress(OSError, msgspec.DecodeError), open(path, "rb") as file:
        return msgspec.json.decode(file.read(), type=list[int])
    return None


def has_reported(batch: Batch, job: int) -> bool:
    """Return whether a job has written to the sweep's folder, and so would notice there that a run is cancelled."""
    return os.path.exists(report_path(batch, job)) or bool(read_ended_runs(batch, job))
