"""A batch's event log, replayed into each job's state. The only module that imports the HTCondor bindings."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from htsweep.backends.base import Observation
from htsweep.backends.condor import policy
from htsweep.values import Failure
from htsweep.worker import RUN_BEGAN

SUBMIT, EXECUTE, EVICTED, TERMINATED, SHADOW_EXCEPTION, ABORTED, HELD, RELEASED = 0, 1, 4, 5, 7, 9, 12, 13
GENERIC, NODE_EXECUTE, RECONNECT_FAILED, CLUSTER_REMOVE, FACTORY_PAUSED, FACTORY_RESUMED = 8, 14, 24, 36, 37, 38
_WAITING_AGAIN = {EVICTED, SHADOW_EXCEPTION, RELEASED, RECONNECT_FAILED}
_OF_JOBS = {SUBMIT, EXECUTE, NODE_EXECUTE, TERMINATED, ABORTED, HELD, *_WAITING_AGAIN}
QUEUED = Observation("queued")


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
        if self._reader is None and not (self.path.exists() and self.path.stat().st_size):
            return
        import htcondor2

        self._reader = self._reader or htcondor2.JobEventLog(str(self.path))
        for _ in range(100):
            try:
                for event in self._reader.events(stop_after=0):
                    self._apply(event, int(event.type))
                return
            except (OSError, htcondor2.HTCondorException):  # the reader goes on at the next whole event
                self.damaged = True

    def _apply(self, event: Any, kind: int) -> None:
        if self.cluster is None:
            self.cluster = event.cluster
        if kind == GENERIC and (began := re.fullmatch(rf"{RUN_BEGAN}(\d+)", event.get("Info", "").strip())):
            self._under_way[event.proc] = int(began[1])
        if kind not in _OF_JOBS:
            self.removed |= kind == CLUSTER_REMOVE
            if kind in (FACTORY_PAUSED, FACTORY_RESUMED):
                self.paused = event.get("Reason", "paused") if kind == FACTORY_PAUSED else ""
            return
        process = event.proc
        job = self.jobs.get(process, QUEUED)
        if job.state in ("done", "failed"):
            return
        if kind in (EVICTED, TERMINATED) and job.state == "queued":  # a quick restart may lack its execute event
            job = job._replace(starts=job.starts + 1)
        if kind in (EXECUTE, NODE_EXECUTE):
            if job.state != "running":  # a restart in place after a checkpoint is the same attempt
                self._under_way.pop(process, None)
                machine = event.get("SlotName", "").rpartition("@")[2]
                given = event.get("ExecuteProps", {}).get("Memory", 0) / 1024
                job = Observation("running", None, "", None, job.starts + 1, machine, event.timestamp, given)
        elif kind == TERMINATED:
            code = event.get("ReturnValue")
            job = job._replace(state="done", exit_code=code, detail="")
            if code is None:
                detail = f"the job was killed by signal {event.get('TerminatedBySignal')}"
                job = job._replace(state="failed", failure="infrastructure", detail=detail)
        elif kind == HELD:
            reason = event.get("HoldReason", "")
            code, subcode = event.get("HoldReasonCode", 0), event.get("HoldReasonSubCode", 0)
            failure, resource = policy.hold_kind(code, subcode, reason)
            self._holds[process] = failure, self._under_way.get(process) if resource or failure == "timeout" else None
            job = job._replace(state="held", detail=f"out of {resource}: {reason}" if resource else reason)
        elif kind == ABORTED:
            reason = event.get("Reason", "").strip()
            if "PeriodicRemove" not in reason:
                job = job._replace(state="failed", failure="infrastructure", detail=f"removed {reason}")
            elif job.state == "held":
                failure, culprit = self._holds[process]
                job = job._replace(state="failed", failure=failure, culprit=culprit)
            else:
                job = job._replace(state="failed", failure="infrastructure", detail="started recovery.max_starts times")
        elif kind == RELEASED or job.state != "held":  # the eviction that a hold causes may be logged after it
            job = job._replace(state="queued", detail="") if job is not QUEUED else job
        self.jobs[process] = job
