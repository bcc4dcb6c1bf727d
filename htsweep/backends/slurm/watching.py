"""Polling the tasks of one array. Only the logs of unfinished tasks are read."""

from __future__ import annotations

import os
from collections.abc import Collection
from contextlib import suppress
from functools import cached_property

from htsweep.backends.slurm import tasks, tools
from htsweep.backends.slurm.arrays import JobArray
from htsweep.backends.slurm.tasks import TaskLog, TaskState
from htsweep.backends.slurm.tools import QueueRow
from htsweep.store import owner
from htsweep.worker.outbox import outcome_name, tarball_name


class QueueSnapshot:
    """One query of Slurm's queue, shared by all batches. sacct is called at most once, and only for a missing task."""

    def __init__(self, ids: Collection[str], timeout: float) -> None:
        self._ids, self._timeout = ids, timeout
        self.queue = tools.query_queue(timeout)

    @cached_property
    def accounting(self) -> dict[str, str]:
        return tools.query_accounting(self._ids, self._timeout) if self._ids else {}


class ArrayMonitor:
    """The task states of one array, kept between the polls of one command."""

    def __init__(self, array: JobArray) -> None:
        self.array, self.id = array, ""
        self.tasks: dict[int, TaskState] = {}  # by index; a task that is not here is queued
        self.unrecorded: set[int] = set()  # finished tasks whose states are not saved yet
        self.is_being_submitted = self.is_void = False
        self._logs: dict[int, TaskLog] = {}

    def read_records(self) -> None:
        if not self.id:
            # check first: the receipt is written before the lease is released
            is_owned = owner.is_held(self.array.folder)
            self.id = self.array.read_job_id()
            self.is_being_submitted = is_owned and not self.id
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
        rows = self.array.select_rows(snapshot.queue, self.id) if snapshot else []
        by_index = {int(row.task): row for row in rows if row.task.isdigit()}
        for index in filter(self._is_active, range(len(self.array.jobs))):
            log, row = self._logs.get(index, TaskLog()), by_index.get(index)
            if log.exit_status is not None:
                self._set_state(index, self._finished_task_state(index, log, row))
            elif row and row.is_active:
                self._set_state(index, tasks.from_queue(log, row))
            elif snapshot and not self.is_being_submitted and (self.id or rows or self._logs):
                state = row.state if row else snapshot.accounting.get(f"{self.id}_{index}", "")
                self._set_state(index, tasks.from_vanished_task(log, row, state))
            elif index in changed:
                self._set_state(index, tasks.from_unfinished_log(log))
        if snapshot and self.is_unconfirmed:
            self.id = rows[0].id if rows else ""
            self.is_void = not (rows or self._logs)

    def _is_active(self, index: int) -> bool:
        return index not in self.tasks or self.tasks[index].is_active

    def _read_logs(self) -> set[int]:
        """Read the logs of unfinished tasks, and return the indices of those that changed."""
        changed, folder = set(), self.array.folder
        with suppress(FileNotFoundError):  # sbatch has since refused the array, and its folder was deleted
            indices = (int(name.removesuffix(".log")) for name in os.listdir(folder) if name.endswith(".log"))
            for index in filter(self._is_active, indices):
                log = tasks.parse_log((folder / f"{index}.log").read_text("utf-8", "replace"))
                if log != self._logs.get(index):
                    self._logs[index] = log
                    changed.add(index)
        return changed

    def _finished_task_state(self, index: int, log: TaskLog, row: QueueRow | None) -> TaskState:
        batch = self.array.batch
        runs = batch.jobs[self.array.jobs[index]]
        names = [
            outcome_name(batch.number, runs[-1].number),
            *([] if log.exit_status else [tarball_name(runs[-1].number)]),
        ]

        def files_are_visible() -> bool:
            return all((batch.results / name).exists() for name in names) or runs[-1].number in batch.cancelled_runs()

        return tasks.from_finished_log(log, row, is_packed=len(runs) > 1, files_are_visible=files_are_visible)

    def _set_state(self, index: int, task: TaskState) -> None:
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
