"""Submitting, polling and cancelling batches on Slurm."""

from __future__ import annotations

import math
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress

from htsweep.backends.base import HELD_FOR_ROOM, Backend, View
from htsweep.backends.slurm import by_hand, terms, tools, waking
from htsweep.backends.slurm.arrays import Array
from htsweep.backends.slurm.sending import Sender
from htsweep.backends.slurm.standing import Standing, Waiting
from htsweep.backends.slurm.tasks import read_log
from htsweep.backends.slurm.terms import Request
from htsweep.backends.slurm.tools import NoRoom, Refused
from htsweep.backends.slurm.watching import Answer
from htsweep.errors import Finding, HtsweepError, NoAnswer, PartlyRefused, SchedulerError
from htsweep.progress import log
from htsweep.store.batch import Batch, Receipt

TASKS_AT_ONCE = 1000


class Slurm(Backend):
    shares_disk = wakes = holds = True
    time_setting = "slurm.time"

    def __init__(self) -> None:
        self._standings: dict[str, Standing] = {}
        self._cluster = ""  # the name of the local cluster, looked up on first use
        self._asked = time.monotonic()
        self._refused = -math.inf

    def _standing(self, batch: Batch) -> Standing:
        if batch.token not in self._standings:
            self._standings[batch.token] = Waiting(batch) if batch.waits else Standing(batch)
        return self._standings[batch.token]

    def render(self, batch: Batch) -> dict[str, str]:
        for result in by_hand.obstacles(batch):
            raise HtsweepError(result.text, result.fix)
        return terms.render(batch)

    def submit(self, batch: Batch) -> Receipt:
        if batch.waits:
            return Receipt(job=waking.start(batch))
        controller_warning = _start_waking(batch)  # first, before the arrays use up the user's limit on queued jobs
        sender = Sender(batch)
        try:
            sender.send({job: Request.of(batch, job) for job in range(len(batch.jobs))})
        except NoAnswer:
            raise
        except SchedulerError as error:
            if not sender.sent:
                _stop_waking(batch)
                raise
            self._refused = time.monotonic()
            if isinstance(error, NoRoom):
                log.info("the site limits your jobs in the queue, so the rest will be submitted as these finish")
            else:
                log.warning(f"some jobs will be submitted later, since {error}")
        if controller_warning:
            log.warning(controller_warning)
        for refusal in sender.refusals:
            raise PartlyRefused(f"some runs are queued, and others have failed, since {refusal}", refusal.hint)
        return Receipt(job=",".join(sender.sent))

    def is_here(self, batch: Batch) -> bool:
        """Also accept other login nodes of the same cluster. A shared filesystem alone does not mean a shared queue."""
        return super().is_here(batch) or not self._elsewhere(batch)

    def _elsewhere(self, batch: Batch) -> str:
        """Return why the batch's queue cannot be queried from this machine, or "" if it can."""
        try:
            self._cluster = self._cluster or tools.cluster(batch.settings.scheduler_timeout).name
        except SchedulerError as error:
            return str(error)
        cluster = terms.read(batch).cluster
        if cluster == self._cluster:
            return ""
        return f"batch {batch.number} is on the cluster {cluster}, whose queue was not checked"

    def observe(self, batches: Sequence[Batch], ask: bool) -> list[View]:
        monitors = list(map(self._standing, batches))
        for monitor in monitors:
            monitor.read_records()
        snapshot, query_error = None, ""
        is_due = any(time.monotonic() - self._asked > batch.settings.follow_interval for batch in batches)
        if ask or is_due or any(monitor.is_in_doubt for monitor in monitors):
            self._asked = time.monotonic()
            ids = [job_id for monitor in monitors for job_id in monitor.live_ids]
            try:
                snapshot = Answer(ids, max(batch.settings.scheduler_timeout for batch in batches))
            except SchedulerError as error:
                query_error = f"{error}; showing the states from the jobs' logs"
        return [self._view(monitor, snapshot, query_error) for monitor in monitors]

    def _view(self, monitor: Standing, snapshot: Answer | None, query_error: str) -> View:
        batch = monitor.batch
        if snapshot and monitor.misses_jobs(snapshot.queue):
            query_error = self._elsewhere(batch)
        state = monitor.view(None if query_error else snapshot)
        if query_error and state.live(batch):
            state.notes.append(query_error)
            state.unconfirmed = monitor.is_in_doubt
        if query_error or time.monotonic() - self._refused < batch.settings.follow_interval:
            state.unsent = False
        return state

    def fetch(self, batch: Batch, state: View) -> View:
        """Record how tasks finished, and stop a finished batch's controller job. The outputs are already in place."""
        with suppress(OSError):  # a full disk must not make a read-only command fail
            self._standing(batch).record(state)
        if not state.live(batch):
            _stop_waking(batch)
        return state

    def send_more(self, batch: Batch, state: View) -> None:
        if problem := self._elsewhere(batch):
            raise SchedulerError(problem)
        monitor = self._standing(batch)
        try:
            Sender(batch, monitor.next_number, monitor.live_ids).send(monitor.due)
        except SchedulerError as refusal:
            self._refused = time.monotonic()
            if not isinstance(refusal, NoRoom):
                raise

    def cancel(self, batch: Batch, jobs: Collection[int], whole: bool) -> Collection[int]:
        """Cancel queued tasks. A running worker stops its cancelled runs itself, with more grace than scancel gives."""
        for _, tasks in _tasks(batch, jobs, running=False):
            _call(batch, "scancel", tasks)
        if whole:
            waking.stop(batch)
        return range(len(batch.jobs))

    def hurry(self, batch: Batch, jobs: Collection[int]) -> None:
        for _, tasks in _tasks(batch, jobs, running=True):
            _call(batch, "scancel", tasks)

    def hold(self, batch: Batch, jobs: Collection[int]) -> None:
        """Hold queued tasks. Slurm stores no hold reason, so a comment marks these holds as htsweep's."""
        for array, tasks in _tasks(batch, jobs, running=False):
            with suppress(Refused):  # without the comment, the user must release the tasks
                _call(batch, "scontrol", "update", f"JobId={tasks}", f"Comment={array.tag} {HELD_FOR_ROOM}")
            _call(batch, "scontrol", "uhold", tasks)

    def release(self, batch: Batch, jobs: Collection[int]) -> None:
        for array, tasks in _tasks(batch, jobs, running=False):
            _call(batch, "scontrol", "release", tasks)
            _call(batch, "scontrol", "update", f"JobId={tasks}", f"Comment={array.tag}")

    def starts(self, batch: Batch) -> Iterable[tuple[int, str, float, float]]:
        """Yield the last start of each task. A killed task ended when Slurm last wrote to its log."""
        for array in Array.every(batch):
            for path in array.folder.glob("[0-9]*.log"):
                task_log = read_log(path.read_text("utf-8", "replace"))
                if task_log.until or task_log.cause:
                    end_time = task_log.until or path.stat().st_mtime
                    yield array.jobs[int(path.stem)], task_log.machine, task_log.since, end_time

    def aliases(self, batch: Batch) -> dict[str, list[int]]:
        names: dict[str, list[int]] = {}
        for array in Array.every(batch):
            if job_id := array.id():
                names |= {job_id: array.jobs} | {f"{job_id}_{index}": [job] for index, job in enumerate(array.jobs)}
        return names

    def shell(self, batch: Batch) -> None:
        by_hand.shell(batch)

    def examine(self, batch: Batch) -> Iterable[Finding]:
        return by_hand.examine(batch)


def _start_waking(batch: Batch) -> str:
    """Submit the controller job. If Slurm refuses it, return a warning: the batch can run without one."""
    try:
        waking.start(batch)
    except NoAnswer:
        raise
    except SchedulerError as error:
        warning = "the controller job was refused, so only `status` resubmits jobs"
        return f"{warning}: {error}; slurm.wake_options may fix that"
    return ""


def _stop_waking(batch: Batch) -> None:
    with suppress(SchedulerError):  # the controller job will then exit the next time that it runs
        waking.stop(batch)


def _call(batch: Batch, *command: str) -> None:
    tools.call(list(command), batch.settings.scheduler_timeout)


def _tasks(batch: Batch, jobs: Collection[int], running: bool) -> Iterator[tuple[Array, str]]:
    """Yield the running or the queued tasks of these jobs in chunks, as ARRAY_[1,2,3], each with its array.

    Only tasks that the queue shows as belonging to this batch are included.
    """
    timeout = batch.settings.scheduler_timeout
    queue = [row for row in tools.queue(timeout) if row.is_live and (row.state == "RUNNING") == running]
    for array in Array.every(batch):
        rows = [
            row for row in array.rows(queue, array.id()) if row.task.isdigit() and array.jobs[int(row.task)] in jobs
        ]
        for start in range(0, len(rows), TASKS_AT_ONCE):
            indices = ",".join(row.task for row in rows[start : start + TASKS_AT_ONCE])
            yield array, f"{rows[0].id}_[{indices}]"
