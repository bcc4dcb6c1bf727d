"""One batch in the queue: how it is sent, and what its event log and the queue's answer say of it."""

from __future__ import annotations

import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from htsweep.backends.base import HELD_FOR_ROOM, Observation, View
from htsweep.backends.condor import home, submit_file
from htsweep.backends.condor.events import QUEUED, EventLog
from htsweep.config import site
from htsweep.config.settings import growth_ceiling
from htsweep.store import owner
from htsweep.store.batch import Batch
from htsweep.values import LIVE, State
from htsweep.worker.outbox import checkpoint_name

VANISHED = Observation("failed", None, "the job left the queue without an event")  # its outcome may yet be there
NO_ROOM = "room"  # stands for the JobStatus of a job that htsweep holds
_STATES: dict[str, State] = {"1": "queued", "2": "running", "5": "held"}


class Cluster:
    events = submit_file.EVENTS

    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self.log = EventLog(batch.folder / self.events, batch.cache("events"))
        self.lost: set[int] = set()  # processes that a query did not find
        self.gone = False  # a query found nothing of it, so no more of its jobs will be made

    @property
    def size(self) -> int:
        return len(self.batch.jobs)

    @property
    def is_factory(self) -> bool:
        return submit_file.is_factory(self.batch)

    @property
    def is_here(self) -> bool:
        """Whether it is in this access point's queue."""
        return self.batch.host == owner.host()

    @property
    def unfinished(self) -> bool:
        unmade = len(self.log.jobs) < self.size and not self.log.removed
        return unmade or any(job.state in LIVE for job in self.log.jobs.values())

    @property
    def arrived(self) -> bool:
        return self.log.cluster is not None or self.batch.receipt() is not None

    def render(self) -> dict[str, str]:
        return submit_file.render(self.batch)

    def prepare(self) -> tuple[list[str], Path]:
        """Make what its jobs need. Returns the command that sends it, and the folder to run that in."""
        batch = self.batch
        if batch.settings.stage_results_above:
            site.load(batch.project, batch.settings).area(batch.project).mkdir(exist_ok=True)
        for name in submit_file.outboxes(batch):
            (batch.folder / name).mkdir(exist_ok=True)
        for job in range(len(batch.jobs)):  # HTCondor holds a job one of whose inputs is missing
            os.close(os.open(self._checkpoint(job), os.O_WRONLY | os.O_CREAT, 0o600))
        home.make(batch)
        file = os.path.relpath(batch.folder / submit_file.SUBMIT_FILE, batch.results)
        return ["condor_submit", "-terse", file], batch.results

    def _checkpoint(self, job: int) -> str:
        return f"{self.batch.results}/{checkpoint_name(self.batch.number, job)}"

    def drop_checkpoints(self) -> None:
        """Once all jobs have ended, free what evicted and removed ones saved. Their tarballs have the same files."""
        for job, seen in self.log.jobs.items():
            if seen.starts > 1 or seen.state != "done":
                with suppress(OSError):
                    os.unlink(self._checkpoint(job))

    def processes(self, jobs: Collection[int]) -> list[int]:
        """What to remove from the queue to end some of its jobs."""
        return sorted(jobs)

    def view(self, rows: dict[int, str]) -> View:
        """`rows` has the JobStatus of each process that the queue listed."""
        view = View(self._unlogged(), dict(self.log.jobs))
        for process in self.log.holds:
            if view.jobs[process].failure == "out_of_memory" and not self.batch.waits:
                view.jobs[process] = self._at_ceiling(process)
        for process in self.lost:
            if view.jobs[process].state in LIVE:
                view.jobs[process] = VANISHED._replace(starts=view.jobs[process].starts)
        is_unsound = self.log.damaged or self._moved()  # then the queue knows better than the log
        for process, status in rows.items():
            seen = view.jobs.get(process, QUEUED)
            if status == NO_ROOM and seen.state in LIVE:  # on a full disk, the hold was never logged
                view.jobs[process] = seen._replace(state="held", detail=HELD_FOR_ROOM)
            elif process >= 0 and status in _STATES and (is_unsound or seen.detail.startswith(HELD_FOR_ROOM)):
                state = _STATES[status]
                view.jobs[process] = seen._replace(state=state, detail=seen.detail if state == seen.state else "")
        return view

    def _at_ceiling(self, job: int) -> Observation:
        """The policy gives up on memory at the ceiling. The log lacks that size if the job was held before it ran."""
        seen, asked = self.log.jobs[job], self.batch.jobs[job][0].command.resources.memory_gb
        ceiling = growth_ceiling(asked, self.batch.settings.recovery.max_memory)
        return seen._replace(memory_gb=max(seen.memory_gb, ceiling))

    def _unlogged(self) -> Observation:
        if self.log.removed:
            return Observation("failed", "infrastructure", "removed from the queue before it was started")
        if not self.gone:
            return QUEUED
        return VANISHED if self.arrived or (self.batch.folder / "outcomes").exists() else Observation("new")

    def _moved(self) -> bool:
        return os.path.realpath(self.batch.results) != self.batch.origin

    def notes(self) -> list[str]:
        batch, notes = self.batch, []
        if not self.is_here:
            notes.append(f"was sent from {batch.host}, whose queue was not asked")
        if self._moved():
            notes.append(f"sends its results to {batch.origin}; move the folder back, or cancel and submit again")
        if self.log.paused:
            notes.append(f"is paused by the scheduler: {self.log.paused}")
        if self.log.damaged:
            notes.append("has a damaged event log; the queue and the outcomes filled the gaps")
        return [f"batch {batch.number} {note}" for note in notes]
