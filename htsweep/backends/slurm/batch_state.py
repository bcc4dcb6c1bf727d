"""Polling a batch: the task states of each array, put together into the state of each job.

Only the logs of unfinished tasks are read.
"""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cached_property

from htsweep.backends import job_files
from htsweep.backends.base import BatchState, JobState
from htsweep.backends.slurm import controller_job, pending_reasons, retry_policy, task_state
from htsweep.backends.slurm.commands import QueueRow, Slurm
from htsweep.backends.slurm.job_arrays import JobArray
from htsweep.backends.slurm.retry_policy import TaskAttempt
from htsweep.backends.slurm.sbatch_plan import ArrayRequest
from htsweep.backends.slurm.task_state import ArrayTaskState, TaskLog
from htsweep.model import units
from htsweep.model.values import ACTIVE_STATES, Run
from htsweep.store import lease, progress_reports
from htsweep.store.batch import Batch
from htsweep.worker import EXIT_GIVE_UP, logs
from htsweep.worker.outbox import log_name, outcome_name, tarball_name

QUEUED, NEW = JobState("queued"), JobState("new")
_PENDING, _SUCCESS = ArrayTaskState("queued"), ("ended", 0)
# A job with --time-min and a --time above its partition's limit shows these until Slurm lowers its time.
_TIME_MIN_REASONS = ("PartitionConfig", "PartitionTimeLimit")


class QueueSnapshot:
    """One query of a cluster's queue, for all batches. sacct is called at most once, and only for a missing task."""

    def __init__(self, slurm: Slurm, ids: Collection[str]) -> None:
        self._slurm, self._ids = slurm, ids
        self.queue = slurm.query_queue()

    @cached_property
    def accounting(self) -> dict[str, str]:
        return self._slurm.query_accounting(self._ids) if self._ids else {}


class ArrayMonitor:
    """The task states of one array, kept between the polls of one command."""

    def __init__(self, array: JobArray) -> None:
        self.array, self.id = array, ""
        self.tasks: dict[int, ArrayTaskState] = {}  # by index; a task that is not here is queued
        self.unrecorded: set[int] = set()  # finished tasks whose states are not saved yet
        self.is_being_submitted = self.is_void = False
        self._logs: dict[int, TaskLog] = {}
        self._rows: dict[int, QueueRow] = {}  # at the last query

    def read_records(self) -> None:
        if not self.id:
            is_leased = lease.is_held(self.array.folder)  # first: the receipt is written before the lease ends
            self.id = self.array.read_job_id()
            self.is_being_submitted = is_leased and not self.id
        self.is_void = self.array.is_void()
        if not self.is_finished:
            recorded = self.array.read_finished()
            self.tasks |= recorded
            self.unrecorded -= recorded.keys()

    @property
    def is_finished(self) -> bool:
        return self.is_void or sum(not task.is_active for task in self.tasks.values()) == len(self.array.jobs)

    @property
    def is_unconfirmed(self) -> bool:
        """Whether it is unknown if Slurm has the array, because its submission was killed or got no answer."""
        return not (self.id or self.is_being_submitted or self.is_finished)

    def is_missing_from(self, queue: list[QueueRow]) -> bool:
        return not (self.is_finished or self.is_being_submitted or self.array.select_rows(queue, self.id))

    def update(self, snapshot: QueueSnapshot | None) -> None:
        """Update the task states from their logs, and from a snapshot of the queue if one was just taken."""
        if self.is_finished:
            return
        changed = self._read_logs()
        rows = self._select_rows(snapshot) if snapshot else []
        by_index = self._rows if snapshot else {}
        for index in filter(self._is_active, range(len(self.array.jobs))):
            log, row = self._logs.get(index, TaskLog()), by_index.get(index)
            if log.exit_status is not None:
                self._set_state(index, self._finished_task_state(index, log, row))
            elif row and row.is_active:
                self._set_state(index, task_state.from_queue(log, row))
            elif snapshot and not self.is_being_submitted and (self.id or rows or self._logs):
                state = row.state if row else snapshot.accounting.get(f"{self.id}_{index}", "")
                self._set_state(index, task_state.from_vanished_task(log, row, state))
            elif index in changed:
                self._set_state(index, task_state.from_unfinished_log(log))
        if snapshot and self.is_unconfirmed:
            self.id = rows[0].id if rows else ""
            self.is_void = not (rows or self._logs)

    def _select_rows(self, snapshot: QueueSnapshot) -> list[QueueRow]:
        rows = self.array.select_rows(snapshot.queue, self.id)
        self._rows = {int(row.task): row for row in rows if row.task.isdigit()}
        return rows

    def queued_tasks(self) -> dict[int, str]:
        indices = sorted(index for index, row in self._rows.items() if row.is_active and self._is_active(index))
        return {self.array.jobs[index]: f"{self.id}_{index}" for index in indices}

    def _is_active(self, index: int) -> bool:
        return index not in self.tasks or self.tasks[index].is_active

    def _read_logs(self) -> set[int]:
        """Read the logs of unfinished tasks, and return the indices of those that changed."""
        changed, folder = set(), self.array.folder
        with suppress(FileNotFoundError):  # sbatch has since refused the array, and its folder was deleted
            indices = (int(name.removesuffix(".log")) for name in os.listdir(folder) if name.endswith(".log"))
            for index in filter(self._is_active, indices):
                log = task_state.parse_log((folder / f"{index}.log").read_text("utf-8", "replace"))
                if log != self._logs.get(index):
                    self._logs[index] = log
                    changed.add(index)
        return changed

    def _finished_task_state(self, index: int, log: TaskLog, row: QueueRow | None) -> ArrayTaskState:
        batch = self.array.batch
        runs = batch.jobs[self.array.jobs[index]]
        last = runs[-1].number
        names = [outcome_name(batch.number, last), *([] if log.exit_status else [tarball_name(last)])]

        def files_are_visible() -> bool:
            return all((batch.results / name).exists() for name in names) or last in batch.cancelled_runs()

        return task_state.from_finished_log(log, row, is_packed=len(runs) > 1, files_are_visible=files_are_visible)

    def _set_state(self, index: int, task: ArrayTaskState) -> None:
        self.tasks[index] = task
        if not task.is_active:
            self.unrecorded.add(index)

    def save(self) -> None:
        """Save the array's id and its tasks' final states, which Slurm will forget."""
        if self.is_void:
            self.array.mark_void()
        elif self.id and not self.array.read_job_id():
            self.array.mark_received(self.id)
        if self.unrecorded:
            self.array.write_finished({index: task for index, task in self.tasks.items() if not task.is_active})
            self.unrecorded = set()


class BatchMonitor:
    """The state of a batch that has jobs, kept between the polls of one command."""

    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self.arrays: list[ArrayMonitor] = []
        self.pending: dict[int, ArrayRequest] = {}  # the jobs that need to be submitted
        self.is_being_submitted = False
        self.controller_rows: list[QueueRow] = []
        self.has_queried = False

    def read_records(self) -> None:
        """Read the arrays' records. Call this before querying Slurm, so that a newer array is not taken for lost."""
        self.is_being_submitted = lease.is_held(self.batch.folder)
        known = {monitor.array.tag: monitor for monitor in self.arrays}
        self.arrays = [known.get(array.tag) or ArrayMonitor(array) for array in JobArray.read_all(self.batch)]
        for monitor in self.arrays:
            monitor.read_records()

    @property
    def next_number(self) -> int:
        return self.arrays[-1].array.number + 1 if self.arrays else 0

    @property
    def active_ids(self) -> list[str]:
        return [monitor.id for monitor in self.arrays if monitor.id and not monitor.is_finished]

    @property
    def is_unconfirmed(self) -> bool:
        return any(monitor.is_unconfirmed for monitor in self.arrays)

    def is_missing_from(self, queue: list[QueueRow]) -> bool:
        return any(monitor.is_missing_from(queue) for monitor in self.arrays)

    def update(self, snapshot: QueueSnapshot | None) -> BatchState:
        """Return the batch's state, and work out which jobs need to be submitted."""
        self._find_controller(snapshot)
        attempts = self._update_attempts(snapshot)
        if not (attempts or self.batch.read_receipt()):
            return BatchState(NEW)
        self.pending, cancelled = {}, self.batch.cancelled_runs()
        states = {job: self._update_job(job, attempts.get(job, []), cancelled) for job in range(len(self.batch.jobs))}
        state = BatchState(QUEUED, {job: job_state for job, job_state in states.items() if job_state != QUEUED})
        must_wait = any(monitor.is_unconfirmed or monitor.is_being_submitted for monitor in self.arrays)
        state.needs_submit = bool(self.pending) and not must_wait
        if state.is_active(self.batch):
            state.notes = list(self._notes(pending_count=len(self.pending.keys() - attempts.keys())))
        return state

    @property
    def has_controller(self) -> bool:
        return any(row.is_active for row in self.controller_rows)

    def _find_controller(self, snapshot: QueueSnapshot | None) -> None:
        if snapshot:
            self.controller_rows = controller_job.select_rows(self.batch, snapshot.queue)
            self.has_queried = not self.is_being_submitted

    def _update_attempts(self, snapshot: QueueSnapshot | None) -> dict[int, list[TaskAttempt]]:
        attempts: dict[int, list[TaskAttempt]] = {}
        for monitor in self.arrays:
            monitor.update(snapshot)
            for index, job in enumerate(() if monitor.is_void else monitor.array.jobs):
                task = monitor.tasks.get(index, _PENDING)
                attempts.setdefault(job, []).append(TaskAttempt(monitor.array.request, task))
        return attempts

    def _update_job(self, job: int, attempts: list[TaskAttempt], cancelled: set[int]) -> JobState:
        """Return a job's state, and add the job to `pending` if it needs to be submitted."""
        policy, runs = self.batch.settings.recovery, self.batch.jobs[job]
        request = retry_policy.retry_request(attempts, policy) if attempts else ArrayRequest.for_job(self.batch, job)
        if request and not all(run.number in cancelled for run in runs):
            self.pending[job] = request
            return QUEUED._replace(starts=retry_policy.count_starts(attempts))
        if not attempts:
            return JobState("cancelled")
        state = retry_policy.job_state(attempts, policy)
        if state.failure in ("out_of_memory", "timeout") and len(runs) > 1:
            return state._replace(culprit=self._current_run(job).number)
        if state.exit_code == EXIT_GIVE_UP and attempts[-1].task.time_is_up and len(runs) == 1:
            return state._replace(failure="timeout", detail="ended shortly before Slurm's time limit")
        return state

    def _current_run(self, job: int) -> Run:
        """Return the run that a job was running last."""
        runs = self.batch.jobs[job]
        return runs[min(len(progress_reports.read_ended_runs(self.batch, job) or ()), len(runs) - 1)]

    def _notes(self, pending_count: int) -> Iterator[str]:
        name = f"batch {self.batch.number}"
        reasons = Counter(task.detail for task in self._all_tasks() if task.how == "queued")
        for reason, count in reasons.items():
            if explanation := pending_reasons.explain(reason):
                cause, next_step = explanation
                problem = f"{units.plural(count, 'job')} of {name} cannot start{'' if next_step else ' yet'}: {cause}"
                yield "; ".join(filter(None, [problem, next_step]))
        if pending_count and not self.is_being_submitted:
            jobs = f"{units.plural(pending_count, 'job')} of {name}"
            is_alone = self.has_queried and not (
                self.has_controller or controller_job.is_served_by_a_search(self.batch)
            )
            by_whom = " by a later `htsweep status`," if is_alone else ""
            yield f"{jobs} will be submitted{by_whom} once Slurm accepts more"
        for reason in {row.reason for row in self.controller_rows if row.state == "PENDING"} - {
            *reasons,
            *_TIME_MIN_REASONS,
        }:
            if (pending_reasons.explain(reason) or ("", ""))[1]:
                problem = f"the controller job of {name} cannot start: {reason}"
                yield f"{problem}, so `htsweep status` does its work; see `slurm.wake_options`"

    def _all_tasks(self) -> Iterator[ArrayTaskState]:
        for monitor in self.arrays:
            yield from (
                monitor.tasks.get(index, _PENDING) for index in range(0 if monitor.is_void else len(monitor.array.jobs))
            )

    def queued_tasks(self) -> dict[str, dict[int, str]]:
        """Return the unfinished tasks that the last query found: their ids by job, for the id of each array."""
        found = {monitor.id: monitor.queued_tasks() for monitor in self.arrays}
        return {array: tasks for array, tasks in found.items() if tasks}

    @property
    def has_unsettled_tasks(self) -> bool:
        """Whether an array is not in the queue, but it is not known yet how its tasks ended or if Slurm has it."""
        return any(not (monitor.is_finished or monitor.queued_tasks()) for monitor in self.arrays)

    def count_failed_tasks(self) -> int:
        return sum(not task.is_active and (task.how, task.status) != _SUCCESS for task in self._all_tasks())

    def has_successful_task(self) -> bool:
        return any((task.how, task.status) == _SUCCESS for task in self._all_tasks())

    def save(self, state: BatchState) -> None:
        """Save the final states of tasks, and tidy the logs of jobs that were killed."""
        for monitor in self.arrays:
            for index in monitor.unrecorded:
                job, task = monitor.array.jobs[index], monitor.tasks[index]
                if task.starts and task.status is None and state.job_state(job).state not in ACTIVE_STATES:
                    self._tidy_logs(self._current_run(job))
            monitor.save()

    def _tidy_logs(self, run: Run) -> None:
        """Redact and truncate a run's logs, as its worker would have done if it had not been killed."""
        batch = self.batch
        for path in batch.results.glob(log_name(run.number, "*")):
            with suppress(OSError):
                logs.clean_log(str(path), batch.payload.read_secrets() or (), job_files.max_log_bytes(batch))


class WaitingBatchMonitor(BatchMonitor):
    """The state of a waiting batch, which is reported for all its runs.

    It waits with or without a controller job, until htsweep ends it or someone cancels that job.
    """

    _record: controller_job.ControllerRecord | None = None
    _has_ended = False

    def read_records(self) -> None:
        super().read_records()
        self._record = controller_job.read_record(self.batch)

    @property
    def is_unconfirmed(self) -> bool:
        return not (self.is_being_submitted or self.has_controller or self.batch.read_receipt())

    def is_missing_from(self, queue: list[QueueRow]) -> bool:
        return not (
            self.is_being_submitted or any(row.is_active for row in controller_job.select_rows(self.batch, queue))
        )

    def update(self, snapshot: QueueSnapshot | None) -> BatchState:
        self._find_controller(snapshot)
        record = self._record
        if snapshot and not (self.is_being_submitted or self.has_controller):
            if not (record or self.batch.read_receipt()):
                return BatchState(NEW)
            self._has_ended = not record or controller_job.was_cancelled(self.batch, record, self.controller_rows)
        if self._has_ended:
            return BatchState(JobState("failed", "infrastructure", "its controller job was removed from the queue"))
        waiting = JobState("queued", detail="waiting for the run whose files it needs")
        return BatchState(waiting, notes=list(self._notes(0)))
