"""The state of one task of an array, from its log and from Slurm.

Only the log lasts: the queue forgets a job minutes after it ends, and a site may have no accounting database.
"""

from __future__ import annotations

import re
import time
from collections.abc import Callable
from typing import Literal, NamedTuple, Optional

from htsweep.backends.base import HELD_FOR_DISK_SPACE
from htsweep.backends.shared_filesystem import GONE_WITHOUT_LOG
from htsweep.backends.slurm.commands import QueueRow
from htsweep.model.values import ACTIVE_STATES
from htsweep.worker import EXIT_GIVE_UP, EXIT_OUT_OF_MEMORY, EXIT_RESTART, MACHINE_ERROR_EXITS

TaskStatus = Literal[
    "queued", "running", "held",
    "ended",  # the worker exited; the outcomes of its runs say how they went
    "unfit",  # the worker exited because of a problem with its node
    "memory", "time", "node", "preempted", "scancel", "lost",
    "refused",  # by sbatch
    "launch",  # its node could not start the script
]  # fmt: skip
FILESYSTEM_DELAY = 90  # seconds that a shared filesystem may take to show what another node wrote
KILL_REPORT_DELAY = 3  # seconds that Slurm may take to log that it killed a process for lack of memory
_STATUS_BY_SLURM_STATE: dict[str, TaskStatus] = {
    "OUT_OF_MEMORY": "memory",
    "TIMEOUT": "time",
    "DEADLINE": "time",
    "NODE_FAIL": "node",
    "BOOT_FAIL": "node",
    "PREEMPTED": "preempted",
    "CANCELLED": "scancel",
}
# A node that cannot open a job's log fails the job with error 4021, whose lowest 7 bits show as signal 53.
# Slurm 22.05 gives the first of these reasons for any signal, and sacct gives none. So the log must be empty too.
_LAUNCH_FAILURE_REASONS = ("JobLaunchFailure", "RaisedSignal:53")
# The first pattern found in the log decides. A task that was requeued and is now gone must have been cancelled.
_STATUS_BY_LOG_PATTERN: dict[str, TaskStatus] = {
    r"[Ee]xceeded (job |step )?memory limit|oom[-_]kill": "memory",
    r"DUE TO TIME LIMIT": "time",
    r"DUE TO NODE FAILURE": "node",
    r"DUE TO PREEMPTION|htsweep preempted": "preempted",
    r"CANCELLED AT": "scancel",
}


class TaskLog(NamedTuple):
    """What a task's log says. Every field but `starts` describes the last start."""

    starts: int = 0
    since: float = 0
    machine: str = ""
    exit_status: int | None = None  # the worker's exit status, if the task has finished
    end_time: float = 0  # the time at which it finished
    stop_status: int | None = None  # the worker's exit status, if the task was stopped and may start again
    cause: TaskStatus | None = None  # why the task was stopped, according to Slurm's messages
    requeued: bool = False
    time_is_up: bool = False


class ArrayTaskState(NamedTuple):
    """The state of one task of an array."""

    how: TaskStatus
    starts: int = 0
    since: float = 0
    machine: str = ""
    status: Optional[int] = None  # the worker's exit status
    time_is_up: bool = False
    detail: str = ""

    @property
    def is_active(self) -> bool:
        return self.how in ACTIVE_STATES


def parse_log(text: str) -> TaskLog:
    _, *starts = re.split(r"^htsweep began ", text, flags=re.M)
    if not (starts and (began := re.match(r"(\d+) (\S*)\n", last := starts[-1]))):
        return TaskLog()
    log = TaskLog(
        starts=len(starts),
        since=float(began[1]),
        machine=began[2],
        cause=next((how for pattern, how in _STATUS_BY_LOG_PATTERN.items() if re.search(pattern, last)), None),
        requeued="DUE TO JOB REQUEUE" in last,
        time_is_up="htsweep time is up" in last,
    )
    if end := re.search(r"^htsweep ended (\d+) (\d+)\n", last, re.M):
        return log._replace(exit_status=int(end[1]), end_time=float(end[2]))
    stop = re.search(r"^htsweep stopped (\d+)\n", last, re.M)
    return log._replace(stop_status=int(stop[1])) if stop else log


def _make_state(how: TaskStatus, log: TaskLog, detail: str = "") -> ArrayTaskState:
    status = log.stop_status if log.exit_status is None else log.exit_status
    return ArrayTaskState(
        how, log.starts, log.since, log.machine, status=status, time_is_up=log.time_is_up, detail=detail
    )


def from_finished_log(
    log: TaskLog, row: QueueRow | None, is_packed: bool, files_are_visible: Callable[[], bool]
) -> ArrayTaskState:
    """Return the state of a task whose log records its end.

    The task counts as running for a short time if its files, or Slurm's report of a kill, may still appear.
    """
    if log.exit_status == EXIT_OUT_OF_MEMORY:
        return _make_state("memory", log)
    # If the worker did not notice a kill, a packed job has continued, and its runs must not be repeated.
    may_be_killed, age = log.exit_status and not is_packed, abs(time.time() - log.end_time)
    if may_be_killed and (log.cause == "memory" or (row and row.state == "OUT_OF_MEMORY")):
        return _make_state("memory", log)
    if log.exit_status in MACHINE_ERROR_EXITS:
        return _make_state("unfit", log)
    slurm_has_judged = row and not row.is_active
    if may_be_killed and log.exit_status != EXIT_GIVE_UP and age < KILL_REPORT_DELAY and not slurm_has_judged:
        return _make_state("running", log)
    has_files = log.exit_status != EXIT_GIVE_UP  # with that status, the worker may never have started
    return _make_state("running" if has_files and age < FILESYSTEM_DELAY and not files_are_visible() else "ended", log)


def from_unfinished_log(log: TaskLog) -> ArrayTaskState:
    """Return the state of an unfinished task from its log alone. Usually only the queue can show that it is gone."""
    if log.stop_status is not None and log.cause == "scancel" and not log.requeued:
        return _make_state("scancel", log)
    return _make_state("running" if log.starts and log.stop_status is None else "queued", log)


def from_queue(log: TaskLog, row: QueueRow) -> ArrayTaskState:
    """Return the state of a task that the queue lists as active."""
    if row.state == "PENDING" and "held" not in row.reason.lower():
        return _make_state("queued", log, row.reason)
    if row.state == "PENDING" or row.state in ("REQUEUE_HOLD", "SPECIAL_EXIT", "RESV_DEL_HOLD"):
        held_by_htsweep = row.reason == "JobHeldUser" and row.comment.endswith(HELD_FOR_DISK_SPACE)
        return _make_state("held", log, HELD_FOR_DISK_SPACE if held_by_htsweep else f"held by Slurm: {row.reason}")
    return _make_state("running" if log.stop_status is None else "queued", log)


def _has_failed_to_launch(log: TaskLog, row: QueueRow | None, state: str) -> bool:
    return state == "FAILED" and not log.starts and (not row or row.reason.startswith(_LAUNCH_FAILURE_REASONS))


def from_vanished_task(log: TaskLog, row: QueueRow | None, state: str) -> ArrayTaskState:
    """Return the state of a task that left the queue without logging its end. `state` is Slurm's, if still known."""
    exited = row and (row.state == "COMPLETED" or row.reason == "NonZeroExitCode") and log.stop_status is None
    if row and exited and row.end.isdigit() and time.time() - int(row.end) < FILESYSTEM_DELAY:
        return _make_state("running", log)
    if log.cause == "memory":
        return _make_state("memory", log)
    if not state and log.cause in ("preempted", "node"):  # it may have been requeued, and then cancelled
        return _make_state("lost", log, "it had been preempted" if log.cause == "preempted" else "its node had failed")
    if how := _STATUS_BY_SLURM_STATE.get(state) or log.cause:
        return _make_state(how, log)
    if log.stop_status == EXIT_RESTART:
        return _make_state("time" if log.time_is_up else "preempted", log)
    if not (log.starts or state):  # Slurm keeps no record of a task that was cancelled while it was pending
        return _make_state("scancel", log, GONE_WITHOUT_LOG)
    if _has_failed_to_launch(log, row, state):
        return _make_state("launch", log)
    return _make_state("lost", log, f"{state} ({row.reason})" if row else state)
