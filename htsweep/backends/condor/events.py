"""A batch's event log, replayed into each job's state. The only module that imports the HTCondor bindings."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any

from htsweep.backends.base import Observation
from htsweep.backends.condor import policy
from htsweep.values import LIVE, Failure
from htsweep.worker import RUN_BEGAN

# HTCondor's numbers for the events that matter here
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
_END_OF_EVENT = b"\n...\n"
_LONGEST_EVENT = 65536  # bytes, with room to spare


class EventLog:
    """Each `catch_up` reads only what is new. An event that is half written waits for the next."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.jobs: dict[int, Observation] = {}  # by process number
        self.cluster: int | None = None
        self.removed = False  # the scheduler will make no more of this batch's jobs
        self.paused = ""
        self.damaged = False
        self._holds: dict[int, tuple[Failure, int | None]] = {}  # what each job's last hold stands for, and whose it is
        self._under_way: dict[int, int] = {}  # the run that each packed job last began
        self._reader: Any = None

    def catch_up(self) -> None:
        end, is_text = _extent(self.path)
        if not end:
            return
        import htcondor2

        self._reader = self._reader or htcondor2.JobEventLog(str(self.path))
        events = self._reader.events(stop_after=0)
        while (offset := self._offset()) < end:
            try:
                event = next(events)
            except StopIteration:  # the bindings also say this of each line of rubbish that they pass
                self.damaged |= is_text
            except (OSError, htcondor2.HTCondorException):  # they go on at the next whole event
                self.damaged = True
            else:
                self._apply(event, int(event.type))
            if self._offset() == offset:
                return

    def _offset(self) -> int:
        """How far the reader has got, which the bindings tell only to pickle."""
        _, offset = self._reader.__getstate__()
        return offset

    def _apply(self, event: Any, kind: int) -> None:
        if self.cluster is None:
            self.cluster = event.cluster
        if kind in _OF_JOBS:
            job = self.jobs.get(event.proc, QUEUED)
            if job.state in LIVE:
                self.jobs[event.proc] = self._advance(job, event, kind)
        elif kind == GENERIC:
            self._note_run(event)
        elif kind == CLUSTER_REMOVE:
            self.removed = True
        elif kind == FACTORY_PAUSED:
            self.paused = event.get("Reason", "paused")
        elif kind == FACTORY_RESUMED:
            self.paused = ""

    def _note_run(self, event: Any) -> None:
        if began := re.fullmatch(rf"{RUN_BEGAN}(\d+)", event.get("Info", "").strip()):
            self._under_way[event.proc] = int(began[1])

    def _advance(self, job: Observation, event: Any, kind: int) -> Observation:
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

    def _started(self, job: Observation, event: Any) -> Observation:
        if job.state == "running":  # a restart in place after a checkpoint is the same attempt
            return job
        self._under_way.pop(event.proc, None)
        return Observation(
            "running",
            starts=job.starts + 1,
            machine=event.get("SlotName", "").rpartition("@")[2],
            since=event.timestamp,
            memory_gb=event.get("ExecuteProps", {}).get("Memory", 0) / 1024,
        )

    def _held(self, job: Observation, event: Any) -> Observation:
        reason = event.get("HoldReason", "")
        failure, resource = policy.hold_kind(event.get("HoldReasonCode", 0), event.get("HoldReasonSubCode", 0), reason)
        outgrew_a_limit = resource or failure == "timeout"
        culprit = self._under_way.get(event.proc) if outgrew_a_limit else None
        self._holds[event.proc] = failure, culprit
        return job._replace(state="held", detail=f"out of {resource}: {reason}" if resource else reason)

    def _aborted(self, job: Observation, event: Any) -> Observation:
        reason = event.get("Reason", "").strip()
        if "PeriodicRemove" not in reason:
            return _lost(job, f"removed {reason}")
        if job.state != "held":  # the policy removes a job that is not held for one reason only
            return _lost(job, "started recovery.max_starts times")
        failure, culprit = self._holds[event.proc]
        return job._replace(state="failed", failure=failure, culprit=culprit)


def _extent(path: Path) -> tuple[int, bool]:
    """How far a log may be read, and whether it is in the usual text format and not XML or JSON.

    The bindings lose an event if they meet it with its first line half written, so they are kept to whole ones.
    """
    try:
        with path.open("rb") as stream:
            is_text = stream.read(1) not in (b"<", b"{")
            size = stream.seek(0, os.SEEK_END)
            start = stream.seek(max(size - _LONGEST_EVENT, 0))
            tail = stream.read()
    except OSError:
        return 0, True
    if not is_text:
        return size, False
    whole, mark, _ = tail.rpartition(_END_OF_EVENT)
    return start + len(whole) + len(mark), True


def _ended(job: Observation, event: Any) -> Observation:
    code = event.get("ReturnValue")
    if code is None:
        return _lost(job, f"the job was killed by signal {event.get('TerminatedBySignal')}")
    return job._replace(state="done", exit_code=code, detail="")


def _waiting(job: Observation) -> Observation:
    return job._replace(state="queued", detail="")


def _lost(job: Observation, detail: str) -> Observation:
    return job._replace(state="failed", failure="infrastructure", detail=detail)
