"""What follows from a job's tasks so far: that it is sent again, and with what; or how it has ended."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple, cast

from htsweep import units
from htsweep.backends.base import Observation
from htsweep.backends.slurm.tasks import Task
from htsweep.backends.slurm.terms import Request
from htsweep.config.settings import Recovery, growth_ceiling
from htsweep.values import Failure, State
from htsweep.worker import EXIT_LATER

_NODE_FAULTS = ("node", "unfit")


class Try(NamedTuple):
    request: Request
    task: Task


def again(tries: Sequence[Try], recovery: Recovery) -> Request | None:
    """Slurm requeues most stopped jobs by itself. These are the ones that have left its queue."""
    request, task = tries[-1]
    if starts(tries) >= recovery.max_starts or len(tries) > recovery.max_starts:
        return None
    if task.how == "memory":
        ceiling = math.ceil(growth_ceiling(tries[0].request.megabytes, recovery.max_memory * 1024))
        return request._replace(megabytes=min(2 * request.megabytes, ceiling)) if request.megabytes < ceiling else None
    if task.how in _NODE_FAULTS and sum(one.task.how in _NODE_FAULTS for one in tries) <= recovery.machine_retries:
        return request._replace(avoid=tuple(filter(None, [*request.avoid, task.machine])))
    if task.how == "refused" and request.avoid:  # there may be no other node
        return request._replace(avoid=())
    if task.how == "preempted" or (task.how == "time" and task.status == EXIT_LATER):
        return request
    return None


def observation(tries: Sequence[Try], recovery: Recovery) -> Observation:
    """Of a job that is not to be sent again."""
    request, task = next((one for one in reversed(tries) if one.task.how != "refused"), tries[-1])
    seen = Observation("failed", starts=starts(tries), machine=task.machine, since=task.since)
    if task.is_live:
        return seen._replace(state=cast(State, task.how), detail=task.detail if task.how == "held" else "")
    seen = seen._replace(exit_code=task.status, memory_gb=request.megabytes / 1024)
    if task.how in ("ended", "unfit"):
        return seen._replace(state="done")
    failure, detail = _failure(request, task)
    if tries[-1].task is not task:
        detail += f"; then {tries[-1].task.detail}"
    elif seen.starts >= recovery.max_starts:
        detail += f", after the {recovery.max_starts} starts of recovery.max_starts"
    return seen._replace(failure=failure, detail=detail)


def starts(tries: Sequence[Try]) -> int:
    return sum(one.task.starts for one in tries)


def _failure(request: Request, task: Task) -> tuple[Failure, str]:
    if task.how == "memory":
        return "out_of_memory", f"out of memory at {units.show_size(request.megabytes / 1024)}"
    if task.how == "time":
        return "timeout", "ended at Slurm's time limit"
    if task.how == "refused":
        return "setup", task.detail
    if task.how == "node":
        return "infrastructure", "its node failed"
    if task.how == "preempted":
        return "infrastructure", "preempted or requeued"
    if task.how == "scancel":
        return "infrastructure", "removed from the queue by someone else, as with scancel"
    return "infrastructure", ": ".join(filter(None, ["it left the queue, and Slurm does not say why", task.detail]))
