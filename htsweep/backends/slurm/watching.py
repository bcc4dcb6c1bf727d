"""Polling the tasks of one array. Only the logs of unfinished tasks are read."""

from __future__ import annotations

import os
from collections.abc import Collection
from contextlib import suppress
from functools import cached_property

from htsweep.backends.slurm import tasks, tools
from htsweep.backends.slurm.arrays import Array
from htsweep.backends.slurm.tasks import Log, Task
from htsweep.backends.slurm.tools import Row
from htsweep.store import owner
from htsweep.worker.outbox import outcome_name, tarball_name


class Answer:
    """One query of Slurm's queue, shared by all batches. sacct is called at most once, and only for a missing task."""

    def __init__(self, ids: Collection[str], timeout: float) -> None:
        self._ids, self._patience = ids, timeout
        self.queue = tools.queue(timeout)

    @cached_property
    def accounts(self) -> dict[str, str]:
        return tools.accounts(self._ids, self._patience) if self._ids else {}


class Watch:
    """The task states of one array, kept between the polls of one command."""

    def __init__(self, array: Array) -> None:
        self.array, self.id = array, ""
        self.tasks: dict[int, Task] = {}  # by index; a task that is not here is queued
        self.unrecorded: set[int] = set()  # finished tasks whose states are not saved yet
        self.is_being_sent = self.is_void = False
        self._logs: dict[int, Log] = {}

    def read_records(self) -> None:
        if not self.id:
            # check first: the receipt is written before the lease is released
            is_owned = owner.alive(self.array.folder)
            self.id = self.array.id()
            self.is_being_sent = is_owned and not self.id
        self.is_void = self.array.is_void()
        if not self.is_over:
            recorded = self.array.endings()
            self.tasks |= recorded
            self.unrecorded -= recorded.keys()

    @property
    def is_over(self) -> bool:
        return self.is_void or sum(not task.is_live for task in self.tasks.values()) == len(self.array.jobs)

    @property
    def is_in_doubt(self) -> bool:
        """Whether it is unknown if Slurm has the array, because its submission was killed or got no answer."""
        return not (self.id or self.is_being_sent or self.is_over)

    def is_missing_from(self, queue: list[Row]) -> bool:
        return not (self.is_over or self.is_being_sent or self.array.rows(queue, self.id))

    def look(self, snapshot: Answer | None) -> None:
        """Update the task states from their logs, and from a snapshot of the queue if one was just taken."""
        if self.is_over:
            return
        changed = self._read_logs()
        rows = self.array.rows(snapshot.queue, self.id) if snapshot else []
        by_index = {int(row.task): row for row in rows if row.task.isdigit()}
        for index in filter(self._is_live, range(len(self.array.jobs))):
            log, row = self._logs.get(index, Log()), by_index.get(index)
            if log.ended is not None:
                self._note(index, self._after_its_end(index, log, row))
            elif row and row.is_live:
                self._note(index, tasks.in_the_queue(log, row))
            elif snapshot and not self.is_being_sent and (self.id or rows or self._logs):
                state = row.state if row else snapshot.accounts.get(f"{self.id}_{index}", "")
                self._note(index, tasks.gone(log, row, state))
            elif index in changed:
                self._note(index, tasks.by_log(log))
        if snapshot and self.is_in_doubt:
            self.id = rows[0].id if rows else ""
            self.is_void = not (rows or self._logs)

    def _is_live(self, index: int) -> bool:
        return index not in self.tasks or self.tasks[index].is_live

    def _read_logs(self) -> set[int]:
        """Read the logs of unfinished tasks, and return the indices of those that changed."""
        changed, folder = set(), self.array.folder
        with suppress(FileNotFoundError):  # sbatch has since refused the array, and its folder was deleted
            indices = (int(name.removesuffix(".log")) for name in os.listdir(folder) if name.endswith(".log"))
            for index in filter(self._is_live, indices):
                log = tasks.read_log((folder / f"{index}.log").read_text("utf-8", "replace"))
                if log != self._logs.get(index):
                    self._logs[index] = log
                    changed.add(index)
        return changed

    def _after_its_end(self, index: int, log: Log, row: Row | None) -> Task:
        batch = self.array.batch
        runs = batch.jobs[self.array.jobs[index]]
        names = [outcome_name(batch.number, runs[-1].number), *([] if log.ended else [tarball_name(runs[-1].number)])]

        def files_show() -> bool:
            return all((batch.results / name).exists() for name in names) or runs[-1].number in batch.cancelled()

        return tasks.ended(log, row, is_packed=len(runs) > 1, files_show=files_show)

    def _note(self, index: int, task: Task) -> None:
        self.tasks[index] = task
        if not task.is_live:
            self.unrecorded.add(index)

    def record(self) -> None:
        """Save the array's id and its tasks' final states, which Slurm will forget."""
        if self.is_void:
            self.array.mark_void()
        elif self.id and not self.array.id():
            self.array.mark_received(self.id)
        if self.unrecorded:
            self.array.mark_ended({index: task for index, task in self.tasks.items() if not task.is_live})
            self.unrecorded = set()
