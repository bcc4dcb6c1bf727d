"""Submitting jobs as arrays: one array for each resource request, split at the cluster's limits.

Each array has records under arrays/N/. As for a batch, the intent is recorded before Slurm is called.
"""

from __future__ import annotations

import itertools
import os
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from htsweep.backends.base import scheduler_job_name
from htsweep.backends.slurm import commands, options, sbatch_plan
from htsweep.backends.slurm.commands import JobLimitReached, PolicyViolated, QueueRow, RequestRefused
from htsweep.backends.slurm.sbatch_plan import ArrayRequest, SbatchPlan
from htsweep.backends.slurm.task_state import ArrayTaskState
from htsweep.model.errors import SchedulerError, SchedulerNoAnswer
from htsweep.store import lease, records
from htsweep.store.batch import Batch, Receipt
from htsweep.util.files import create_folder_once, write_text

JOBS_FILE = "jobs.txt"  # the job of each task, read by task.sh; an array without this file is void
_ArrayPart = tuple[ArrayRequest, list[int]]  # the request and the jobs of a future array


@dataclass
class ArrayIntent:
    """The record array.json, written before the array is submitted."""

    tag: str  # the job comment that identifies the array in the queue
    jobs: list[int]  # the job of each task; tasks are numbered from 0 because Slurm limits the index
    request: ArrayRequest


@dataclass
class FinishedTasks:
    """The record ended.json: the final state of each finished task, by index."""

    tasks: dict[int, ArrayTaskState]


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
            lease.acquire(draft)

        array = cls(batch, number, intent)
        return array if create_folder_once(array.folder, fill) else None

    @classmethod
    def read_all(cls, batch: Batch) -> list[JobArray]:
        folders = batch.folder.glob("arrays/[0-9]*")
        intents = {int(folder.name): records.read(folder / "array.json", ArrayIntent) for folder in folders}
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

    def read_finished(self) -> dict[int, ArrayTaskState]:
        return (records.read_if_valid(self.folder / "ended.json", FinishedTasks) or FinishedTasks({})).tasks

    def write_finished(self, tasks: dict[int, ArrayTaskState]) -> None:
        records.write(self.folder / "ended.json", FinishedTasks(tasks))

    def delete(self) -> None:
        """Delete the records of an array that sbatch certainly did not accept."""
        shutil.rmtree(self.folder.rename(self.folder.with_name(f".{self.tag}")))


@dataclass
class _Lane:
    """A chain of arrays that run in turn. Slurm throttles each array separately, so lanes share `max_parallel`."""

    max_running: int  # 0 for no limit
    after: list[str]  # ids of the arrays that must finish first


class _AlreadySubmitting(Exception):
    """Another command is already submitting these jobs."""


class ArraySubmitter:
    """Submits jobs of one batch, and collects the ids of the new arrays."""

    def __init__(self, batch: Batch, plan: SbatchPlan, number: int = 0, active_ids: Sequence[str] = ()) -> None:
        """`number` is the number of the next array, and `active_ids` are Slurm's ids of the unfinished arrays."""
        self.batch, self.next_number, self.active_ids = batch, number, list(active_ids)
        self.plan, self.slurm = plan, plan.connect(batch)
        self.submitted_ids: list[str] = []
        self.refusals: list[RequestRefused] = []  # one for each array whose jobs failed because sbatch refused it

    def submit(self, pending: Mapping[int, ArrayRequest]) -> None:
        """Submit the jobs. If this raises an error, the jobs that were not submitted are still pending."""
        parts = _split_into_arrays(pending, self.plan.max_array)
        for (request, jobs), lane in zip(parts, itertools.cycle(self._make_lanes(parts))):
            try:
                self._submit_what_fits(request, jobs, lane)
            except _AlreadySubmitting:
                return

    def _make_lanes(self, parts: list[_ArrayPart]) -> list[_Lane]:
        """Divide `max_parallel` among lanes, in proportion to their numbers of jobs."""
        limit, sizes = self.batch.settings.max_parallel, [len(jobs) for _, jobs in parts]
        if not 0 < limit < len(self.batch.jobs):
            return [_Lane(0, [])]
        count = min(limit, len(parts))
        spare = limit - count
        return [_Lane(1 + spare * sum(sizes[lane::count]) // sum(sizes), self.active_ids) for lane in range(count)]

    def _submit_what_fits(self, request: ArrayRequest, jobs: list[int], lane: _Lane) -> None:
        """Submit an array or, since Slurm's job limit does not say how many jobs it would accept, ever smaller ones."""
        try:
            return self._submit_array(request, jobs, lane)
        except (JobLimitReached, PolicyViolated) as error:
            limit_error = error
        except RequestRefused as error:
            return self._record_refusal(request, jobs, error)
        count, accepted = len(jobs) // 2, 0
        # Stop once the queue is nearly full. The arrays of a lane run in turn, so small ones would slow it down.
        while count > accepted // 4 and not (accepted and lane.max_running):
            with suppress(JobLimitReached, PolicyViolated):
                self._submit_array(request, jobs[accepted : accepted + count], lane)
                accepted += count
            count //= 2
        if isinstance(limit_error, PolicyViolated) and not (self.active_ids or self.submitted_ids):
            return self._record_refusal(request, jobs, limit_error)
        raise JobLimitReached(str(limit_error), limit_error.hint)

    def _submit_array(self, request: ArrayRequest, jobs: list[int], lane: _Lane) -> None:
        array = self._claim(request, jobs)
        try:
            job_id = self.slurm.submit(self._sbatch_arguments(array, lane), array.folder)
        except SchedulerNoAnswer:
            lease.release(array.folder)
            raise
        except SchedulerError:
            array.delete()
            raise
        array.mark_received(job_id)
        self.submitted_ids.append(job_id)
        lane.after = [job_id]
        lease.release(array.folder)
        self.next_number += 1

    def _claim(self, request: ArrayRequest, jobs: list[int]) -> JobArray:
        if not (array := JobArray.claim(self.batch, self.next_number, jobs, request)):
            raise _AlreadySubmitting
        return array

    def _record_refusal(self, request: ArrayRequest, jobs: list[int], error: RequestRefused) -> None:
        """Record that Slurm will not take these jobs. Raise instead if the batch is new, or this node may be why."""
        is_new = not (self.next_number or self.batch.read_receipt())
        if is_new or (commands.is_in_a_job() and not self._refuses_only_the_change(jobs[0], request)):
            raise error
        array = self._claim(request, jobs)
        array.write_finished(dict.fromkeys(range(len(jobs)), ArrayTaskState("refused", detail=str(error))))
        self.refusals.append(error)
        lease.release(array.folder)
        self.next_number += 1

    def _refuses_only_the_change(self, job: int, refused: ArrayRequest) -> bool:
        """Return whether Slurm would take the job as it was at first, and refuses only what a retry has changed."""
        if (first := ArrayRequest.for_job(self.batch, job)) != refused:
            with suppress(SchedulerError):
                self.slurm.test(options.to_flags(self.plan.allocation(first)))
                try:  # a site's wrapper around sbatch may let every --test-only through
                    self.slurm.test(options.to_flags(self.plan.allocation(refused)))
                except RequestRefused:
                    return True
        return False

    def _sbatch_arguments(self, array: JobArray, lane: _Lane) -> list[str]:
        flags = self.plan.allocation(array.request) | {"comment": array.tag, "array": f"0-{len(array.jobs) - 1}"}
        if lane.max_running:
            flags["array"] += f"%{lane.max_running}"
        if lane.max_running and lane.after:
            flags["dependency"] = ":".join(["afterany", *lane.after])
        return sbatch_plan.array_arguments(self.batch, array.number, flags)


def _split_into_arrays(pending: Mapping[int, ArrayRequest], size: int) -> list[_ArrayPart]:
    """Group jobs into arrays by request. The largest request, which is the most likely to be refused, comes first."""
    groups: dict[ArrayRequest, list[int]] = {}
    for job, request in sorted(pending.items()):
        groups.setdefault(request, []).append(job)
    ordered = sorted(groups.items(), reverse=True)
    return [(request, jobs[start : start + size]) for request, jobs in ordered for start in range(0, len(jobs), size)]
