"""Job states, computed by replaying a batch's event log."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Optional

from htsweep.backends.base import Observation
from htsweep.backends.condor import policy
from htsweep.backends.condor.log_format import Event, Reader
from htsweep.store import records
from htsweep.values import LIVE, Failure
from htsweep.worker import RUN_BEGAN

# HTCondor's numbers for the event types that matter here. All other events are ignored.
SUBMIT = 0
EXECUTE = 1
EVICTED = 4
TERMINATED = 5
SHADOW_EXCEPTION = 7
GENERIC = 8
ABORTED = 9
HELD = 12
RELEASED = 13
NODE_EXECUTE = 14
RECONNECT_FAILED = 24
CLUSTER_REMOVE = 36
FACTORY_PAUSED = 37
FACTORY_RESUMED = 38

_STARTS = {EXECUTE, NODE_EXECUTE}
_INTERRUPTIONS = {EVICTED, SHADOW_EXCEPTION, RECONNECT_FAILED}
_OF_JOBS = {SUBMIT, TERMINATED, ABORTED, HELD, RELEASED, *_STARTS, *_INTERRUPTIONS}
# The cost of a bookmark, and of each job in it, as the number of log bytes that take as long to read
_WORTH_A_MARK, _A_JOB_COSTS = 32768, 16
QUEUED = Observation("queued")


def starts(path: Path) -> Iterator[tuple[int, str, float, float]]:
    """Yield (job, machine, start time, end time) for each finished job start."""
    running: dict[int, Event] = {}
    for event in filter(None, Reader(path, 0).news()):
        if event.kind in _STARTS:
            running.setdefault(event.process, event)
        elif event.kind in _OF_JOBS and (start := running.pop(event.process, None)):
            yield event.process, start.get("SlotName").rpartition("@")[2], start.timestamp, event.timestamp


@dataclass
class Replayed:
    """The state that results from the events read so far."""

    jobs: dict[int, Observation] = field(default_factory=dict)  # by ProcId
    cluster: Optional[int] = None
    removed: bool = False  # the scheduler will materialize no more jobs of this batch
    paused: str = ""
    damaged: bool = False
    # For each job's last hold: the failure that it stands for, and the run of a packed job that caused it
    holds: dict[int, tuple[Failure, Optional[int]]] = field(default_factory=dict)
    under_way: dict[int, int] = field(default_factory=dict)  # the run that each packed job started last


@dataclass
class Bookmark:
    """A cached position in an event log, with the state at that position."""

    offset: int
    last_read: bytes
    replayed: Replayed


class EventLog(Replayed):
    """An event log, read incrementally. With a `bookmark` file, it continues where an earlier command stopped."""

    def __init__(self, path: Path, bookmark: Path | None = None) -> None:
        saved = records.read_cache(bookmark, Bookmark) if bookmark else None
        if not (saved and Reader(path, saved.offset).last_read() == saved.last_read):
            saved = Bookmark(0, b"", Replayed())
        super().__init__(**vars(saved.replayed))
        self.path, self._bookmark, self._marked = path, bookmark, saved.offset
        self._reader = Reader(path, saved.offset)

    def mark(self) -> None:
        """Save the bookmark if it is worth the cost. Never save past damage, which on NFS may be temporary."""
        offset = self._reader.offset
        is_worth_it = offset - self._marked > max(_WORTH_A_MARK, _A_JOB_COSTS * len(self.jobs))
        if self._bookmark and is_worth_it and not self.damaged:
            replayed = Replayed(**{entry.name: getattr(self, entry.name) for entry in fields(Replayed)})
            records.write_cache(self._bookmark, Bookmark(offset, self._reader.last_read(), replayed))
            self._marked = offset

    def catch_up(self) -> None:
        for event in self._reader.news():
            if event:
                self._apply(event, event.kind)
            else:
                self.damaged = True

    def _apply(self, event: Event, kind: int) -> None:
        if self.cluster is None:
            self.cluster = event.cluster
        if kind in _OF_JOBS:
            job = self.jobs.get(event.process, QUEUED)
            if job.state in LIVE:
                self.jobs[event.process] = self._advance(job, event, kind)
        elif kind == GENERIC:
            self._note_run(event)
        elif kind == CLUSTER_REMOVE:
            self.removed = True
        elif kind == FACTORY_PAUSED:
            self.paused = event.get("Reason") or "paused"
        elif kind == FACTORY_RESUMED:
            self.paused = ""

    def _note_run(self, event: Event) -> None:
        if began := re.fullmatch(rf"{RUN_BEGAN}(\d+)", event.get("Info")):
            self.under_way[event.process] = int(began[1])

    def _advance(self, job: Observation, event: Event, kind: int) -> Observation:
        """Return the state of an active job after one of its events."""
        if kind in (EVICTED, TERMINATED) and job.state == "queued":  # a quick restart may lack its execute event
            job = job._replace(starts=job.starts + 1)
        if kind in _STARTS:
            return self._started(job, event)
        if kind == TERMINATED:
            return _ended(job, event)
        if kind == HELD:
            return self._held(job, event)
        if kind == ABORTED:
            return self._aborted(job, event)
        if kind == RELEASED:
            return _waiting(job)
        if kind in _INTERRUPTIONS and job.state != "held":  # the eviction that a hold causes may be logged after it
            return _waiting(job)
        return job

    def _started(self, job: Observation, event: Event) -> Observation:
        if job.state == "running":  # restarting in place after a checkpoint is not a new attempt
            return job
        self.under_way.pop(event.process, None)
        return Observation(
            "running",
            starts=job.starts + 1,
            machine=event.get("SlotName").rpartition("@")[2],
            since=event.timestamp,
            memory_gb=event.number("Memory") / 1024,
        )

    def _held(self, job: Observation, event: Event) -> Observation:
        reason = event.get("HoldReason")
        failure, resource = policy.hold_kind(event.number("HoldReasonCode"), event.number("HoldReasonSubCode"), reason)
        exceeded_limit = resource or failure == "timeout"
        culprit = self.under_way.get(event.process) if exceeded_limit else None
        self.holds[event.process] = failure, culprit
        return job._replace(state="held", detail=f"out of {resource}: {reason}" if resource else reason)

    def _aborted(self, job: Observation, event: Event) -> Observation:
        reason = event.get("Reason")
        if "PeriodicRemove" not in reason:
            return _lost(job, f"removed {reason}")
        if job.state != "held":  # the policy's only reason to remove a job that is not held
            return _lost(job, "started recovery.max_starts times")
        failure, culprit = self.holds[event.process]
        return job._replace(state="failed", failure=failure, culprit=culprit)


def _ended(job: Observation, event: Event) -> Observation:
    code = event.get("ReturnValue")
    if not code:
        return _lost(job, f"the job was killed by signal {event.get('TerminatedBySignal')}")
    return job._replace(state="done", exit_code=int(code), detail="")


def _waiting(job: Observation) -> Observation:
    return job._replace(state="queued", detail="")


def _lost(job: Observation, detail: str) -> Observation:
    return job._replace(state="failed", failure="infrastructure", detail=detail)
