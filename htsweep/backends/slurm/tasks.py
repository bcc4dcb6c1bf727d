"""The state of one task of an array, from its log and from Slurm.

Only the log lasts: the queue forgets a job minutes after it ends, and a site may have no accounting database.
"""

from __future__ import annotations

import re
import time
from collections.abc import Callable
from typing import Literal, NamedTuple, Optional

from htsweep.backends.base import HELD_FOR_ROOM
from htsweep.backends.slurm.tools import Row
from htsweep.values import LIVE
from htsweep.worker import EXIT_GIVE_UP, EXIT_LATER, EXIT_OUT_OF_MEMORY, MACHINE_FAULTS

How = Literal[
    "queued", "running", "held",
    "ended",  # the worker exited; the outcomes of its runs say how they went
    "unfit",  # the worker exited because of a problem with its node
    "memory", "time", "node", "preempted", "scancel", "lost",
    "refused",  # by sbatch
]  # fmt: skip
LATE_FILES = 90  # seconds that a shared filesystem may take to show what another node wrote
LAST_WORD = 3  # seconds that Slurm may take to log that it killed a process for lack of memory
_BY_STATE: dict[str, How] = {
    "OUT_OF_MEMORY": "memory",
    "TIMEOUT": "time",
    "DEADLINE": "time",
    "NODE_FAIL": "node",
    "BOOT_FAIL": "node",
    "PREEMPTED": "preempted",
    "CANCELLED": "scancel",
}
# The first pattern found in the log decides. A task that was requeued and is now gone must have been cancelled.
_BY_WORDS: dict[str, How] = {
    r"[Ee]xceeded (job |step )?memory limit|oom[-_]kill": "memory",
    r"DUE TO TIME LIMIT": "time",
    r"DUE TO NODE FAILURE": "node",
    r"DUE TO PREEMPTION|htsweep preempted": "preempted",
    r"CANCELLED AT": "scancel",
}


class Log(NamedTuple):
    """What a task's log says. Every field but `starts` describes the last start."""

    starts: int = 0
    since: float = 0
    machine: str = ""
    ended: int | None = None  # the worker's exit status, if the task has finished
    until: float = 0  # the time at which it finished
    stopped: int | None = None  # the worker's exit status, if the task was stopped and may start again
    cause: How | None = None  # why the task was stopped, according to Slurm's messages
    requeued: bool = False
    time_is_up: bool = False


class Task(NamedTuple):
    """The state of one task of an array."""

    how: How
    starts: int = 0
    since: float = 0
    machine: str = ""
    status: Optional[int] = None  # the worker's exit status
    time_is_up: bool = False
    detail: str = ""

    @property
    def is_live(self) -> bool:
        return self.how in LIVE


def read_log(text: str) -> Log:
    _, *starts = re.split(r"^htsweep began ", text, flags=re.M)
    if not (starts and (began := re.match(r"(\d+) (\S*)\n", last := starts[-1]))):
        return Log()
    log = Log(
        starts=len(starts),
        since=float(began[1]),
        machine=began[2],
        cause=next((how for pattern, how in _BY_WORDS.items() if re.search(pattern, last)), None),
        requeued="DUE TO JOB REQUEUE" in last,
        time_is_up="htsweep time is up" in last,
    )
    if end := re.search(r"^htsweep ended (\d+) (\d+)\n", last, re.M):
        return log._replace(ended=int(end[1]), until=float(end[2]))
    stop = re.search(r"^htsweep stopped (\d+)\n", last, re.M)
    return log._replace(stopped=int(stop[1])) if stop else log


def _task(how: How, log: Log, detail: str = "") -> Task:
    status = log.stopped if log.ended is None else log.ended
    return Task(how, log.starts, log.since, log.machine, status=status, time_is_up=log.time_is_up, detail=detail)


def ended(log: Log, row: Row | None, is_packed: bool, files_show: Callable[[], bool]) -> Task:
    """Return the state of a task whose log records its end.

    The task counts as running for a short time if its files, or Slurm's report of a kill, may still appear.
    """
    if log.ended == EXIT_OUT_OF_MEMORY:
        return _task("memory", log)
    # If the worker did not notice a kill, a packed job has continued, and its runs must not be repeated.
    may_be_killed, age = log.ended and not is_packed, abs(time.time() - log.until)
    if may_be_killed and (log.cause == "memory" or (row and row.state == "OUT_OF_MEMORY")):
        return _task("memory", log)
    if log.ended in MACHINE_FAULTS:
        return _task("unfit", log)
    if may_be_killed and log.ended != EXIT_GIVE_UP and age < LAST_WORD:
        return _task("running", log)
    has_files = log.ended != EXIT_GIVE_UP  # with that status, the worker may never have started
    return _task("running" if has_files and age < LATE_FILES and not files_show() else "ended", log)


def by_log(log: Log) -> Task:
    """Return the state of an unfinished task from its log alone. Usually only the queue can show that it is gone."""
    if log.stopped is not None and log.cause == "scancel" and not log.requeued:
        return _task("scancel", log)
    return _task("running" if log.starts and log.stopped is None else "queued", log)


def in_the_queue(log: Log, row: Row) -> Task:
    """Return the state of a task that the queue lists as active."""
    if row.state == "PENDING" and "held" not in row.reason.lower():
        return _task("queued", log, row.reason)
    if row.state == "PENDING" or row.state in ("REQUEUE_HOLD", "SPECIAL_EXIT", "RESV_DEL_HOLD"):
        held_by_htsweep = row.reason == "JobHeldUser" and row.comment.endswith(HELD_FOR_ROOM)
        return _task("held", log, HELD_FOR_ROOM if held_by_htsweep else f"held by Slurm: {row.reason}")
    return _task("running" if log.stopped is None else "queued", log)


def gone(log: Log, row: Row | None, state: str) -> Task:
    """Return the state of a task that left the queue without logging its end. `state` is Slurm's, if still known."""
    exited = row and (row.state == "COMPLETED" or row.reason == "NonZeroExitCode") and log.stopped is None
    if row and exited and row.end.isdigit() and time.time() - int(row.end) < LATE_FILES:
        return _task("running", log)
    if log.cause == "memory":
        return _task("memory", log)
    if not state and log.cause in ("preempted", "node"):  # it may have been requeued, and then cancelled
        return _task("lost", log, "it had been preempted" if log.cause == "preempted" else "its node had failed")
    if how := _BY_STATE.get(state) or log.cause:
        return _task(how, log)
    if log.stopped == EXIT_LATER:
        return _task("time" if log.time_is_up else "preempted", log)
    if not (log.starts or state):
        return _task("scancel", log)
    return _task("lost", log, f"{state} ({row.reason})" if row else state)
