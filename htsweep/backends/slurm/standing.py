"""How a batch stands: its arrays' tasks, put together job by job."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

from htsweep import units
from htsweep.backends import job_files
from htsweep.backends.base import Observation, View
from htsweep.backends.slurm import recovery, waking
from htsweep.backends.slurm.arrays import Array
from htsweep.backends.slurm.recovery import Try
from htsweep.backends.slurm.tasks import Task
from htsweep.backends.slurm.terms import Request
from htsweep.backends.slurm.tools import Row
from htsweep.backends.slurm.watching import Answer, Watch
from htsweep.store import digests, owner
from htsweep.store.batch import Batch
from htsweep.values import LIVE, Run
from htsweep.worker import EXIT_GIVE_UP, logs
from htsweep.worker.outbox import log_name

QUEUED, NEW = Observation("queued"), Observation("new")
_PENDING = Task("queued")
# Reasons for which a job waits for ever, as against those of a busy cluster.
_HOPELESS = r"Partition(Config|TimeLimit|NodeLimit)|BadConstraints|Invalid|NotAllowed|PerJob|^QOSMin|NeverSatisfied"
# A job that asks for more time than its partition has, but takes less, shows these until Slurm has shortened it.
_WHILE_SHORTENED = ("PartitionConfig", "PartitionTimeLimit")


class Standing:
    """Of a batch that has jobs."""

    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self.watches: list[Watch] = []  # of its arrays
        self.due: dict[int, Request] = {}  # the jobs that are to be sent
        self.is_being_sent = False
        self.wake: Row | None = None
        self.has_asked = False

    def read_records(self) -> None:
        """Before the queue is asked, so that no array is missed there for being younger than the answer."""
        self.is_being_sent = owner.alive(self.batch.folder)
        known = {watch.array.tag: watch for watch in self.watches}
        self.watches = [known.get(array.tag) or Watch(array) for array in Array.every(self.batch)]
        for watch in self.watches:
            watch.read_records()

    @property
    def next_number(self) -> int:
        return self.watches[-1].array.number + 1 if self.watches else 0

    @property
    def live_ids(self) -> list[str]:
        return [watch.id for watch in self.watches if watch.id and not watch.is_over]

    @property
    def is_in_doubt(self) -> bool:
        return any(watch.is_in_doubt for watch in self.watches)

    def misses_jobs(self, queue: list[Row]) -> bool:
        return any(watch.is_missing_from(queue) for watch in self.watches)

    def view(self, answer: Answer | None) -> View:
        self._see_wake(answer)
        tries = self._tries(answer)
        if not (tries or self.batch.receipt()):
            return View(NEW)
        self.due, cancelled = {}, self.batch.cancelled()
        seen = {job: self._job(job, tries.get(job, []), cancelled) for job in range(len(self.batch.jobs))}
        view = View(QUEUED, {job: one for job, one in seen.items() if one != QUEUED})
        view.unsent = bool(self.due) and not any(watch.is_in_doubt or watch.is_being_sent for watch in self.watches)
        if view.live(self.batch):
            view.notes = list(self._notes(waiting=len(self.due.keys() - tries.keys())))
        return view

    def _see_wake(self, answer: Answer | None) -> None:
        if answer and not self.is_being_sent:
            self.wake, self.has_asked = waking.row_of(self.batch, answer.queue), True

    def _tries(self, answer: Answer | None) -> dict[int, list[Try]]:
        tries: dict[int, list[Try]] = {}
        for watch in self.watches:
            watch.look(answer)
            for index, job in enumerate(() if watch.is_void else watch.array.jobs):
                tries.setdefault(job, []).append(Try(watch.array.request, watch.tasks.get(index, _PENDING)))
        return tries

    def _job(self, job: int, tries: list[Try], cancelled: set[int]) -> Observation:
        policy, runs = self.batch.settings.recovery, self.batch.jobs[job]
        request = recovery.again(tries, policy) if tries else Request.of(self.batch, job)
        if request and not all(run.number in cancelled for run in runs):
            self.due[job] = request
            return QUEUED._replace(starts=recovery.starts(tries))
        if not tries:
            return Observation("cancelled")
        seen = recovery.observation(tries, policy)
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
        reasons = Counter(
            task.detail for watch in self.watches for task in watch.tasks.values() if task.how == "queued"
        )
        for reason, count in reasons.items():
            if re.search(_HOPELESS, reason):
                problem = f"Slurm will not start {units.plural(count, 'job')} of {name} as they are: {reason}"
                yield f"{problem}; cancel them, and see `htsweep doctor`"
        if waiting and not self.is_being_sent:
            yield f"{units.plural(waiting, 'job')} of {name} will be sent once Slurm takes more"
        if self.has_asked and not self.wake:
            yield f"{name} has no job that wakes htsweep, so only `htsweep status` sends its jobs again"
        elif self.wake and re.search(_HOPELESS, self.wake.reason) and self.wake.reason not in _WHILE_SHORTENED:
            yield f"the job that wakes htsweep for {name} cannot start: {self.wake.reason}; see slurm.wake_options"

    def record(self, view: View) -> None:
        for watch in self.watches:
            for index in watch.unrecorded:
                job, task = watch.array.jobs[index], watch.tasks[index]
                if task.starts and task.status is None and view.of(job).state not in LIVE:
                    self._tidy_logs(self._under_way(job))
            watch.record()

    def _tidy_logs(self, run: Run) -> None:
        """As its worker would have, had it not been killed."""
        batch = self.batch
        for path in batch.results.glob(log_name(run.number, "*")):
            with suppress(OSError):
                logs.tidy(str(path), batch.payload.secrets() or (), job_files.max_log(batch))


class Waiting(Standing):
    """Of a batch that waits. The job that wakes htsweep stands for all its runs."""

    @property
    def is_in_doubt(self) -> bool:
        return not (self.is_being_sent or self.wake or self.batch.receipt())

    def misses_jobs(self, queue: list[Row]) -> bool:
        return not (self.is_being_sent or waking.row_of(self.batch, queue))

    def view(self, answer: Answer | None) -> View:
        self._see_wake(answer)
        is_gone = self.has_asked and not self.wake
        if not (is_gone or waking.has_ended(self.batch)):
            return View(QUEUED._replace(detail="waiting for the run whose files it needs"), notes=list(self._notes(0)))
        log = self.batch.folder / waking.LOG
        if not (self.batch.receipt() or log.exists()):
            return View(NEW)
        detail = (
            f"the job that was to send it has ended; see {log}"
            if log.exists()
            else "the job that was to send it is gone"
        )
        return View(Observation("failed", "infrastructure", detail))
