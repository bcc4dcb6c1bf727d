"""One batch as an HTCondor cluster: the preparation for submitting it, and its state from the log and the queue."""

from __future__ import annotations

import os
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from htsweep.backends.base import HELD_FOR_DISK_SPACE, BatchState, JobState
from htsweep.backends.condor import results_link, submit_file
from htsweep.backends.condor.event_log import QUEUED, EventLog
from htsweep.backends.condor.schedd import Schedd
from htsweep.config import site_profile
from htsweep.config.settings import growth_ceiling
from htsweep.model.values import ACTIVE_STATES, State
from htsweep.store import records
from htsweep.store.batch import Batch
from htsweep.worker.outbox import checkpoint_name

VANISHED = JobState("failed", None, "the job left the queue without an event")  # its runs may still have outcomes
DISK_SPACE_STATUS = "room"  # reported instead of JobStatus for a job that htsweep holds for lack of disk space
_STATES: dict[str, State] = {"1": "queued", "2": "running", "5": "held"}


@dataclass
class QueueRecord:
    """The scheduler that a batch was submitted to."""

    schedd: str


class JobCluster:
    """The jobs of one batch, kept between the polls of one command."""

    log_name = submit_file.EVENTS_FILE

    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self.log = EventLog(batch.folder / self.log_name, batch.cache_path("events"))
        self.missing_jobs: set[int] = set()  # ProcIds that the last query did not list
        self.is_gone = False  # the last query listed nothing of the cluster, so no more jobs will be materialized
        self.is_listed: bool | None = None  # whether this machine's queue has listed the cluster; None until asked
        self.refusal = ""  # the negotiator's words, if a queued job has reached a concurrency limit

    @property
    def size(self) -> int:
        return len(self.batch.jobs)

    @property
    def is_factory(self) -> bool:
        return submit_file.is_factory(self.batch)

    @cached_property
    def queue_name(self) -> str:
        """The name of the scheduler that has the batch, or "" if that was not recorded."""
        record = records.read_if_valid(self.batch.folder / "queue.json", QueueRecord)
        return record.schedd if record else ""

    def record_queue(self, name: str) -> None:
        records.write(self.batch.folder / "queue.json", QueueRecord(name))
        self.queue_name = name

    @property
    def location(self) -> str:
        """Where the batch is, for a user who is somewhere else."""
        queue = f"the queue {self.queue_name}" if self.queue_name else "another queue"
        return f"was submitted from {self.batch.host} to {queue}"

    @property
    def is_unfinished(self) -> bool:
        unmaterialized = len(self.log.jobs) < self.size and not self.log.removed
        return unmaterialized or any(job.state in ACTIVE_STATES for job in self.log.jobs.values())

    @property
    def was_received(self) -> bool:
        return self.log.cluster is not None or self.batch.read_receipt() is not None

    def render(self, schedd: Schedd) -> dict[str, str]:
        return submit_file.render(self.batch, schedd)

    def prepare(self) -> tuple[list[str], Path]:
        """Create the files and folders that the jobs need. Return the submit command and the folder to run it in."""
        batch = self.batch
        if batch.settings.stage_results_above:
            site_profile.load(batch.project, batch.settings).project_staging_folder(batch.project).mkdir(exist_ok=True)
        for name in submit_file.outbox_folders(batch):
            (batch.folder / name).mkdir(exist_ok=True)
        for job in range(len(batch.jobs)):  # HTCondor holds a job if any of its inputs is missing
            os.close(os.open(self._checkpoint_path(job), os.O_WRONLY | os.O_CREAT, 0o600))
        results_link.create_link(batch)
        file = os.path.relpath(batch.folder / submit_file.SUBMIT_FILE, batch.results)
        return ["condor_submit", "-terse", file], batch.results

    def _checkpoint_path(self, job: int) -> str:
        return f"{self.batch.results}/{checkpoint_name(self.batch.number, job)}"

    def delete_checkpoints(self) -> None:
        """Delete the checkpoints of evicted and removed jobs after the batch. Their tarballs hold the same files."""
        for job, job_state in self.log.jobs.items():
            if job_state.starts > 1 or job_state.state != "done":
                with suppress(OSError):
                    os.unlink(self._checkpoint_path(job))

    def proc_ids(self, jobs: Collection[int]) -> list[int]:
        """Return the ProcIds to remove in order to stop these jobs."""
        return sorted(jobs)

    def batch_state(self, rows: dict[int, str]) -> BatchState:
        """Combine the event log with `rows`, the JobStatus of each ProcId that the queue listed."""
        result = BatchState(self._unlogged_state(), dict(self.log.jobs))
        for process in self.log.holds:
            if result.jobs[process].failure == "out_of_memory" and not self.batch.waits:
                result.jobs[process] = self._with_memory_ceiling(process)
        for process in self.missing_jobs:
            if result.jobs[process].state in ACTIVE_STATES:
                result.jobs[process] = VANISHED._replace(starts=result.jobs[process].starts)
        trust_queue = self.log.damaged or self._was_moved()  # the log is unreliable in both cases
        for process, status in rows.items():
            logged = result.jobs.get(process, QUEUED)
            if status == DISK_SPACE_STATUS and logged.state in ACTIVE_STATES:  # a full disk's log may lack the hold
                result.jobs[process] = logged._replace(state="held", detail=HELD_FOR_DISK_SPACE)
            elif process >= 0 and status in _STATES and (trust_queue or logged.detail.startswith(HELD_FOR_DISK_SPACE)):
                state = _STATES[status]
                detail = logged.detail if state == logged.state else ""
                result.jobs[process] = logged._replace(state=state, detail=detail)
        return result

    def _with_memory_ceiling(self, job: int) -> JobState:
        """Return the state of a job that ran out of memory, with the ceiling as its memory.

        The policy gives up only at the ceiling, but the log lacks that size if the job was held before it started.
        """
        job_state, requested_gb = self.log.jobs[job], self.batch.jobs[job][0].command.resources.memory_gb
        ceiling = growth_ceiling(requested_gb, self.batch.settings.recovery.max_memory)
        return job_state._replace(memory_gb=max(job_state.memory_gb, ceiling))

    def _unlogged_state(self) -> JobState:
        """Return the state of the jobs that the event log does not mention."""
        if self.log.removed:
            return JobState("failed", "infrastructure", "removed from the queue before it was started")
        if not self.is_gone:
            return QUEUED
        return VANISHED if self.was_received or (self.batch.folder / "outcomes").exists() else JobState("new")

    def _was_moved(self) -> bool:
        return os.path.realpath(self.batch.results) != self.batch.origin

    def notes(self, is_in_this_queue: bool) -> list[str]:
        batch, notes = self.batch, []
        if not is_in_this_queue:
            notes.append(f"{self.location}, which was not checked")
        if self._was_moved():
            notes.append(f"returns its results to {batch.origin}; move the folder back, or cancel and submit again")
        if self.log.paused:
            notes.append(f"is paused by the scheduler: {self.log.paused}")
        if self.log.damaged:
            notes.append("has a damaged event log; the queue and the runs' outcomes were used instead")
        return [f"batch {batch.number} {note}" for note in notes]
