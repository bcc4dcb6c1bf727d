"""The records of one job array, under arrays/N/. As for a batch, the intent is recorded before Slurm is called."""

from __future__ import annotations

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from htsweep.backends.base import scheduler_job_name
from htsweep.backends.slurm.tasks import TaskState
from htsweep.backends.slurm.terms import ArrayRequest
from htsweep.backends.slurm.tools import QueueRow
from htsweep.files import create_folder_once, write_text
from htsweep.store import owner, records
from htsweep.store.batch import Batch, Receipt

JOBS_FILE = "jobs.txt"  # the job of each task, read by task.sh; an array without this file is void


@dataclass
class ArrayIntent:
    """The record array.json, written before the array is submitted."""

    tag: str  # the job comment that identifies the array in the queue
    jobs: list[int]  # the job of each task; tasks are numbered from 0 because Slurm limits the index
    request: ArrayRequest


@dataclass
class FinishedTasks:
    """The record ended.json: the final state of each finished task, by index."""

    tasks: dict[int, TaskState]


class JobArray:
    """One job array of a batch, and its folder of records."""

    def __init__(self, batch: Batch, number: int, intent: ArrayIntent) -> None:
        self.batch, self.number = batch, number
        self.tag, self.jobs, self.request = intent.tag, intent.jobs, intent.request
        self.folder = batch.folder / "arrays" / str(number)

    @classmethod
    def claim(cls, batch: Batch, number: int, jobs: list[int], request: ArrayRequest) -> JobArray | None:
        """Create the array's folder, or return None if another command has taken this number."""
        intent = ArrayIntent(f"htsweep-{os.urandom(8).hex()}", jobs, request)

        def fill(draft: Path) -> None:
            records.write(draft / "array.json", intent)
            write_text(draft / JOBS_FILE, "".join(f"{job}\n" for job in jobs))
            owner.acquire(draft)

        array = cls(batch, number, intent)
        return array if create_folder_once(array.folder, fill) else None

    @classmethod
    def read_all(cls, batch: Batch) -> list[JobArray]:
        intents = {
            int(folder.name): records.read(folder / "array.json", ArrayIntent)
            for folder in batch.folder.glob("arrays/[0-9]*")
        }
        return [cls(batch, number, intent) for number, intent in sorted(intents.items()) if intent]

    def read_job_id(self) -> str:
        """Return Slurm's job id from the receipt, or "" if there is no receipt yet."""
        return (records.read(self.folder / "receipt.json", Receipt) or Receipt()).job or ""

    def mark_received(self, job_id: str) -> None:
        records.write(self.folder / "receipt.json", Receipt(job=job_id))

    def select_rows(self, queue: list[QueueRow], job_id: str) -> list[QueueRow]:
        """Return this array's rows. Both tests are needed: a site may replace job comments, and Slurm reuses ids."""
        name = scheduler_job_name(self.batch)
        return [row for row in queue if row.comment.startswith(self.tag) or (row.id == job_id and row.name == name)]

    def is_void(self) -> bool:
        return not (self.folder / JOBS_FILE).exists()

    def mark_void(self) -> None:
        """Record that Slurm never received the array. If it appears after all, its tasks do nothing."""
        (self.folder / JOBS_FILE).unlink(missing_ok=True)

    def read_finished(self) -> dict[int, TaskState]:
        return (records.read_if_valid(self.folder / "ended.json", FinishedTasks) or FinishedTasks({})).tasks

    def write_finished(self, tasks: dict[int, TaskState]) -> None:
        records.write(self.folder / "ended.json", FinishedTasks(tasks))

    def delete(self) -> None:
        """Delete the records of an array that sbatch certainly did not accept."""
        shutil.rmtree(self.folder.rename(self.folder.with_name(f".{self.tag}")))
