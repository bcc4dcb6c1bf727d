"""A batch's event log, replayed into each job's state."""

from __future__ import annotations

import re
from pathlib import Path

from htsweep.backends.base import Observation
from htsweep.backends.condor import policy
from htsweep.backends.condor.log_format import Event, Reader
from htsweep.values import LIVE, Failure
from htsweep.worker import RUN_BEGAN

# HTCondor's numbers for the events that matter here. All others are passed over.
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
QUEUED = Observation("queued")


class EventLog:
    """Each `catch_up` reads only what is new."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.jobs: dict[int, Observation] = {}  # by process number
        self.cluster: int | None = None
        self.removed = False  # the scheduler will make no more of this batch's jobs
        self.paused = ""
        self.damaged = False
        self._holds: dict[int, tuple[Failure, int | None]] = {}  # what each job's last hold stands for, and whose it is
        self._under_way: dict[int, int] = {}  # the run that each packed job last began
        self._reader = Reader(path)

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
            self._under_way[event.process] = int(began[1])

    def _advance(self, job: Observation, event: Event, kind: int) -> Observation:
        """A live job as it is after one of its events."""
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
        if job.state == "running":  # a restart in place after a checkpoint is the same attempt
            return job
        self._under_way.pop(event.process, None)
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
        outgrew_a_limit = resource or failure == "timeout"
        culprit = self._under_way.get(event.process) if outgrew_a_limit else None
        self._holds[event.process] = failure, culprit
        return job._replace(state="held", detail=f"out of {resource}: {reason}" if resource else reason)

    def _aborted(self, job: Observation, event: Event) -> Observation:
        reason = event.get("Reason")
        if "PeriodicRemove" not in reason:
            return _lost(job, f"removed {reason}")
        if job.state != "held":  # the policy removes a job that is not held for one reason only
            return _lost(job, "started recovery.max_starts times")
        failure, culprit = self._holds[event.process]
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
