"""How a batch stands: its arrays' tasks, put together job by job."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

from htsweep import units
from htsweep.backends.base import Observation, View
from htsweep.backends.slurm import recovery, waking
from htsweep.backends.slurm.arrays import Array
from htsweep.backends.slurm.recovery import Try
from htsweep.backends.slurm.tasks import Task
from htsweep.backends.slurm.terms import Request
from htsweep.backends.slurm.tools import Row
from htsweep.store import digests, owner
from htsweep.store.batch import Batch
from htsweep.values import LIVE, Run
from htsweep.worker import EXIT_GIVE_UP, logs
from htsweep.worker.outbox import log_name

QUEUED, NEW, CANCELLED = Observation("queued"), Observation("new"), Observation("cancelled")
_PENDING = Task("queued")
# Reasons for which a job waits for ever, as against those of a busy cluster.
_HOPELESS = r"Partition(Config|TimeLimit|NodeLimit)|BadConstraints|Invalid|NotAllowed|PerJob|^QOSMin|NeverSatisfied"


class Standing:
    """Of a batch that has jobs."""

    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self.arrays: list[Array] = []
        self.due: dict[int, Request] = {}  # the jobs that are to be sent
        self.is_being_sent = False
        self.wake: Row | None = None
        self.has_asked = False

    def read(self) -> None:
        """Before the queue is asked, so that no array is missed there for being younger than the answer."""
        self.is_being_sent = owner.alive(self.batch.folder)
        self.arrays = Array.every(self.batch, {array.intent.tag: array for array in self.arrays})

    @property
    def is_in_doubt(self) -> bool:
        return any(array.is_in_doubt for array in self.arrays)

    def misses_jobs(self, queue: list[Row]) -> bool:
        return any(array.missing_from(queue) for array in self.arrays)

    def view(self, queue: list[Row] | None) -> View:
        self._see_wake(queue)
        tries: dict[int, list[Try]] = {}
        for array in self.arrays:
            array.look(queue)
            for index, job in enumerate(() if array.is_void else array.intent.jobs):
                tries.setdefault(job, []).append(Try(array.intent.request, array.tasks.get(index, _PENDING)))
        if not (tries or self.batch.receipt()):
            return View(NEW)
        self.due, cancelled = {}, self.batch.cancelled()
        seen = {job: self._job(job, tries.get(job, []), cancelled) for job in range(len(self.batch.jobs))}
        view = View(QUEUED, {job: one for job, one in seen.items() if one != QUEUED})
        is_open = any(array.is_in_doubt or (array.is_being_sent and not array.id) for array in self.arrays)
        view.unsent = bool(self.due) and not is_open
        if view.live(self.batch):
            view.notes = list(self._notes(waiting=len(self.due.keys() - tries.keys())))
        return view

    def _see_wake(self, queue: list[Row] | None) -> None:
        if queue is not None and not self.is_being_sent:
            self.wake, self.has_asked = waking.row_of(self.batch, queue), True

    def _job(self, job: int, tries: list[Try], cancelled: set[int]) -> Observation:
        policy, runs = self.batch.settings.recovery, self.batch.jobs[job]
        if tries and tries[-1].task.how == "queued" and len(tries) == 1 and not tries[0].task.starts:
            return QUEUED
        seen = recovery.observation(tries, policy) if tries else CANCELLED
        request = recovery.again(tries, policy) if tries else Request.of(self.batch, job)
        if request and not all(run.number in cancelled for run in runs):
            self.due[job] = request
            return QUEUED._replace(starts=seen.starts)
        if seen.failure in ("out_of_memory", "timeout") and len(runs) > 1:
            return seen._replace(culprit=self._under_way(job).number)
        if seen.exit_code == EXIT_GIVE_UP and tries[-1].task.time_is_up and len(runs) == 1:
            return seen._replace(failure="timeout", detail="ended shortly before Slurm's time limit")
        return seen

    def _under_way(self, job: int) -> Run:
        runs = self.batch.jobs[job]
        return runs[min(len(digests.ended(self.batch, job) or ()), len(runs) - 1)]

    def _notes(self, waiting: int) -> Iterator[str]:
        name = f"batch {self.batch.number}"
        reasons = Counter(task.detail for array in self.arrays for task in array.tasks.values() if task.how == "queued")
        for reason, count in reasons.items():
            if re.search(_HOPELESS, reason):
                yield f"Slurm will not start {units.plural(count, 'job')} of {name} as they are: {reason}"
        if waiting and not self.is_being_sent:
            yield f"{units.plural(waiting, 'job')} of {name} will be sent once the site's limit leaves room"
        if self.has_asked and not self.wake:
            yield f"{name} has no job that wakes htsweep, so only `htsweep status` sends its jobs again"
        elif self.wake and re.search(_HOPELESS, self.wake.reason):
            yield f"the job that wakes htsweep for {name} cannot start: {self.wake.reason}; see slurm.wake_options"

    def record(self, view: View) -> None:
        for array in self.arrays:
            for index in array.unrecorded:
                job, task = array.intent.jobs[index], array.tasks[index]
                if task.starts and task.status is None and view.of(job).state not in LIVE:
                    self._tidy_logs(self._under_way(job))
            array.record()

    def _tidy_logs(self, run: Run) -> None:
        """As its worker would have, had it not been killed."""
        batch = self.batch
        for path in batch.results.glob(log_name(run.number, "*")):
            with suppress(OSError):
                logs.tidy(str(path), batch.payload.secrets() or (), int(batch.settings.max_log * units.GB))


class Waiting(Standing):
    """Of a batch that waits. The job that wakes htsweep stands for all its runs."""

    @property
    def is_in_doubt(self) -> bool:
        return not (self.is_being_sent or self.wake or self.batch.receipt())

    def misses_jobs(self, queue: list[Row]) -> bool:
        return not (self.is_being_sent or waking.row_of(self.batch, queue))

    def view(self, queue: list[Row] | None) -> View:
        self._see_wake(queue)
        is_gone = self.has_asked and not self.wake
        if not (is_gone or waking.has_ended(self.batch)):
            return View(QUEUED._replace(detail="waiting for the run whose files it needs"), notes=list(self._notes(0)))
        if not (self.batch.receipt() or (self.batch.folder / waking.LOG).exists()):
            return View(NEW)
        detail = f"the job that was to send it has ended; see {self.batch.folder / waking.LOG}"
        return View(Observation("failed", "infrastructure", detail))
