"""The records of one job array, under arrays/N/. As for a batch, the intent is recorded before Slurm is called."""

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

JOBS = "jobs.txt"  # the job of each task, read by task.sh; an array without this file is void


@dataclass
class Intent:
    """The record array.json, written before the array is submitted."""

    tag: str  # the job comment that identifies the array in the queue
    jobs: list[int]  # the job of each task; tasks are numbered from 0 because Slurm limits the index
    request: Request


@dataclass
class Endings:
    """The record ended.json: the final state of each finished task, by index."""

    tasks: dict[int, Task]


class Array:
    """One job array of a batch, and its folder of records."""

    def __init__(self, batch: Batch, number: int, intent: Intent) -> None:
        self.batch, self.number = batch, number
        self.tag, self.jobs, self.request = intent.tag, intent.jobs, intent.request
        self.folder = batch.folder / "arrays" / str(number)

    @classmethod
    def claim(cls, batch: Batch, number: int, jobs: list[int], request: Request) -> Array | None:
        """Create the array's folder, or return None if another command has taken this number."""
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
            int(folder.name): records.read(folder / "array.json", Intent)
            for folder in batch.folder.glob("arrays/[0-9]*")
        }
        return [cls(batch, number, intent) for number, intent in sorted(intents.items()) if intent]

    def id(self) -> str:
        """Return Slurm's job id from the receipt, or "" if there is no receipt yet."""
        return (records.read(self.folder / "receipt.json", Receipt) or Receipt()).job or ""

    def mark_received(self, job_id: str) -> None:
        records.write(self.folder / "receipt.json", Receipt(job=job_id))

    def rows(self, queue: list[Row], job_id: str) -> list[Row]:
        """Return this array's rows. Both tests are needed: a site may replace job comments, and Slurm reuses ids."""
        name = queue_name(self.batch)
        return [row for row in queue if row.comment.startswith(self.tag) or (row.id == job_id and row.name == name)]

    def is_void(self) -> bool:
        return not (self.folder / JOBS).exists()

    def mark_void(self) -> None:
        """Record that Slurm never received the array. If it appears after all, its tasks do nothing."""
        (self.folder / JOBS).unlink(missing_ok=True)

    def endings(self) -> dict[int, Task]:
        return (records.read_if_whole(self.folder / "ended.json", Endings) or Endings({})).tasks

    def mark_ended(self, tasks: dict[int, Task]) -> None:
        records.write(self.folder / "ended.json", Endings(tasks))

    def withdraw(self) -> None:
        """Delete the records of an array that sbatch certainly did not accept."""
        shutil.rmtree(self.folder.rename(self.folder.with_name(f".{self.tag}")))
