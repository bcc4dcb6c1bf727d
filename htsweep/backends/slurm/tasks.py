"""How one task of an array stands, by its log and by what Slurm still knows of it.

The log is what lasts: the queue forgets a job minutes after its end, and a site need not keep accounts.
"""

from __future__ import annotations

import re
import time
from typing import Literal, NamedTuple, Optional

from htsweep.backends.slurm.tools import Row
from htsweep.worker import EXIT_LATER, EXIT_OUT_OF_MEMORY, MACHINE_FAULTS

How = Literal[
    "queued", "running", "held",
    "ended",  # by itself; its runs' outcomes say how
    "unfit",  # by itself, for a fault of its node
    "memory", "time", "node", "preempted", "scancel", "lost",
    "refused",  # by sbatch
]  # fmt: skip
LATE_FILES = 90  # seconds that a shared disk may take to show what another node wrote
_BY_STATE: dict[str, How] = {
    "OUT_OF_MEMORY": "memory",
    "TIMEOUT": "time",
    "DEADLINE": "time",
    "NODE_FAIL": "node",
    "BOOT_FAIL": "node",
    "PREEMPTED": "preempted",
    "CANCELLED": "scancel",
}
# The first that is found decides. Of a task that was requeued and is gone, it is known that somebody took it away.
_BY_WORDS: dict[str, How] = {
    r"[Ee]xceeded (job |step )?memory limit|oom[-_]kill": "memory",
    r"DUE TO TIME LIMIT": "time",
    r"DUE TO NODE FAILURE": "node",
    r"DUE TO PREEMPTION": "preempted",
    r"CANCELLED AT": "scancel",
}


class Log(NamedTuple):
    """Of the last start, but for their count."""

    starts: int = 0
    since: float = 0
    machine: str = ""
    ended: int | None = None  # the worker's exit status, if the task is over
    stopped: int | None = None  # or if it may start again
    cause: How | None = None  # as Slurm words it
    requeued: bool = False
    time_is_up: bool = False


class Task(NamedTuple):
    how: How
    starts: int = 0
    since: float = 0
    machine: str = ""
    status: Optional[int] = None  # the worker's
    time_is_up: bool = False
    detail: str = ""

    @property
    def is_live(self) -> bool:
        return self.how in ("queued", "running", "held")


def read_log(text: str) -> Log:
    _, *starts = re.split(r"^htsweep began ", text, flags=re.M)
    if not (starts and (began := re.match(r"(\d+) (\S*)\n", last := starts[-1]))):
        return Log()
    marks = {word: int(status) for word, status in re.findall(r"^htsweep (ended|stopped) (\d+)\n", last, re.M)}
    cause = next((how for words, how in _BY_WORDS.items() if re.search(words, last)), None)
    said = ("DUE TO JOB REQUEUE" in last, "htsweep time is up" in last)
    return Log(len(starts), float(began[1]), began[2], marks.get("ended"), marks.get("stopped"), cause, *said)


def _task(how: How, log: Log, detail: str = "") -> Task:
    status = log.stopped if log.ended is None else log.ended
    return Task(how, log.starts, log.since, log.machine, status, log.time_is_up, detail)


def by_log(log: Log, is_packed: bool) -> Task:
    """Only the queue can say that a task which did not see its own end will not start again."""
    if log.ended is not None:
        # Where the worker could not tell of a kill, a packed job has gone on, and its runs must not be done again.
        if log.ended == EXIT_OUT_OF_MEMORY or (log.cause == "memory" and log.ended and not is_packed):
            return _task("memory", log)
        return _task("unfit" if log.ended in MACHINE_FAULTS else "ended", log)
    if log.stopped is not None and log.cause == "scancel" and not log.requeued:
        return _task("scancel", log)
    return _task("running" if log.starts and log.stopped is None else "queued", log)


def in_the_queue(log: Log, row: Row) -> Task:
    if row.state == "PENDING" and "held" not in row.reason.lower():
        return _task("queued", log, row.reason)
    if row.state == "PENDING" or row.state in ("REQUEUE_HOLD", "SPECIAL_EXIT", "RESV_DEL_HOLD"):
        return _task("held", log, f"held by Slurm: {row.reason}")
    return _task("running" if log.stopped is None else "queued", log)


def gone(log: Log, row: Row | None, state: str) -> Task:
    """Of a task that has left the queue without the line for that. `state` is Slurm's last, if it still has one."""
    exited = row and (row.state == "COMPLETED" or row.reason == "NonZeroExitCode") and log.stopped is None
    if row and exited and row.end.isdigit() and time.time() - int(row.end) < LATE_FILES:
        return _task("running", log)
    if log.cause == "memory":
        return _task("memory", log)
    if how := _BY_STATE.get(state) or log.cause:
        return _task(how, log)
    if log.stopped == EXIT_LATER:
        return _task("time" if log.time_is_up else "preempted", log)
    if not (log.starts or state):
        return _task("scancel", log)
    return _task("lost", log, f"{state} ({row.reason})" if row else state)
