"""Submitting, polling and cancelling batches on Slurm."""

from __future__ import annotations

import math
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress

from htsweep.backends.base import HELD_FOR_DISK_SPACE, Backend, BatchState
from htsweep.backends.capabilities import DefersSubmission, HasSchedulerIds, HoldsJobs, LogsJobStarts, OpensShell
from htsweep.backends.slurm import commands, controller_job, doctor_and_shell, sbatch_plan
from htsweep.backends.slurm.batch_state import BatchMonitor, QueueSnapshot, WaitingBatchMonitor
from htsweep.backends.slurm.commands import JobLimitReached, RequestRefused
from htsweep.backends.slurm.job_arrays import ArraySubmitter, JobArray
from htsweep.backends.slurm.sbatch_plan import ArrayRequest
from htsweep.backends.slurm.task_state import parse_log
from htsweep.model.errors import BatchPartlyRefused, CheckResult, HtsweepError, SchedulerError, SchedulerNoAnswer
from htsweep.store.batch import Batch, Receipt
from htsweep.util.console import log

MAX_TASKS_PER_CALL = 1000


class SlurmBackend(Backend, DefersSubmission, HoldsJobs, OpensShell, LogsJobStarts, HasSchedulerIds):
    shares_filesystem = has_controller_job = True
    time_limit_setting = "slurm.time"

    def __init__(self) -> None:
        self._monitors: dict[str, BatchMonitor] = {}
        self._cluster_name = ""  # the name of the local cluster, looked up on first use
        self._last_query_time = time.monotonic()
        self._last_refusal_time = -math.inf

    def _monitor(self, batch: Batch) -> BatchMonitor:
        if batch.token not in self._monitors:
            self._monitors[batch.token] = WaitingBatchMonitor(batch) if batch.waits else BatchMonitor(batch)
        return self._monitors[batch.token]

    def render(self, batch: Batch) -> dict[str, str]:
        for result in doctor_and_shell.check_inputs(batch):
            raise HtsweepError(result.text, result.fix)
        return sbatch_plan.render(batch)

    def submit(self, batch: Batch) -> Receipt:
        if batch.waits:
            return Receipt(job=controller_job.start(batch))
        controller_warning = _start_controller(batch)  # first, before the arrays use up the user's limit on queued jobs
        submitter = ArraySubmitter(batch)
        try:
            submitter.submit({job: ArrayRequest.for_job(batch, job) for job in range(len(batch.jobs))})
        except SchedulerNoAnswer:
            raise
        except SchedulerError as error:
            if not submitter.submitted_ids:
                _stop_controller(batch)
                raise
            self._last_refusal_time = time.monotonic()
            if isinstance(error, JobLimitReached):
                log.info("the site limits your jobs in the queue, so the rest will be submitted as these finish")
            else:
                log.warning(f"some jobs will be submitted later, since {error}")
        if controller_warning:
            log.warning(controller_warning)
        for refusal in submitter.refusals:
            raise BatchPartlyRefused(f"some runs are queued, and others have failed, since {refusal}", refusal.hint)
        return Receipt(job=",".join(submitter.submitted_ids))

    def is_in_this_queue(self, batch: Batch) -> bool:
        """Also accept other login nodes of the same cluster. A shared filesystem alone does not mean a shared queue."""
        return super().is_in_this_queue(batch) or not self._why_unreachable(batch)

    def _why_unreachable(self, batch: Batch) -> str:
        """Return why the batch's queue cannot be queried from this machine, or "" if it can."""
        try:
            self._cluster_name = self._cluster_name or commands.query_cluster(batch.settings.scheduler_timeout).name
        except SchedulerError as error:
            return str(error)
        cluster = sbatch_plan.read_plan(batch).cluster
        if cluster == self._cluster_name:
            return ""
        return f"batch {batch.number} is on the cluster {cluster}, whose queue was not checked"

    def poll(self, batches: Sequence[Batch], query_scheduler: bool) -> list[BatchState]:
        monitors = list(map(self._monitor, batches))
        for monitor in monitors:
            monitor.read_records()
        snapshot, query_error = None, ""
        is_due = any(time.monotonic() - self._last_query_time > batch.settings.follow_interval for batch in batches)
        if query_scheduler or is_due or any(monitor.is_unconfirmed for monitor in monitors):
            self._last_query_time = time.monotonic()
            ids = [job_id for monitor in monitors for job_id in monitor.active_ids]
            try:
                snapshot = QueueSnapshot(ids, max(batch.settings.scheduler_timeout for batch in batches))
            except SchedulerError as error:
                query_error = f"{error}; showing the states from the jobs' logs"
        return [self._batch_state(monitor, snapshot, query_error) for monitor in monitors]

    def _batch_state(self, monitor: BatchMonitor, snapshot: QueueSnapshot | None, query_error: str) -> BatchState:
        batch = monitor.batch
        if snapshot and monitor.is_missing_from(snapshot.queue):
            query_error = self._why_unreachable(batch)
        state = monitor.update(None if query_error else snapshot)
        if query_error and state.is_active(batch):
            state.notes.append(query_error)
            state.unconfirmed = monitor.is_unconfirmed
        if query_error or time.monotonic() - self._last_refusal_time < batch.settings.follow_interval:
            state.needs_submit = False
        return state

    def fetch(self, batch: Batch, state: BatchState) -> BatchState:
        """Record how tasks finished, and stop a finished batch's controller job. The outputs are already in place."""
        with suppress(OSError):  # a full disk must not make a read-only command fail
            self._monitor(batch).save(state)
        if not state.is_active(batch):
            _stop_controller(batch)
        return state

    def submit_pending(self, batch: Batch, state: BatchState) -> None:
        if problem := self._why_unreachable(batch):
            raise SchedulerError(problem)
        monitor = self._monitor(batch)
        try:
            ArraySubmitter(batch, monitor.next_number, monitor.active_ids).submit(monitor.pending)
        except SchedulerError as refusal:
            self._last_refusal_time = time.monotonic()
            if not isinstance(refusal, JobLimitReached):
                raise

    def cancel(self, batch: Batch, jobs: Collection[int], whole_batch: bool) -> Collection[int]:
        """Cancel queued tasks. A running worker stops its cancelled runs itself, with more grace than scancel gives."""
        for _, tasks in _task_ids(batch, jobs, running=False):
            _call(batch, "scancel", tasks)
        if whole_batch:
            controller_job.stop(batch)
        return range(len(batch.jobs))

    def kill_now(self, batch: Batch, jobs: Collection[int]) -> None:
        for _, tasks in _task_ids(batch, jobs, running=True):
            _call(batch, "scancel", tasks)

    def hold(self, batch: Batch, jobs: Collection[int]) -> None:
        """Hold queued tasks. Slurm stores no hold reason, so a comment marks these holds as htsweep's."""
        for array, tasks in _task_ids(batch, jobs, running=False):
            with suppress(RequestRefused):  # without the comment, the user must release the tasks
                _call(batch, "scontrol", "update", f"JobId={tasks}", f"Comment={array.tag} {HELD_FOR_DISK_SPACE}")
            _call(batch, "scontrol", "uhold", tasks)

    def release(self, batch: Batch, jobs: Collection[int]) -> None:
        for array, tasks in _task_ids(batch, jobs, running=False):
            _call(batch, "scontrol", "release", tasks)
            _call(batch, "scontrol", "update", f"JobId={tasks}", f"Comment={array.tag}")

    def job_starts(self, batch: Batch) -> Iterable[tuple[int, str, float, float]]:
        """Yield the last start of each task. A killed task ended when Slurm last wrote to its log."""
        for array in JobArray.read_all(batch):
            for path in array.folder.glob("[0-9]*.log"):
                task_log = parse_log(path.read_text("utf-8", "replace"))
                if task_log.end_time or task_log.cause:
                    end_time = task_log.end_time or path.stat().st_mtime
                    yield array.jobs[int(path.stem)], task_log.machine, task_log.since, end_time

    def scheduler_ids(self, batch: Batch) -> dict[str, list[int]]:
        names: dict[str, list[int]] = {}
        for array in JobArray.read_all(batch):
            if job_id := array.read_job_id():
                names |= {job_id: array.jobs} | {f"{job_id}_{index}": [job] for index, job in enumerate(array.jobs)}
        return names

    render_shell = render

    def open_shell(self, batch: Batch) -> None:
        doctor_and_shell.open_shell(batch)

    def check(self, batch: Batch) -> Iterable[CheckResult]:
        return doctor_and_shell.check_cluster(batch)


def _start_controller(batch: Batch) -> str:
    """Submit the controller job. If Slurm refuses it, return a warning: the batch can run without one."""
    try:
        controller_job.start(batch)
    except SchedulerNoAnswer:
        raise
    except SchedulerError as error:
        warning = "the controller job was refused, so only `status` resubmits jobs"
        return f"{warning}: {error}; slurm.wake_options may fix that"
    return ""


def _stop_controller(batch: Batch) -> None:
    with suppress(SchedulerError):  # the controller job will then exit the next time that it runs
        controller_job.stop(batch)


def _call(batch: Batch, *command: str) -> None:
    commands.call(list(command), batch.settings.scheduler_timeout)


def _task_ids(batch: Batch, jobs: Collection[int], running: bool) -> Iterator[tuple[JobArray, str]]:
    """Yield the running or the queued tasks of these jobs in chunks, as ARRAY_[1,2,3], each with its array.

    Only tasks that the queue shows as belonging to this batch are included.
    """
    timeout = batch.settings.scheduler_timeout
    queue = [row for row in commands.query_queue(timeout) if row.is_active and (row.state == "RUNNING") == running]
    for array in JobArray.read_all(batch):
        rows = array.select_rows(queue, array.read_job_id())
        rows = [row for row in rows if row.task.isdigit() and array.jobs[int(row.task)] in jobs]
        for start in range(0, len(rows), MAX_TASKS_PER_CALL):
            indices = ",".join(row.task for row in rows[start : start + MAX_TASKS_PER_CALL])
            yield array, f"{rows[0].id}_[{indices}]"
