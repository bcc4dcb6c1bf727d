"""What jobs have said of themselves before their end: the digest of the run under way, and the runs that have ended."""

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

A_SECOND = 50  # the most that all the jobs of a batch send together
PEEKED = ".peeked"  # after the name of a digest that we fetched, since its job could not send it
CUT_OFF = "htsweep: the job was killed; this is the end of its log, as it last reported it"
_SUMMARY, _DETAILS = msgspec.json.Decoder(Summary), msgspec.json.Decoder(Details)


class Digest(NamedTuple):
    summary: Summary
    rest: bytes
    arrived: float  # by the access point's clock
    peeked: bool

    def details(self) -> Details:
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
    """Of a job that has been running since then. One from an earlier start says nothing of this one."""
    file = path(batch, job)
    found = (_read(file + ending) for ending in ("", PEEKED))
    return next((digest for digest in found if digest and digest.arrived >= since - 1), None)


def last(batch: Batch, job: int, run: int, outcome: Outcome | None) -> Digest | None:
    """Of a run that has ended, if its files did not come home afterwards."""
    found = [digest for ending in ("", PEEKED) if (digest := _read(path(batch, job) + ending))]
    later = [one for one in found if one.summary["run"] == run and one.summary["began"] > _end_of(outcome)]
    return max(later, key=lambda digest: digest.arrived, default=None)


def _end_of(outcome: Outcome | None) -> float:
    return outcome["ended"] if outcome else 0


def keep_peeked(batch: Batch, job: int, digest: bytes) -> None:
    """An empty answer leaves the last digest, and only notes that the job was asked."""
    file = batch.results / (digest_name(batch.number, job) + PEEKED)
    with suppress(OSError), drafting(file) as draft:
        if digest:
            draft.write_bytes(digest)
            draft.replace(file)
        else:
            file.touch()


def keep_logs(batch: Batch, digest: Digest) -> None:
    """Put the ends of a killed run's logs where logs are, after any that an earlier start left."""
    for stream, end in digest.details()["logs"].items():
        log, text = batch.results / log_name(digest.summary["run"], stream), f"{CUT_OFF}\n{end}".encode()
        with suppress(OSError):
            if end and stream in ("out", "err") and not (log.exists() and log.read_bytes().endswith(text)):
                log.parent.mkdir(exist_ok=True)
                with log.open("ab") as target:
                    target.write(text)


def ended(batch: Batch, job: int) -> list[int] | None:
    """The exit statuses of a packed job's first runs. None if it is not a job that tells."""
    with suppress(OSError, msgspec.DecodeError), open(f"{batch.results}/{ended_name(batch.number, job)}", "rb") as file:
        return msgspec.json.decode(file.read(), type=list[int])
    return None


def is_in_touch(batch: Batch, job: int) -> bool:
    """Whether it has shown that it reaches the sweep's folder, where it would see that a run is cancelled."""
    return os.path.exists(path(batch, job)) or bool(ended(batch, job))
