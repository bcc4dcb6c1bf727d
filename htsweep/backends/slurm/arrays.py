"""The records of one array, under arrays/N/. As with batches, the intent is recorded before Slurm hears of it."""

from __future__ import annotations

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from htsweep.backends.base import queue_name
from htsweep.backends.slurm.tasks import Task
from htsweep.backends.slurm.terms import Request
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
        self.batch, self.number = batch, number
        self.tag, self.jobs, self.request = intent.tag, intent.jobs, intent.request
        self.folder = batch.folder / "arrays" / str(number)

    @classmethod
    def claim(cls, batch: Batch, number: int, jobs: list[int], request: Request) -> Array | None:
        """Of two commands that want the same number, only one gets it."""
        intent = Intent(f"htsweep-{os.urandom(8).hex()}", jobs, request)

        def fill(draft: Path) -> None:
            records.write(draft / "array.json", intent)
            write_text(draft / JOBS, "".join(f"{job}\n" for job in jobs))
            owner.claim(draft)

        array = cls(batch, number, intent)
        return array if made_once(array.folder, fill) else None

    @classmethod
    def every(cls, batch: Batch) -> list[Array]:
        intents = {
            int(one.name): records.read(one / "array.json", Intent) for one in batch.folder.glob("arrays/[0-9]*")
        }
        return [cls(batch, number, intent) for number, intent in sorted(intents.items()) if intent]

    def id(self) -> str:
        """Slurm's, once there is a receipt."""
        return (records.read(self.folder / "receipt.json", Receipt) or Receipt()).job or ""

    def mark_received(self, id: str) -> None:
        records.write(self.folder / "receipt.json", Receipt(job=id))

    def rows(self, queue: list[Row], id: str) -> list[Row]:
        """Its own. A site may put another comment on jobs, and ids come round again."""
        name = queue_name(self.batch)
        return [row for row in queue if row.comment.startswith(self.tag) or (row.id == id and row.name == name)]

    def is_void(self) -> bool:
        return not (self.folder / JOBS).exists()

    def mark_void(self) -> None:
        """Of one that never arrived. Should it turn up after all, its tasks do nothing."""
        (self.folder / JOBS).unlink(missing_ok=True)

    def endings(self) -> dict[int, Task]:
        return (records.read_if_whole(self.folder / "ended.json", Endings) or Endings({})).tasks

    def mark_ended(self, tasks: dict[int, Task]) -> None:
        records.write(self.folder / "ended.json", Endings(tasks))

    def withdraw(self) -> None:
        """Of one that sbatch has certainly not taken."""
        shutil.rmtree(self.folder.rename(self.folder.with_name(f".{self.tag}")))
