"""Reading what jobs report while they run: the current run's progress, and which runs of a packed job have ended."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import NamedTuple

import msgspec

from htsweep.files import drafting
from htsweep.store.batch import Batch
from htsweep.worker import MAX_DIGEST
from htsweep.worker.outbox import digest_name, ended_name, log_name
from htsweep.worker.spec import Details, Outcome, Summary

A_SECOND = 50  # the limit for all jobs of a batch together
PEEKED = ".peeked"  # suffix of a report that was polled, because its job could not upload it
CUT_OFF = "htsweep: the job was killed; this is the end of its log, as it last reported it"
_SUMMARY, _DETAILS = msgspec.json.Decoder(Summary), msgspec.json.Decoder(Details)


class Digest(NamedTuple):
    """A job's progress report on its current run."""

    summary: Summary
    rest: bytes  # the details, not yet parsed
    arrived: float  # by the access point's clock
    peeked: bool

    def details(self) -> Details:
        """Return the curves and the ends of the logs. They are empty if that part cannot be parsed."""
        with suppress(msgspec.DecodeError):
            return _DETAILS.decode(self.rest)
        return {"curves": [], "logs": {}}


def path(batch: Batch, job: int) -> str:
    return f"{batch.results}/{digest_name(batch.number, job)}"


def _read(file: str) -> Digest | None:
    try:
        with open(file, "rb", buffering=0) as stream:
            first, _, rest = stream.read(MAX_DIGEST).partition(b"\n")
            return Digest(_SUMMARY.decode(first), rest, os.fstat(stream.fileno()).st_mtime, file.endswith(PEEKED))
    except (OSError, msgspec.DecodeError):
        return None


def current(batch: Batch, job: int, since: float) -> Digest | None:
    """Return the report of a job that has been running since `since`. Reports of earlier starts are ignored."""
    file = path(batch, job)
    reports = (_read(file + suffix) for suffix in ("", PEEKED))
    return next((report for report in reports if report and report.arrived >= since - 1), None)


def last(batch: Batch, job: int, run: int, outcome: Outcome | None) -> Digest | None:
    """Return the last report of a run that has ended, unless the run's outcome was returned after it."""
    reports = [report for suffix in ("", PEEKED) if (report := _read(path(batch, job) + suffix))]
    later = [
        candidate
        for candidate in reports
        if candidate.summary["run"] == run and candidate.summary["began"] > _end_of(outcome)
    ]
    return max(later, key=lambda report: report.arrived, default=None)


def _end_of(outcome: Outcome | None) -> float:
    return outcome["ended"] if outcome else 0


def keep_peeked(batch: Batch, job: int, report: bytes) -> None:
    """Store a polled report. An empty one keeps the previous report, and only records the time of the poll."""
    file = batch.results / (digest_name(batch.number, job) + PEEKED)
    with suppress(OSError), drafting(file) as draft:
        if report:
            draft.write_bytes(report)
            draft.replace(file)
        else:
            file.touch()


def keep_logs(batch: Batch, report: Digest) -> None:
    """Append the log ends in a killed run's last report to the run's log files, once."""
    for stream, tail in report.details()["logs"].items():
        log, text = batch.results / log_name(report.summary["run"], stream), f"{CUT_OFF}\n{tail}".encode()
        with suppress(OSError):
            if tail and stream in ("out", "err") and not (log.exists() and log.read_bytes().endswith(text)):
                log.parent.mkdir(exist_ok=True)
                with log.open("ab") as target:
                    target.write(text)


def ended(batch: Batch, job: int) -> list[int] | None:
    """Return the exit statuses of the runs that a packed job has finished, or None if it does not report them."""
    with suppress(OSError, msgspec.DecodeError), open(f"{batch.results}/{ended_name(batch.number, job)}", "rb") as file:
        return msgspec.json.decode(file.read(), type=list[int])
    return None


def is_in_touch(batch: Batch, job: int) -> bool:
    """Return whether a job has written to the sweep's folder, and so would notice there that a run is cancelled."""
    return os.path.exists(path(batch, job)) or bool(ended(batch, job))
