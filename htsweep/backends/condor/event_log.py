"""Parsing a batch's event log (text, or XML if `log_xml` was set), and replaying it into job states.

HTCondor's Python bindings can read these logs too, but an access point may lack them, and they stop at any event
type that is newer than they are. The tests check that both readers agree.
"""

from __future__ import annotations

import re
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, fields
from datetime import datetime
from pathlib import Path
from typing import NamedTuple, Optional

from htsweep.backends.base import JobState
from htsweep.backends.condor import retry_policy
from htsweep.model.values import ACTIVE_STATES, Failure
from htsweep.store import records
from htsweep.worker import RUN_STARTED_PREFIX

_BLOCK_BYTES = 1024**2
_FINGERPRINT_BYTES = 256
_EVENT_END = re.compile(rb"\n(?:\.\.\.|</c>)\n")
_HEADER = re.compile(r"(\d{3}) \((\d+)\.(-?\d+)\.-?\d+\) (\d[\d/-]+[ T][\d:.]+Z?) ?")
_HEADER_AFTER_TYPE = re.compile(r" \(\d+\.-?\d+\.-?\d+\) \d")  # the part of a header that is fast to search for
# How to find each attribute in the text of an event. The event's type decides which attributes it has.
_ATTRIBUTE_PATTERNS = {
    name: re.compile(pattern, re.M)
    for name, pattern in {
        "Info": r"\A(.*)",
        "Reason": r"\A(?:Job was evicted(?s:.*?)^\tReason: |.*\n\t)(.*)",
        "ReasonCode": r"\AJob was evicted. Code (-?\d+)",
        "CriticalError": r"\A(Message) from ",  # as in XML, only an event that is not critical has it
        "HoldReason": r"\A.*\n\t(.*)",
        "HoldReasonCode": r"^\tCode (-?\d+) ",
        "HoldReasonSubCode": r"^\tCode \S+ Subcode (-?\d+)",
        "ErrorMsg": r"\A.*\n((?:\t(?!Code -?\d+ ).*\n?)+)",
        "Message": r"\A.*\n\t(.*)",
        "SlotName": r"^\tSlotName: (.*)",
        "Memory": r"^\tMemory = (\d+)",
        "ReturnValue": r"^\t\(1\) Normal termination \(return value (-?\d+)\)",
        "TerminatedBySignal": r"^\t\(0\) Abnormal termination \(signal (\d+)\)",
    }.items()
}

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
REMOTE_ERROR = 21
RECONNECT_FAILED = 24
CLUSTER_REMOVE = 36
FACTORY_PAUSED = 37
FACTORY_RESUMED = 38

_START_EVENTS = {EXECUTE, NODE_EXECUTE}
_INTERRUPTION_EVENTS = {EVICTED, SHADOW_EXCEPTION, RECONNECT_FAILED}
_JOB_EVENTS = {SUBMIT, TERMINATED, ABORTED, HELD, RELEASED, *_START_EVENTS, *_INTERRUPTION_EVENTS}
# The cost of a bookmark, and of each job in it, as the number of log bytes that take as long to read
_BOOKMARK_COST, _BOOKMARK_COST_PER_JOB = 32768, 16
QUEUED = JobState("queued")


class Event(NamedTuple):
    kind: int
    cluster: int
    process: int
    time: str
    body: str | dict[str, str]

    def get(self, name: str) -> str:
        """Return an attribute of the event by its HTCondor name, or "" if the event lacks it."""
        if isinstance(self.body, dict):
            return self.body.get(name, "").strip()
        match = _ATTRIBUTE_PATTERNS[name].search(self.body)
        return match[1].strip() if match else ""

    def get_int(self, name: str) -> int:
        return int(self.get(name) or 0)

    @property
    def timestamp(self) -> float:
        """The event's Unix time. The log's time is local unless it ends in Z, and old pools omit the year."""
        numbers = [int(part) for part in re.findall(r"\d+", self.time.partition(".")[0])]
        if "/" in self.time:
            now = time.localtime()
            numbers.insert(0, now.tm_year - (numbers[0] > now.tm_mon))
        stamp = "{:04}-{:02}-{:02}T{:02}:{:02}:{:02}".format(*numbers)
        return datetime.fromisoformat(stamp + "+00:00" * self.time.endswith("Z")).timestamp()


def _parse_xml(text: str) -> Event | None:
    from xml.etree import ElementTree

    try:
        element = ElementTree.fromstring(text[text.index("<c>") :] + "</c>")
        attributes = {node.attrib["n"]: "".join(node.itertext()) for node in element.iter("a")}
        kind, cluster, process = (int(attributes.get(name, -1)) for name in ("EventTypeNumber", "Cluster", "Proc"))
        return Event(kind, cluster, process, attributes["EventTime"], attributes)
    except (ValueError, KeyError, ElementTree.ParseError):
        return None


def _last_event(text: str) -> str:
    """Return the last event in `text`, dropping any truncated events before it.

    A full disk truncates an event, and the next one follows directly. HTCondor logs a job's end again in that case.
    """
    if not text[:1].isdigit() or "\0" in text:  # a different kind of damage, which must be reported
        return text
    while later := _HEADER_AFTER_TYPE.search(text, 4):
        text = text[later.start() - 3 :]
    return text


def _parse_event(text: str) -> Event | None:
    if header := _HEADER.match(text):
        return Event(int(header[1]), int(header[2]), int(header[3]), header[4], text[header.end() :])
    return _parse_xml(text)


class EventReader:
    """An incremental reader of events. An event that is only partly written is left for the next read."""

    def __init__(self, path: Path, offset: int = 0) -> None:
        self.path, self.offset = path, offset

    def fingerprint(self) -> bytes:
        """Return the bytes just before the offset, which show later whether the file is still the same."""
        start = max(self.offset - _FINGERPRINT_BYTES, 0)
        with suppress(OSError), self.path.open("rb") as stream:
            stream.seek(start)
            return stream.read(self.offset - start)
        return b""

    def new_events(self) -> Iterator[Event | None]:
        """Yield the events written since the last read, and None wherever the log is damaged."""
        try:
            stream = self.path.open("rb")
        except OSError:
            return
        with stream:
            if stream.seek(0, 2) < self.offset:
                yield None
            stream.seek(self.offset)
            rest = b""
            while block := stream.read(max(_BLOCK_BYTES, len(rest))):
                *complete, rest = _EVENT_END.split(rest + block)
                self.offset = stream.tell() - len(rest)
                yield from (_parse_event(_last_event(text.decode(errors="replace"))) for text in complete)


def read_job_starts(path: Path) -> Iterator[tuple[int, str, float, float]]:
    """Yield (job, machine, start time, end time) for each finished job start.

    Starts that continue after a checkpoint are joined into one, which is as long as they are together.
    """
    running: dict[int, Event] = {}
    so_far: dict[int, tuple[str, float, float]] = {}
    for event in filter(None, EventReader(path).new_events()):
        job = event.process
        if event.kind in _START_EVENTS:
            running.setdefault(job, event)
        elif event.kind in _JOB_EVENTS:
            if start := running.pop(job, None):
                _, began, ended = so_far.get(job, ("", 0, 0))
                so_far[job] = (
                    start.get("SlotName").rpartition("@")[2],
                    start.timestamp - (ended - began),
                    event.timestamp,
                )
            if job in so_far and not _is_after_checkpoint(event):
                yield job, *so_far.pop(job)


def _is_after_checkpoint(event: Event) -> bool:
    return event.kind == EVICTED and event.get_int("ReasonCode") == retry_policy.AFTER_CHECKPOINT


def _read_error(event: Event) -> tuple[Failure, str] | None:
    """Return the failure and the reason, if an event tells of an error that ended a job's start."""
    if event.kind == SHADOW_EXCEPTION:
        code, reason = 0, event.get("Message")
    elif event.kind == REMOTE_ERROR and not event.get("CriticalError"):
        code, reason = event.get_int("HoldReasonCode"), event.get("ErrorMsg")
    elif event.kind == EVICTED and event.get_int("ReasonCode") in retry_policy.EVICTION_ERRORS:
        code, reason = event.get_int("ReasonCode"), event.get("Reason")
    else:
        return None
    if code == retry_policy.AFTER_CHECKPOINT:  # the machine logs this as an error
        return None
    return retry_policy.classify_error(code, reason), " ".join(reason.split())


@dataclass
class EventLogState:
    """The state that results from the events read so far."""

    jobs: dict[int, JobState] = field(default_factory=dict)  # by ProcId
    cluster: Optional[int] = None
    removed: bool = False  # the scheduler will materialize no more jobs of this batch
    paused: str = ""
    damaged: bool = False
    # For each job's last hold: the failure that it stands for, and the run of a packed job that caused it
    holds: dict[int, tuple[Failure, Optional[int]]] = field(default_factory=dict)
    under_way: dict[int, int] = field(default_factory=dict)  # the run that each packed job started last
    errors: dict[int, tuple[Failure, str]] = field(default_factory=dict)  # the error that ended a job's last start
    continuing: set[int] = field(default_factory=set)  # jobs that left their machine after a checkpoint


@dataclass
class EventLogBookmark:
    """A cached position in an event log, with the state at that position."""

    offset: int
    last_read: bytes
    replayed: EventLogState


class EventLog(EventLogState):
    """An event log, read incrementally. With a `bookmark` file, it continues where an earlier command stopped."""

    def __init__(self, path: Path, bookmark: Path | None = None) -> None:
        saved = records.read_cache(bookmark, EventLogBookmark) if bookmark else None
        if not (saved and EventReader(path, saved.offset).fingerprint() == saved.last_read):
            saved = EventLogBookmark(0, b"", EventLogState())
        super().__init__(**vars(saved.replayed))
        self.path, self._bookmark, self._bookmark_offset = path, bookmark, saved.offset
        self._reader = EventReader(path, saved.offset)

    def save_bookmark(self) -> None:
        """Save the bookmark if it is worth the cost. Never save past damage, which on NFS may be temporary."""
        offset = self._reader.offset
        is_worth_it = offset - self._bookmark_offset > max(_BOOKMARK_COST, _BOOKMARK_COST_PER_JOB * len(self.jobs))
        if self._bookmark and is_worth_it and not self.damaged:
            replayed = EventLogState(**{entry.name: getattr(self, entry.name) for entry in fields(EventLogState)})
            records.write_cache(self._bookmark, EventLogBookmark(offset, self._reader.fingerprint(), replayed))
            self._bookmark_offset = offset

    def read_new_events(self) -> None:
        for event in self._reader.new_events():
            if event:
                self._apply(event)
            else:
                self.damaged = True

    def _apply(self, event: Event) -> None:
        kind = event.kind
        if self.cluster is None:
            self.cluster = event.cluster
        if error := _read_error(event):
            self.errors[event.process] = error
        elif kind in _START_EVENTS or kind == HELD:
            self.errors.pop(event.process, None)
        if kind in _JOB_EVENTS:
            job = self.jobs.get(event.process, QUEUED)
            if job.state in ACTIVE_STATES:
                self.jobs[event.process] = self._after_event(job, event, kind)
        elif kind == GENERIC and (began := re.fullmatch(rf"{RUN_STARTED_PREFIX}(\d+)", event.get("Info"))):
            self.under_way[event.process] = int(began[1])
        elif kind == CLUSTER_REMOVE:
            self.removed = True
        elif kind == FACTORY_PAUSED:
            self.paused = event.get("Reason") or "paused"
        elif kind == FACTORY_RESUMED:
            self.paused = ""

    def _after_event(self, job: JobState, event: Event, kind: int) -> JobState:
        """Return the state of an active job after one of its events."""
        if kind in (EVICTED, TERMINATED) and job.state == "queued":  # a quick restart may lack its execute event
            job = job._replace(starts=self._count_start(job, event))
        if _is_after_checkpoint(event):
            self.continuing.add(event.process)
        if kind in _START_EVENTS:
            return self._after_start(job, event)
        if kind == TERMINATED:
            return _after_termination(job, event)
        if kind == HELD:
            return self._after_hold(job, event)
        if kind == ABORTED:
            return self._after_abort(job, event)
        # The eviction that a hold causes may be logged after the hold.
        if kind == RELEASED or (kind in _INTERRUPTION_EVENTS and job.state != "held"):
            return job._replace(state="queued", detail="")
        return job

    def _count_start(self, job: JobState, event: Event) -> int:
        """Return the job's starts with a new one. Going on after a checkpoint is no new attempt, on any machine."""
        if event.process in self.continuing:
            self.continuing.remove(event.process)
            return job.starts
        return job.starts + 1

    def _after_start(self, job: JobState, event: Event) -> JobState:
        if job.state == "running":  # restarting in place after a checkpoint is not a new attempt
            return job
        self.under_way.pop(event.process, None)
        return JobState(
            "running",
            starts=self._count_start(job, event),
            machine=event.get("SlotName").rpartition("@")[2],
            since=event.timestamp,
            memory_gb=event.get_int("Memory") / 1024,
        )

    def _after_hold(self, job: JobState, event: Event) -> JobState:
        reason = event.get("HoldReason")
        code, subcode = event.get_int("HoldReasonCode"), event.get_int("HoldReasonSubCode")
        failure, resource = retry_policy.classify_hold(code, subcode, reason)
        exceeded_limit = resource or failure == "timeout"
        culprit = self.under_way.get(event.process) if exceeded_limit else None
        self.holds[event.process] = failure, culprit
        return job._replace(state="held", detail=f"out of {resource}: {reason}" if resource else reason)

    def _after_abort(self, job: JobState, event: Event) -> JobState:
        reason = event.get("Reason")
        if "PeriodicRemove" not in reason:
            return _as_lost(job, f"removed {reason}")
        if job.state != "held" and event.process in self.errors:
            failure, reason = self.errors[event.process]
            return job._replace(state="failed", failure=failure, detail=reason)
        if job.state != "held":  # the policy's only other reason to remove a job that is not held
            return _as_lost(job, "started recovery.max_starts times")
        failure, culprit = self.holds[event.process]
        return job._replace(state="failed", failure=failure, culprit=culprit)


def _after_termination(job: JobState, event: Event) -> JobState:
    code = event.get("ReturnValue")
    if not code:
        return _as_lost(job, f"the job was killed by signal {event.get('TerminatedBySignal')}")
    return job._replace(state="done", exit_code=int(code), detail="")


def _as_lost(job: JobState, detail: str) -> JobState:
    return job._replace(state="failed", failure="infrastructure", detail=detail)
