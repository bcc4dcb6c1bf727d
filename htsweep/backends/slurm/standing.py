"""The state of a batch, put together for each job from the tasks of its arrays."""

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
# Reasons that keep a job pending for ever, unlike those of a cluster that is merely busy
_HOPELESS = r"Partition(Config|TimeLimit|NodeLimit)|BadConstraints|Invalid|NotAllowed|PerJob|^QOSMin|NeverSatisfied"
# A job with --time-min and a --time above its partition's limit shows these until Slurm lowers its time.
_WHILE_SHORTENED = ("PartitionConfig", "PartitionTimeLimit")


class Standing:
    """The state of a batch that has jobs, kept between the polls of one command."""

    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self.watches: list[Watch] = []  # one for each array
        self.due: dict[int, Request] = {}  # the jobs that need to be submitted
        self.is_being_sent = False
        self.wake: Row | None = None
        self.has_asked = False

    def read_records(self) -> None:
        """Read the arrays' records. Call this before querying Slurm, so that a newer array is not taken for lost."""
        self.is_being_sent = owner.alive(self.batch.folder)
        known = {monitor.array.tag: monitor for monitor in self.watches}
        self.watches = [known.get(array.tag) or Watch(array) for array in Array.every(self.batch)]
        for monitor in self.watches:
            monitor.read_records()

    @property
    def next_number(self) -> int:
        return self.watches[-1].array.number + 1 if self.watches else 0

    @property
    def live_ids(self) -> list[str]:
        return [monitor.id for monitor in self.watches if monitor.id and not monitor.is_over]

    @property
    def is_in_doubt(self) -> bool:
        return any(monitor.is_in_doubt for monitor in self.watches)

    def misses_jobs(self, queue: list[Row]) -> bool:
        return any(monitor.is_missing_from(queue) for monitor in self.watches)

    def view(self, snapshot: Answer | None) -> View:
        """Return the batch's state, and work out which jobs need to be submitted."""
        self._see_wake(snapshot)
        attempts = self._tries(snapshot)
        if not (attempts or self.batch.receipt()):
            return View(NEW)
        self.due, cancelled = {}, self.batch.cancelled()
        job_states = {job: self._job(job, attempts.get(job, []), cancelled) for job in range(len(self.batch.jobs))}
        state = View(QUEUED, {job: job_state for job, job_state in job_states.items() if job_state != QUEUED})
        must_wait = any(monitor.is_in_doubt or monitor.is_being_sent for monitor in self.watches)
        state.unsent = bool(self.due) and not must_wait
        if state.live(self.batch):
            state.notes = list(self._notes(waiting=len(self.due.keys() - attempts.keys())))
        return state

    def _see_wake(self, snapshot: Answer | None) -> None:
        if snapshot and not self.is_being_sent:
            self.wake, self.has_asked = waking.row_of(self.batch, snapshot.queue), True

    def _tries(self, snapshot: Answer | None) -> dict[int, list[Try]]:
        attempts: dict[int, list[Try]] = {}
        for monitor in self.watches:
            monitor.look(snapshot)
            for index, job in enumerate(() if monitor.is_void else monitor.array.jobs):
                attempts.setdefault(job, []).append(Try(monitor.array.request, monitor.tasks.get(index, _PENDING)))
        return attempts

    def _job(self, job: int, attempts: list[Try], cancelled: set[int]) -> Observation:
        """Return a job's state, and add the job to `pending` if it needs to be submitted."""
        policy, runs = self.batch.settings.recovery, self.batch.jobs[job]
        request = recovery.again(attempts, policy) if attempts else Request.of(self.batch, job)
        if request and not all(run.number in cancelled for run in runs):
            self.due[job] = request
            return QUEUED._replace(starts=recovery.starts(attempts))
        if not attempts:
            return Observation("cancelled")
        state = recovery.observation(attempts, policy)
        if state.failure in ("out_of_memory", "timeout") and len(runs) > 1:
            return state._replace(culprit=self._under_way(job).number)
        if state.exit_code == EXIT_GIVE_UP and attempts[-1].task.time_is_up and len(runs) == 1:
            return state._replace(failure="timeout", detail="ended shortly before Slurm's time limit")
        return state

    def _under_way(self, job: int) -> Run:
        """Return the run that a job was running last."""
        runs = self.batch.jobs[job]
        return runs[min(len(digests.ended(self.batch, job) or ()), len(runs) - 1)]

    def _notes(self, waiting: int) -> Iterator[str]:
        name = f"batch {self.batch.number}"
        reasons = Counter(
            task.detail for monitor in self.watches for task in monitor.tasks.values() if task.how == "queued"
        )
        for reason, count in reasons.items():
            if re.search(_HOPELESS, reason):
                problem = f"Slurm will not start {units.plural(count, 'job')} of {name} as they are: {reason}"
                yield f"{problem}; cancel them, and see `htsweep doctor`"
        if waiting and not self.is_being_sent:
            yield f"{units.plural(waiting, 'job')} of {name} will be submitted once Slurm accepts more"
        if self.has_asked and not self.wake:
            yield f"{name} has no controller job, so only `htsweep status` resubmits its jobs"
        elif self.wake and re.search(_HOPELESS, self.wake.reason) and self.wake.reason not in _WHILE_SHORTENED:
            yield f"the controller job of {name} cannot start: {self.wake.reason}; see slurm.wake_options"

    def record(self, state: View) -> None:
        """Save the final states of tasks, and tidy the logs of jobs that were killed."""
        for monitor in self.watches:
            for index in monitor.unrecorded:
                job, task = monitor.array.jobs[index], monitor.tasks[index]
                if task.starts and task.status is None and state.of(job).state not in LIVE:
                    self._tidy_logs(self._under_way(job))
            monitor.record()

    def _tidy_logs(self, run: Run) -> None:
        """Redact and truncate a run's logs, as its worker would have done if it had not been killed."""
        batch = self.batch
        for path in batch.results.glob(log_name(run.number, "*")):
            with suppress(OSError):
                logs.tidy(str(path), batch.payload.secrets() or (), job_files.max_log(batch))


class Waiting(Standing):
    """The state of a waiting batch. The state of its controller job is reported for all its runs."""

    @property
    def is_in_doubt(self) -> bool:
        return not (self.is_being_sent or self.wake or self.batch.receipt())

    def misses_jobs(self, queue: list[Row]) -> bool:
        return not (self.is_being_sent or waking.row_of(self.batch, queue))

    def view(self, snapshot: Answer | None) -> View:
        self._see_wake(snapshot)
        is_gone = self.has_asked and not self.wake
        if not (is_gone or waking.has_ended(self.batch)):
            return View(QUEUED._replace(detail="waiting for the run whose files it needs"), notes=list(self._notes(0)))
        log = self.batch.folder / waking.LOG
        if not (self.batch.receipt() or log.exists()):
            return View(NEW)
        fate = f"has ended; see {log}" if log.exists() else "is gone"
        detail = f"its controller job {fate}"
        return View(Observation("failed", "infrastructure", detail))
