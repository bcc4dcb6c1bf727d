"""One array of a batch, under arrays/N/. As with batches, the intent is recorded before Slurm hears of it."""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from htsweep.backends.slurm import tasks, tools
from htsweep.backends.slurm.tasks import Log, Task
from htsweep.backends.slurm.terms import Request, queue_name
from htsweep.backends.slurm.tools import Row
from htsweep.files import made_once, write_text
from htsweep.store import owner, records
from htsweep.store.batch import Batch, Receipt

JOBS = "jobs.txt"  # each task's job, for task.sh. Without it, the array counts for nothing.


@dataclass
class Intent:
    tag: str  # its comment, by which the queue knows it
    jobs: list[int]  # tasks are numbered from 0, since Slurm limits the index
    request: Request


@dataclass
class Endings:
    tasks: dict[int, Task]


class Array:
    def __init__(self, batch: Batch, number: int, intent: Intent) -> None:
        self.batch, self.number, self.intent = batch, number, intent
        self.folder = batch.folder / "arrays" / str(number)
        self.id = ""
        self.tasks: dict[int, Task] = {}  # by index; all others are queued
        self.unrecorded: set[int] = set()  # of those that have ended
        self.is_being_sent = self.is_void = False
        self._logs: dict[int, Log] = {}

    @classmethod
    def claim(cls, batch: Batch, number: int, jobs: list[int], request: Request) -> Array | None:
        """Of two commands that want the same number, only one gets it."""
        array = cls(batch, number, Intent(f"htsweep-{os.urandom(8).hex()}", jobs, request))

        def fill(draft: Path) -> None:
            records.write(draft / "array.json", array.intent)
            write_text(draft / JOBS, "".join(f"{job}\n" for job in jobs))
            owner.claim(draft)

        return array if made_once(array.folder, fill) else None

    @classmethod
    def every(cls, batch: Batch, known: Mapping[str, Array]) -> list[Array]:
        """As the records have them now. Those that are `known`, by their tags, keep what they have seen."""
        found = []
        for folder in batch.folder.glob("arrays/[0-9]*"):
            if intent := records.read(folder / "array.json", Intent):
                found.append(known.get(intent.tag) or cls(batch, int(folder.name), intent))
                found[-1]._catch_up()
        return sorted(found, key=lambda array: array.number)

    def _catch_up(self) -> None:
        if not self.id:
            self.is_being_sent = owner.alive(self.folder)  # first, since the receipt comes before the owner goes
            self.id = (records.read(self.folder / "receipt.json", Receipt) or Receipt()).job or ""
        self.is_void = not (self.folder / JOBS).exists()
        if not self.is_over and (recorded := records.read_if_whole(self.folder / "ended.json", Endings)):
            self.tasks |= recorded.tasks
            self.unrecorded -= recorded.tasks.keys()

    @property
    def is_over(self) -> bool:
        ended = sum(not task.is_live for task in self.tasks.values())
        return self.is_void or ended == len(self.intent.jobs)

    @property
    def is_in_doubt(self) -> bool:
        """Whoever sent it was killed, or had no answer."""
        return not (self.id or self.is_being_sent or self.is_over)

    def owns(self, row: Row) -> bool:
        """A site may put its own comment on jobs, and ids come round again."""
        return row.comment == self.intent.tag or (row.id == self.id and row.name == queue_name(self.batch))

    def look(self, queue: list[Row] | None) -> None:
        """Read the logs. `queue` is what Slurm said just before, if it was asked."""
        if self.is_over:
            return
        changed = self._read_logs()
        for index in changed:
            self._note(index, tasks.by_log(self._logs[index], len(self.batch.jobs[self.intent.jobs[index]]) > 1))
        if queue is None or (self.is_being_sent and not self.id):
            return
        own = list(filter(self.owns, queue))
        if not (self.id or own or self._logs):
            self.is_void = True
            return
        self.id = self.id or next((row.id for row in own), "")
        self._compare({int(row.task): row for row in own if row.task.isdigit()})

    def missing_from(self, queue: list[Row]) -> bool:
        return not (self.is_over or self.is_being_sent or any(map(self.owns, queue)))

    def _is_live(self, index: int) -> bool:
        return index not in self.tasks or self.tasks[index].is_live

    def _read_logs(self) -> list[int]:
        changed = []
        with suppress(FileNotFoundError):  # sbatch has refused it since
            for index in (int(name[:-4]) for name in os.listdir(self.folder) if name.endswith(".log")):
                if self._is_live(index):
                    log = tasks.read_log((self.folder / f"{index}.log").read_text("utf-8", "replace"))
                    if log != self._logs.get(index):
                        self._logs[index] = log
                        changed.append(index)
        return changed

    def _compare(self, rows: dict[int, Row]) -> None:
        live = list(filter(self._is_live, range(len(self.intent.jobs))))
        is_forgotten = self.id and not rows.keys() >= set(live)
        accounts = tools.accounts([self.id], self.batch.settings.scheduler_timeout) if is_forgotten else {}
        for index in live:
            log, row = self._logs.get(index, Log()), rows.get(index)
            if row and row.is_live:
                self._note(index, tasks.in_the_queue(log, row))
            else:
                self._note(index, tasks.gone(log, row, row.state if row else accounts.get(f"{self.id}_{index}", "")))

    def _note(self, index: int, task: Task) -> None:
        self.tasks[index] = task
        if not task.is_live:
            self.unrecorded.add(index)

    def record(self) -> None:
        """Keep what Slurm will forget."""
        if self.is_void:
            (self.folder / JOBS).unlink(missing_ok=True)
        elif self.id and not self.is_being_sent and not (self.folder / "receipt.json").exists():
            self.mark_received(self.id)
        if self.unrecorded:
            ended = {index: task for index, task in self.tasks.items() if not task.is_live}
            records.write(self.folder / "ended.json", Endings(ended))
            self.unrecorded = set()

    def mark_received(self, id: str) -> None:
        self.id = id
        records.write(self.folder / "receipt.json", Receipt(job=id))

    def mark_refused(self, words: str) -> None:
        for index in range(len(self.intent.jobs)):
            self._note(index, Task("refused", detail=words))
        self.record()

    def withdraw(self) -> None:
        """Of one that sbatch has certainly not taken."""
        shutil.rmtree(self.folder.rename(self.folder.with_name(f".{self.intent.tag}")))
