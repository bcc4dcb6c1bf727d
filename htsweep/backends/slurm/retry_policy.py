"""The retry policy: given a job's tasks so far, whether to submit it again and how, or else its final state."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple, cast

from htsweep.backends.base import JobState
from htsweep.backends.shared_filesystem import LOG_NOT_WRITABLE
from htsweep.backends.slurm.sbatch_plan import ArrayRequest
from htsweep.backends.slurm.task_state import ArrayTaskState
from htsweep.config.settings import RecoverySettings, growth_ceiling
from htsweep.model import units
from htsweep.model.values import Failure, State
from htsweep.worker import EXIT_RESTART

_NODE_FAILURES = ("node", "unfit")


class TaskAttempt(NamedTuple):
    """One task that was submitted for a job, and the resources that it requested."""

    request: ArrayRequest
    task: ArrayTaskState


def retry_request(attempts: Sequence[TaskAttempt], recovery: RecoverySettings) -> ArrayRequest | None:
    """Return the request with which to submit a job again, or None if it should not be.

    Slurm requeues most stopped jobs automatically. This covers the jobs that have left its queue.
    """
    request, task = attempts[-1]
    if count_starts(attempts) >= recovery.max_starts or len(attempts) > recovery.max_starts:
        return None
    if task.how == "memory":
        ceiling = math.ceil(growth_ceiling(attempts[0].request.megabytes, recovery.max_memory * 1024))
        return request._replace(megabytes=min(2 * request.megabytes, ceiling)) if request.megabytes < ceiling else None
    node_failures = sum(attempt.task.how in _NODE_FAILURES for attempt in attempts)
    if task.how in _NODE_FAILURES and node_failures <= recovery.machine_retries:
        return request._replace(avoid=tuple(filter(None, [*request.avoid, task.machine])))
    if task.how == "refused" and request.avoid:  # there may be no other node
        return request._replace(avoid=())
    if task.how == "preempted" or (task.how == "time" and task.status == EXIT_RESTART):
        return request
    return None


def job_state(attempts: Sequence[TaskAttempt], recovery: RecoverySettings) -> JobState:
    """Return the state of a job that will not be submitted again."""
    request, task = next((attempt for attempt in reversed(attempts) if attempt.task.how != "refused"), attempts[-1])
    state = JobState("failed", starts=count_starts(attempts), machine=task.machine, since=task.since)
    if task.is_active:
        return state._replace(state=cast(State, task.how), detail=task.detail if task.how == "held" else "")
    state = state._replace(exit_code=task.status, memory_gb=request.megabytes / 1024)
    if task.how in ("ended", "unfit"):
        return state._replace(state="done")
    failure, detail = _describe_failure(request, task)
    if attempts[-1].task is not task:
        detail += f"; then {attempts[-1].task.detail}"
    elif state.starts >= recovery.max_starts:
        detail += f", after the {recovery.max_starts} starts of recovery.max_starts"
    return state._replace(failure=failure, detail=detail)


def count_starts(attempts: Sequence[TaskAttempt]) -> int:
    return sum(attempt.task.starts for attempt in attempts)


def _describe_failure(request: ArrayRequest, task: ArrayTaskState) -> tuple[Failure, str]:
    if task.how == "memory":
        return "out_of_memory", f"out of memory at {units.format_size(request.megabytes / 1024)}"
    if task.how == "time":
        return "timeout", "ended at Slurm's time limit"
    if task.how == "refused":
        return "setup", task.detail
    if task.how == "node":
        return "infrastructure", "its node failed"
    if task.how == "preempted":
        return "infrastructure", "preempted or requeued"
    if task.how == "scancel":
        return "infrastructure", task.detail or "removed from the queue by someone else, as with scancel"
    if task.how == "launch":
        return "infrastructure", LOG_NOT_WRITABLE
    return "infrastructure", ": ".join(filter(None, ["it left the queue, and Slurm does not say why", task.detail]))
